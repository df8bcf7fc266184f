"""The simulator on real traces, against pyss's results and against what Python reads from the same files."""

import csv
import json
import tomllib

import pytest

from support.programs import SHARED, keel, keel_json, refusal

KTH = SHARED / "traces" / "swf" / "KTH-SP2-1996-2.swf"
PYSS = {
    "EASY": "easy",
    "EASY-exact-runtimes": "easy-exact",
    "EASY-SJBF": "easy-sjbf",
    "EASY-SJBF-exact-runtimes": "easy-sjbf-exact",
}


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def jobs_of(trace, tmp_path, *flags):
    keel("simulate", trace, "--devices", 4096, "--save-trace", tmp_path / "saved.csv", *flags)
    return rows(tmp_path / "saved.csv")


@pytest.mark.parametrize("scheduler", PYSS)
def test_kth_gives_what_pyss_gives(scheduler):
    [expected] = [
        row for row in rows(KTH.with_name("pyss_reference_results.csv")) if row["scheduler"] == scheduler
    ]
    [result] = keel_json("simulate", KTH, "--devices", 100, "--policy", PYSS[scheduler])
    assert result["jobs"] == int(expected["jobs"])
    assert result["mean_bounded_slowdown"] == pytest.approx(float(expected["avg_bsld"]), rel=0.01)


def test_recorded_waits_are_those_of_the_file():
    records = [line.split() for line in KTH.read_text().splitlines() if not line.startswith(";")]
    waits = [int(record[2]) for record in records if int(record[3]) > 0]
    [result] = keel_json("simulate", KTH, "--policy", "recorded")
    assert result["mean_wait_seconds"] == pytest.approx(sum(waits) / len(waits))
    assert result["jobs"] + result["skipped"] == len(records)
    assert not any("requeued" in note for note in result["notes"])


@pytest.mark.parametrize(
    ("name", "gpus"), [("philly/philly.csv", "num_gpus"), ("itp/cluster04.csv", "num_gpu")]
)
def test_microsoft_traces(name, gpus):
    records = rows(SHARED / "traces" / name)
    [result] = keel_json("simulate", SHARED / "traces" / name, "--devices", 1024, "--devices-per-node", 8)
    assert result["jobs"] + result["skipped"] == len(records)
    hours = sum(float(record["duration"]) * int(record[gpus]) for record in records) / 3600
    assert result["useful_gpu_hours"] == pytest.approx(hours)
    assert {team["team"] for team in result["by_team"]} == {
        record.get("cluster", "(all)") for record in records
    }


def test_sacct_text_with_lines_and_delimiters_in_a_field(tmp_path):
    folder = SHARED / "slurm" / "meta-gcm"
    jobs = jobs_of(folder / "sacct-multiple-multiline.txt", tmp_path)
    assert [(job["id"], job["gpus"], job["run"], job["limit"]) for job in jobs] == [
        ("201729", "1024", "79396", "604800"),
        ("201844", "256", "87356", "259200"),
    ]
    assert "job step: 68" in refusal("simulate", folder / "sacct-output.txt", "--devices", 8)


def test_sacct_json(tmp_path):
    folder = SHARED / "slurm" / "batcheuphoria"
    [job] = jobs_of(folder / "sacct_requeued.json", tmp_path, "--count", "slots")
    assert (job["gpus"], job["run"], job["limit"], job["wait"]) == ("8", "912", "900", "15879")
    assert "never started: 1" in refusal("simulate", folder / "sacct_not_started.json", "--devices", 8)
    for version in ("24.05", "25.11"):
        folder = SHARED / "slurm" / f"slurmrestd-{version}"
        [job] = jobs_of(folder / "slurmdb-job-gpus-completed.json", tmp_path, "--count", "nodes")
        assert (job["user"], job["limit"]) == ("user01", "60")
        assert "not squeue" in refusal("simulate", folder / "slurm-jobs.json", "--devices", 8)


def test_lsb_acct_as_xdmod_reads_it(tmp_path):
    trace = SHARED / "lsf" / "xdmod" / "lsb.acct"
    assert "--count slots" in refusal("simulate", trace, "--devices", 128)
    expected = json.loads(trace.with_name("lsb.acct.expected.json").read_text())
    for job, record in zip(jobs_of(trace, tmp_path, "--count", "slots"), expected, strict=True):
        keys = ("job_id", "user_name", "queue", "project_name", "num_processors", "submit_time")
        assert [job[key] for key in ("id", "user", "queue", "group", "gpus", "submit")] == [
            record[key] for key in keys
        ]
        assert int(job["run"]) == int(record["event_time"]) - int(record["start_time"])
        assert job["limit"] == str(12 * 3600)  # the script's -W 12:00


def test_real_configurations():
    lsf = tomllib.loads(keel("simulate", "--import", SHARED / "lsf" / "config-aws-eda").stdout)
    assert [(queue["name"], queue["priority"]) for queue in lsf["queue"]] == [
        ("verif", 15),
        ("sta", 15),
        ("spot", 15),
    ]
    config = SHARED / "slurm" / "meta-gcm" / "scontrol-show-config-output.txt"
    slurm = tomllib.loads(keel("simulate", "--import", config).stdout)
    assert slurm["backfill"] == {"kind": "slurm", "interval": "90s", "depth": 1500, "window": "3d"}
    assert (slurm["multifactor"]["fair_share"], slurm["multifactor"]["age"]) == (250000, 20160)
    assert keel_json("simulate", "--generate", 100, "--devices", 64, "--policy", config)[0]["jobs"] == 100


@pytest.mark.parametrize("nodes", [400, 1200])
def test_real_faults_come_at_the_rate_of_the_trace(tmp_path, nodes):
    (tmp_path / "t.csv").write_text(f"submit,run,gpus\n0,1,1\n{349 * 86400},1,1\n")
    faults = SHARED / "faults" / "infinitehbd" / "fault_trace.json"
    cluster = ["--devices", 8 * nodes, "--devices-per-node", 8, "--failures", faults]
    # Of the 584 faults, a few strike a node that is already down.
    assert keel_json("simulate", tmp_path / "t.csv", *cluster)[0]["node_failures"] == pytest.approx(
        584 * nodes / 400, rel=0.01
    )
