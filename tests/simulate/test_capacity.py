"""How many GPUs, of which type, and whether a difference is more than chance."""

import json
import math
import re
import statistics

import pytest

from support.programs import keel, keel_json, refusal

JOBS = ["simulate", "--generate", 1500, "--devices-per-node", 8, "--mtbf-hours", 500]


def figures(result):
    return {key: value for key, value in result.items() if key.endswith(("_seconds", "_hours", "jobs"))}


def test_a_swept_load_or_seed_gives_what_the_flag_gives():
    swept = keel_json(*JOBS, "--devices", 128, "--sweep", "load=0.5,1.5", "--sweep", "seed=1,7")
    flags = [["--load", load, "--seed", seed] for load in (0.5, 1.5) for seed in (1, 7)]
    alone = [keel_json(*JOBS, "--devices", 128, *some)[0] for some in flags]
    assert [figures(result) for result in swept] == [figures(result) for result in alone]
    assert swept[3]["settings"] == {"load": "1.5", "seed": "7"}


def test_a_sweep_of_the_devices_replays_the_same_jobs(tmp_path):
    swept = keel_json(*JOBS, "--sweep", "devices=128,256", "--save-trace", tmp_path / "t.csv")
    [alone] = keel_json("simulate", tmp_path / "t.csv", *JOBS[3:], "--devices", 256)
    assert figures(swept[1]) == figures(alone)
    assert [result["devices"] for result in swept] == [128, 256]
    assert swept[0]["mean_wait_seconds"] > swept[1]["mean_wait_seconds"]


def test_it_names_the_fewest_devices_that_starve_no_job(write):
    trace = write("t.csv", "submit,run,gpus\n" + "0,3600,4\n" * 6)

    def fewest(sizes, starved):
        text = keel("simulate", trace, "--sweep", f"devices={sizes}", "--starved", starved).stdout
        return re.search(r"The fewest devices.*\n.*\neasy +(.*)", text)[1]

    assert fewest("24,2,4,8,12,16", "1h") == "12"
    assert fewest("2,4,8", "9h") == "4"
    assert fewest("2,4,8", "1h") == "more than were tried"


@pytest.mark.parametrize(("limit", "fewest"), [('"25%"', "256"), ("16", "64")])
def test_a_size_is_too_small_if_its_limits_refuse_a_job_that_a_larger_one_runs(write, limit, fewest):
    trace = write("t.csv", "submit,run,gpus\n0,600,8\n10,600,48\n")
    policy = write("p.toml", f"[[limit]]\nper = 'user'\ndevices = {limit}")
    text = keel("simulate", trace, "--policy", policy, "--sweep", "devices=64,128,256").stdout
    assert re.search(r"The fewest devices.*\n.*\n\S+ +(.*)", text)[1] == fewest


@pytest.mark.parametrize(("seeds", "t"), [(3, 4.3027), (15, 2.1448)])
def test_intervals_are_students(seeds, t):
    results = keel_json(*JOBS, "--devices", 128, "--sweep", f"seed=1..{seeds}")
    waits = [result["mean_wait_seconds"] for result in results]
    mean, margin = statistics.mean(waits), t * statistics.stdev(waits) / math.sqrt(seeds)
    expected = {"mean": mean, "low": mean - margin, "high": mean + margin, "beaten": False}
    for result in results:
        assert result["seeds"] == seeds
        assert result["intervals"]["mean_wait_seconds"] == pytest.approx(expected, abs=margin / 1000)


def test_a_policy_is_better_only_beyond_the_intervals():
    arguments = [*JOBS, "--devices", 128, "--sweep", "placement=pack,spread", "--sweep", "seed=1..6"]
    arguments += ["--sweep", "checkpoint.every=2m,auto"]
    variants = {result["policy"]: result["intervals"] for result in keel_json(*arguments)}.values()
    verdicts = set()
    for figure in ("lost_share", "max_wait_seconds", "mean_wait_seconds"):
        lowest = min(variant[figure]["high"] for variant in variants)
        for variant in variants:
            assert variant[figure]["beaten"] == (variant[figure]["low"] > lowest)
            verdicts.add(variant[figure]["beaten"])
    assert verdicts == {True, False}
    text = keel(*arguments).stdout
    assert re.search(
        r"\nlost +easy placement=pack checkpoint.every=auto, easy placement=spread \S+auto\n", text
    )
    for figure, row in {"dropped_jobs": "dropped", "starved_jobs": "starved"}.items():
        assert (f"\n{row} " in text) == any(variant[figure]["beaten"] for variant in variants)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--sweep", "seed=1,2,1"], "1 comes twice"),
        (["--sweep", "seed=5..1"], "lower seed first"),
        (["--sweep", "seed=1..99999999999"], "more than 10,000"),
        (["--sweep", "load=0"], "0.001 to 1e6"),
        (["--sweep", "load=2", "--load", 3], "either --load"),
        (["--sweep", "devices=64,60"], "use --devices 64"),
        (["--sweep", "devices=many"], "write it like 512"),
        (["--sweep", "devices.h100=64"], "does not match --devices"),
    ],
)
def test_a_bad_sweep_is_refused(flags, message):
    assert message in refusal(*JOBS, "--devices", 64, *flags)


def test_utilization_while_waiting_counts_only_that_time(replay):
    jobs = [
        {"gpus": 3, "run": 100},
        {"gpus": 2, "run": 100, "submit": 60},
        {"gpus": 1, "run": 1, "submit": 9999},
    ]
    assert replay(jobs, "", "--devices", 4)["utilization_while_waiting"] == pytest.approx(0.75)
    assert replay(jobs, "", "--devices", 5)["utilization_while_waiting"] is None
    # A fifth of the first job's time goes to its checkpoint.
    saving = replay(jobs, "[checkpoint]\nevery = 90\nsave = 25", "--devices", 4)
    assert saving["utilization_while_waiting"] == pytest.approx(0.6)


@pytest.mark.parametrize("kind", ["none", "easy", "conservative", "slurm"])
@pytest.mark.parametrize("nodes", [[], ["--devices-per-node", 4]])
def test_a_job_waits_for_its_own_type_and_holds_up_no_other(replay, kind, nodes):
    types = ["H100", "h-100", "a100", "v100", "", "v100|a100"]
    jobs = [{"gpus": 4, "run": 100, "gpu_type": name, "submit": 1 + i} for i, name in enumerate(types)]
    result = replay(jobs, f"backfill.kind = '{kind}'", "--devices", "h100=4,A100=4", *nodes, "--why", 1)
    assert result["starts"] == [1, 101, 3, None, 103, 203]
    assert result["skipped_by_reason"] == {"too few GPUs of its type": 1}
    assert result["fragmented_gpu_hours"] == 0
    assert result["why"][0]["episodes"][0]["detail"] == "fewer than 4 devices of the type h-100 are free"
    assert {item["gpu_type"]: item["max_wait_seconds"] for item in result["by_gpu_type"]}["h-100"] == 99


def test_types_that_the_cluster_does_not_list_are_noted(replay):
    result = replay([{"gpus": 4, "run": 9, "gpu_type": "h100"}] * 2, "", "--devices", 8)
    assert result["starts"] == [0, 0]
    assert any('"h100", but may use any device' in note for note in result["notes"])


def test_a_sweep_of_one_type_leaves_the_others(write):
    trace = write("t.csv", "submit,run,gpus,GPU Model\n0,50,4,h100\n0,50,4,h100\n0,50,4,a100\n")
    results = keel_json("simulate", trace, "--devices", "h100=4,a100=8", "--sweep", "devices.H100=0,4,8")
    assert [(r["devices"], r["jobs"], r["max_wait_seconds"]) for r in results] == [
        (8, 1, 0),
        (12, 3, 50),
        (16, 3, 0),
    ]


def test_a_guarantee_names_its_type(replay, write):
    jobs = [
        {"gpus": 4, "run": 100, "gpu_type": name, "user": "b"} for name in ("h100", "h100", "a100", "a100")
    ]
    policy, devices = (
        "[[guarantee]]\nname = 'g'\nusers = 'a'\ndevices = '50%'\n",
        ["--devices", "h100=8,a100=8"],
    )
    assert replay(jobs, policy + "gpu_type = 'a100'", *devices)["starts"] == [0, 0, 0, 100]
    assert "say which" in refusal(*JOBS, *devices, "--policy", write("p.toml", policy))


def test_slurms_exports_give_the_type_and_a_saved_trace_keeps_it(write, tmp_path):
    tres = ["gres/gpu=2,gres/gpu:a100=2", "gres/gpu=2", "gres/gpu:a100=1,gres/gpu:v100=1", "gres/gpu:2080=1"]
    text = "JobID|Submit|ElapsedRaw|AllocTRES\n" + "".join(f"{i}|5|9|cpu=1,{t}\n" for i, t in enumerate(tres))
    typed = [{"type": "gres", "name": name, "count": 2} for name in ("gpu", "gpu:h100")]
    job = {
        "job_id": 9,
        "time": {"submission": 6, "start": 6, "elapsed": 3, "end": 9},
        "tres": {"allocated": typed},
    }
    files = [write("sacct.txt", text), write("sacct.json", json.dumps({"jobs": [job]}))]
    keel("simulate", *files, "--devices", 8, "--save-trace", tmp_path / "a.csv")
    keel("simulate", tmp_path / "a.csv", "--devices", 8, "--save-trace", tmp_path / "b.csv")
    rows = (tmp_path / "b.csv").read_text().splitlines()
    assert [row.split(",")[-1] for row in rows] == ["gpu_type", "a100", "", "", "2080", "h100"]
