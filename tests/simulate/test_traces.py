"""Traces as sites export them. The samples are model-written, after the formats' descriptions."""

import csv
import gzip
import json
import random

import pytest

from support.programs import keel_json, refusal


@pytest.fixture
def read(write, tmp_path):
    """The jobs that a file gives, by id, and the records that were left out, by reason."""

    def read(text, *flags):
        saved = tmp_path / "saved.csv"
        [result] = keel_json(
            "simulate", write("trace", text), "--devices", 4096, "--save-trace", saved, *flags
        )
        with saved.open(newline="") as file:
            return {row["id"]: row for row in csv.DictReader(file)}, result["skipped_by_reason"]

    return read


def column(jobs, name):
    return {number: row[name] for number, row in jobs.items()}


SACCT = """JobID|JobName|User|Account|Submit|Start|End|Elapsed|Timelimit|State|AllocTRES|SubmitLine
7|a|b|ann|lab|2024-03-01T10:00:00|2024-03-01T10:05:00|2024-03-02T12:05:00|1-02:00:00|2-00:00:00|COMPLETED|cpu=8,gres/gpu:a100=16,gres/gpu=16,gres/gpumem=80G,node=2|sbatch x | y
7.batch|batch||lab|2024-03-01T10:05:00|2024-03-01T10:05:00|2024-03-02T12:05:00|1-02:00:00||COMPLETED|cpu=4,gres/gpu=8,node=1|
8_1|two
lines|bob|lab|2024-03-01T09:00:00|2024-03-01T09:00:00|2024-03-01T09:01:30|01:30|UNLIMITED|CANCELLED by 5|gres/gpu:h100=2,gres/gpu:a100=1|sbatch --wrap 'a
b | c'
8_[2-9%2]|x|bob|lab|2024-03-01T09:00:00|Unknown|Unknown|00:00:00|Partition_Limit|PENDING||sbatch
9|x|bob|lab|2024-03-01T09:00:00|None|2024-03-01T09:30:00|00:00:00|30:00|CANCELLED by 5||sbatch
10|x|bob|lab|2024-03-01T09:00:00|2024-03-01T09:00:00|Unknown|05:00:00|1-00:00:00|RUNNING|gres/gpu=1|sbatch
11|x|bob|lab|2024-03-01T09:00:00|2024-03-01T09:00:00|2024-03-01T09:10:00|10:00|30:00|COMPLETED|cpu=4,node=1|sbatch
12|x|bob|lab|2024-03-01T09:00:00|2024-03-01T09:00:00|2024-03-01T09:10:00|10:00|30:00|REQUEUED|gres/gpu=1|sbatch
13|cut|bob|lab|2024-03-01T09:00:00
12|x|bob|lab|2024-03-01T09:00:00|2024-03-01T09:20:00|2024-03-01T09:25:00|05:00|30:00|COMPLETED|gres/gpu=1|sbatch
12|x|bob|lab|2024-03-01T09:00:00|2024-03-01T09:20:00|2024-03-01T09:25:00|05:00|30:00|COMPLETED|gres/gpu=1|sbatch
"""  # noqa: E501


@pytest.mark.parametrize("delimiter", ["|", "|#", "¦", "\x1f", "\t", ";", ","])
def test_sacct_text(read, delimiter):
    jobs, skipped = read(SACCT.replace("|", delimiter))
    assert column(jobs, "gpus") == {"7": "16", "8_1": "3", "12": "1"}
    assert [jobs["7"][key] for key in ("user", "group", "submit", "wait", "run", "limit", "nodes")] == [
        *("ann", "lab", "1709287200", "300", "93600", "172800", "2")
    ]
    assert (jobs["8_1"]["run"], jobs["8_1"]["limit"]) == ("90", "")
    assert jobs["12"]["wait"] == "600"  # from the end of its first run
    assert skipped == {
        "job step": 1,
        "never started": 2,
        "still running": 1,
        "asked for no GPU": 1,
        "unreadable record": 1,
        "copy of another record": 1,
    }


def test_no_free_text_changes_what_sacct_gave(read):
    dice = random.Random(1)

    def noise():
        return "x" + "".join(dice.choices(["|", "\n", '"', " ", "a7", ",", "é"], k=dice.randrange(6)))

    lines = [f"{i}|{noise()}|{1700000000 + i}|{i}|gres/gpu={i}|{noise()}|COMPLETED|" for i in range(1, 300)]
    jobs, skipped = read("\n".join(["JobID|JobName|Submit|ElapsedRaw|AllocTRES|Comment|State|", *lines]))
    assert not skipped
    assert column(jobs, "gpus") == column(jobs, "run") == {str(i): str(i) for i in range(1, 300)}


def test_slots_are_gpus_only_on_request(read, write):
    text = "JobID|Submit|Elapsed|AllocTRES\n1|2024-03-01T10:00:00|00:10:00|cpu=48,node=2\n"
    assert "--count slots" in refusal("simulate", write("cpu", text), "--devices", 64)
    assert read(text, "--count", "slots")[0]["1"]["gpus"] == "48"
    assert read(text, "--count", "nodes")[0]["1"]["gpus"] == "2"


@pytest.mark.parametrize("new", [False, True])
def test_sacct_json_of_old_and_new_versions(read, write, new):
    def number(value):
        return {"set": value is not None, "infinite": False, "number": value or 0} if new else value

    def record(job, start, end, state, task=None):
        times = {"submission": 1000, "eligible": 1500, "start": start, "end": end, "limit": number(5)}
        tres = [{"type": "gres", "name": name, "count": 4} for name in ("gpu", "gpu:a100", "gpumem")]
        return {
            "name": 'a "}" \\',
            "job_id": job,
            "array": {"job_id": 1 if task is not None else 0, "task_id": number(task)},
            "time": times | {"elapsed": max(0, end - start)},
            "state": {"current": [state] if new else state},
            "steps": [{"time": {"elapsed": 1}}],
            "tres": {"allocated": tres},
        }

    records = [record(2, 2000, 2100, "FAILED", 0), record(3, 0, 0, "PENDING"), record(4, 2000, 0, "RUNNING")]
    text = json.dumps({"meta": {"jobs": [{}]}, "jobs": records, "errors": [{}]}, indent=2)
    jobs, skipped = read(text)
    assert [jobs["1_0"][key] for key in ("gpus", "wait", "run", "limit")] == ["4", "1000", "100", "300"]
    assert skipped == {"never started": 1, "still running": 1}
    assert read(text, "--arrival", "eligible")[0]["1_0"]["wait"] == "500"
    typed = json.dumps({"jobs": records}).encode().replace(b'"a ', b'"\t\xff ')
    assert read(b"A notice of the site's\n" + typed, "--encoding", "latin1") == (jobs, skipped)
    assert "cut short" in refusal("simulate", write("cut", text[:-40]), "--devices", 8)


def finish(job, request, hosts=("a", "a", "b", "b"), start=1100, index=0, command="run"):
    """A JOB_FINISH record of LSF 10.1, for four tasks."""
    listed = " ".join(f'"{host}"' for host in hosts)
    return (
        f'"JOB_FINISH" "10.1" 1700 {job} 500 33554434 4 1000 0 0 {start} "ann" "gpu" "" "" "" "login" "/w" '
        f'"" "" "" "1000.{job}" 1 "asked" {len(hosts)} {listed} 64 60.0 "na""me" "{command}" {"-1 " * 19}'
        f'"" "default" 0 4 "" "" {index} 2048 0 "" "" "" "" 0 "" 0 "" -1 "/lab/ann" "" "" "" -1 "" "" 5136 '
        f'"" 1100 "" "" 2 1032 "0" 1033 "0" 0 3600 4194304 1024 "{request}" "" -1 "" -1 0 "" 0 0 "" 600 '
        f'"/w" 0 "" 0.0 0.00 0.00 0.00 0.00 {len(hosts)} {listed} -1 0 0 0\n'
    )


def test_lsb_acct_counts_gpus_per_host_and_per_task(read):
    records = [
        finish(1, "select[ngpus>0] rusage[mem=9:ngpus_physical=2.00] span[ptile=2]"),
        finish(2, "rusage[ngpus_physical=2.00/task]", command="a\nb"),
        finish(3, "rusage[ngpus_physical=8.00/host]", hosts=["2*a", "b", "c"], index=7),
        finish(4, "1*{rusage[ngpus_physical=1/task]} + 3*{rusage[ngpus_physical=4/host]}"),
        finish(5, "", command='#!/bin/sh;#BSUB -gpu ""num=3:gmodel=TeslaV100:mode=shared"";run'),
        finish(6, "select[ngpus>0] rusage[mem=9]"),
        finish(7, "", hosts=[], start=0),
        '"JOB_RESIZE" "10.1" 1700 1\n',
        finish(8, "")[:100],
    ]
    jobs, skipped = read("".join(records))
    assert column(jobs, "gpus") == {"1": "4", "2": "8", "3[7]": "24", "4": "9", "5": "6"}
    assert (jobs["4"]["gpu_type"], jobs["5"]["gpu_type"]) == ("", "TeslaV100")
    assert [jobs["1"][key] for key in ("group", "wait", "run", "limit", "nodes")] == [
        "lab",
        "100",
        "600",
        "3600",
        "2",
    ]
    assert set(skipped) == {
        "asked for no GPU",
        "never started",
        "event other than JOB_FINISH",
        "unreadable record",
    }
    assert read(records[0], "--lsf-gpus-per", "task")[0]["1"]["gpus"] == "8"


def test_swf(read):
    rest = "7 8 -1 2 -1 -1 -1"
    lines = [f"2 50 5 10 4 -1 -1 -1 -1 -1 1 {rest}", f"1 0 -1 9.6 4 -1 -1 6 60 -1 1 {rest}", "3 60 0"]
    jobs, skipped = read("\n".join(["; Version: 2.2", *lines, f"2 50 5 4 4 -1 -1 -1 -1 -1 2 {rest}"]))
    assert [(row["id"], row["gpus"], row["run"], row["wait"]) for row in jobs.values()] == [
        ("1", "6", "10", ""),
        ("2", "4", "10", "5"),
    ]
    assert skipped == {"unreadable record": 1, "part of a job that was swapped out": 1}


CSV = 'Job ID,Submit Time,Run time (min),num_gpus,Team\nb,2024-03-01 11:00+01:00,1.5,2,"x, ""y""\nz"\na,2024-03-01 09:00,2,1,é\n'  # noqa: E501


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.encode("utf-16"),
        gzip.compress(CSV.encode()),
        "sep=,\nJobs,of,March,by,team\n" + CSV,
        "Export of March\r\n\r\n" + CSV.replace("\n", "\r\n"),
        CSV.replace(",", ";").replace("x;", "x,").replace("1.5", "1,5"),
    ],
)
def test_csv_as_people_save_it(read, text):
    jobs, skipped = read(text)
    assert [(row["id"], row["submit"], row["run"], row["group"]) for row in jobs.values()] == [
        ("a", "1709283600", "120", "é"),
        ("b", "1709287200", "90", 'x, "y"\nz'),
    ]
    assert not skipped


def test_another_encoding_is_refused_until_it_is_named(read, write):
    text = CSV.replace("é", "Včera").encode("cp1250")
    message = refusal("simulate", write("jobs.csv", text), "--devices", 8)
    assert "jobs.csv:4: is not UTF-8" in message
    assert "--encoding" in message
    assert read(text, "--encoding", "windows-1250")[0]["a"]["group"] == "Včera"


def test_grouped_digits_are_read_where_they_have_one_meaning(read):
    runs = ["2,951.0", "2.951,0", "2 951", "1,002,951", "1\xa0002\u202f951,0", "2,951", "1.002.951"]
    jobs, skipped = read("submit ; run ; gpus\n" + "".join(f"0;{run};1\n" for run in runs))
    assert [job["run"] for job in jobs.values()] == ["2951"] * 3 + ["1002951"] * 2
    assert skipped == {"unreadable record": 2}


def test_a_number_with_two_meanings_is_read_only_as_told(read, write):
    text = "submit;run;gpus\n0;3.600;1\n0;7,200;1\n0;0,900;1\n"

    def runs(text, *flags):
        return [job["run"] for job in read(text, *flags)[0].values()]

    assert read(text)[1] == {"unreadable record": 2}
    assert runs(text + "0;1.002.951;1\n", "--decimal-mark", "comma") == ["3600", "7", "1", "1002951"]
    assert runs(text, "--decimal-mark", "point") == ["4", "7200", "1"]
    assert runs("submit,run,gpus\n0,3.600,1\n") == ["4"]
    assert "--decimal-mark" in refusal("simulate", write("t", "submit;run;gpus\n0;3.600;1\n"), "--devices", 8)


def test_a_saved_trace_runs_no_formula_and_is_read_back_the_same(read, tmp_path):
    assert read("id,submit,run,gpus,team\n1,0,9,1,@lab\n")[0]["1"]["group"] == "'@lab"
    [result] = keel_json("simulate", tmp_path / "saved.csv", "--devices", 8)
    assert [team["team"] for team in result["by_team"]] == ["@lab"]


def test_columns_can_be_mapped_and_what_is_unclear_is_named(read, write):
    text = "when,length,cards\n5000,2,3\n"
    mapping = ["--column", "submit=when:ms", "--column", "run=length:h", "--column", "gpus=cards"]
    assert [read(text, *mapping)[0]["1"][key] for key in ("submit", "run", "gpus")] == ["5", "7200", "3"]
    for header, unit, seconds in [
        ("length_min", "", "120"),
        ("Length (hours)", "", "7200"),
        ("TimelimitRaw", "", "120"),
        ("length_min", ":s", "2"),
        ("lengths", "", "2"),
    ]:
        jobs, _ = read(f"submit,{header},gpus\n0,2,3\n", "--column", f"run={header}{unit}")
        assert jobs["1"]["run"] == seconds
    for text, expected in [
        ("submit,run,cpus\n1,2,3\n", "--count slots"),
        ("submit,gpus\n1,2\n", "--column run=HEADER"),
        ("submit,run,gpus\n01/02/2024,2,3\n", '"01/02/2024" is not a date'),
        ("JobID   JobName\n------- -------\n1       a\n", "sacct -aDP"),
        ("hello\n", "no trace that Keel knows"),
    ]:
        assert expected in refusal("simulate", write("bad", text), "--devices", 8)


def test_gpus_of_each_node_are_multiplied_by_the_nodes(read, write):
    jobs, skipped = read("id,submit,run,nodes,GPUs per node\na,0,9,3,8\nb,0,9,n[1-2],8\n")
    assert (column(jobs, "gpus"), skipped) == ({"a": "24"}, {"unreadable record": 1})
    assert read("submit,run,nodes,gpus_per_node,gpus\n0,9,3,8,20\n")[0]["1"]["gpus"] == "20"
    trace = write("t", "submit,run,gpus_per_node\n0,9,8\n")
    assert "--column nodes=HEADER" in refusal("simulate", trace, "--devices", 8)


def test_only_slurms_steps_are_steps(read):
    ids = ["1.server", "2", "2.0", "2.extern", "3+1.0+1"]
    jobs, skipped = read("job_id,submit,elapsed,gpus\n" + "".join(f"{job},0,9,1\n" for job in ids))
    assert (list(jobs), skipped) == (["1.server", "2"], {"job step": 3})


def test_what_would_mislead_is_noted(write):
    def notes(*flags):
        trace = write("t", "submit,run,gpus,time_limit,wait\n0,3000,3,60,0\n0,3000,3,60,10\n3010,9,4,,0\n")
        return "\n".join(keel_json("simulate", trace, "--devices", 4, *flags)[0]["notes"])

    assert "--column limit=HEADER:m" in notes()
    assert "HEADER:m" not in notes("--column", "limit=time_limit:m")
    assert "up to 6 devices at once" in notes("--policy", "recorded")
    policy = write("p.toml", "[[queue]]\nname = 'all'\nfrom_devices = 1\ndefault_limit = '1h'")
    assert "take their queue's: 1" in notes("--policy", policy)
    assert "is empty, so it is the same as easy" in notes("--policy", write("empty.toml", ""))


def test_dates_with_the_year_last_are_read_only_in_a_given_order(read, write):
    text = "submit,run,gpus\n3/1/2024 10:00 AM,9,1\n01.03.2024 10:00:00,9,1\n"
    march, january = "1709287200", "1704276000"
    assert column(read(text, "--dates", "month-first")[0], "submit") == {"1": march, "2": january}
    assert column(read(text, "--dates", "day-first")[0], "submit") == {"1": january, "2": march}
    assert "--dates day-first" in refusal("simulate", write("t", text), "--devices", 8)
