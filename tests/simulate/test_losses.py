"""Where the time that jobs hold goes, and what a sweep makes of it."""

import json
import math
import re

import pytest

from support.programs import keel, keel_json, refusal

CAUSES = ["failures", "preemption", "checkpoints", "restarts"]
DAY = 86400


def losses(row):
    return [int(row[f"lost_to_{cause}"]) for cause in CAUSES]


@pytest.mark.parametrize(("run", "saves"), [(1000, 0), (1001, 1), (5000, 4), (5500, 5)])
def test_each_checkpoint_stops_the_job_though_nothing_fails(replay, run, saves):
    jobs = [{"gpus": 2, "run": run, "limit": run}]
    result = replay(jobs, "[checkpoint]\nevery = 1000\nsave = 100", "--devices", 4)
    [row] = result["rows"]
    assert (int(row["end"]), int(row["useful"]), row["fate"]) == (run + 100 * saves, run, "done")
    assert losses(row) == [0, 0, 100 * saves, 0]
    assert result["allocation"] == pytest.approx(0.5)
    assert result["utilization"] == pytest.approx(0.5 * run / (run + 100 * saves))
    assert any("get a longer one: 1" in note for note in result["notes"]) == (saves > 0)


def test_auto_saves_only_where_something_can_interrupt_the_job(replay):
    jobs = [{"gpus": 64, "run": 10 * DAY, "queue": queue} for queue in ("safe", "low")]
    rows = replay(jobs, "[[queue]]\nname = 'low'\npreemptible = true", "--devices", 128)["rows"]
    young = math.sqrt(2 * 60 * 50677 * 3600 / 64)
    assert [losses(row) for row in rows] == [[0] * 4, [0, 0, 10 * DAY // young * 60, 0]]


def test_backfill_reckons_with_the_checkpoints(replay):
    jobs = [{"gpus": gpus, "run": run, "limit": run} for gpus, run in [(1, 1000), (2, 10), (1, 990)]]
    jobs[2]["queue"] = "careful"
    policy = "[[queue]]\nname = 'careful'\ncheckpoint = 500\n[checkpoint]\nsave = {}"
    assert replay(jobs, policy.format(10), "--devices", 2)["starts"] == [0, 1000, 0]
    assert replay(jobs, policy.format(11), "--devices", 2)["starts"] == [0, 1000, 1010]


def test_each_loss_is_put_down_to_its_cause(replay, write, tmp_path):
    # A save ends every 10,000 s. The failure at 43,200 s comes 3,200 s after the fourth. The job is back at
    # 86,400 s and works from 86,700 s, until it is preempted in the middle of its next save. It is back at
    # 97,200 s, is preempted again 100 s into its restart, and then does its last 14,000 s with one save.
    events = [(0.5, "fault_start"), (1, "fault_end"), (9, "fault_end")]
    faults = json.dumps([{"node_id": "n", "event_time": t, "event_type": e} for t, e in events])
    flags = [
        "--devices",
        8,
        "--devices-per-node",
        8,
        "--failures",
        write("f.json", faults),
        "--fault-nodes",
        1,
    ]
    policy = "[checkpoint]\nevery = 9000\nsave = 1000\n[[queue]]\nname = 'low'\npreemptible = true\n"
    policy += "[[queue]]\nname = 'high'\npriority = 1\npreemptive = true"
    jobs = [{"gpus": 8, "run": 50000, "queue": "low"}]
    jobs += [{"gpus": 8, "run": 1000, "queue": "high", "submit": submit} for submit in (96200, 97300)]
    result = replay(jobs, policy, *flags, "--html", tmp_path / "page.html")
    row, seconds = result["rows"][0], [3200, 9500, 5000, 700]
    assert (losses(row), int(row["lost"]), int(row["end"])) == (seconds, sum(seconds), 98300 + 300 + 15000)
    hours = {cause: 8 * lost / 3600 for cause, lost in zip(CAUSES, seconds, strict=True)}
    assert result["lost_gpu_hours_by_cause"] == pytest.approx(hours)
    assert result["lost_gpu_hours"] == pytest.approx(sum(hours.values()))
    assert result["utilization"] == pytest.approx(52000 / 113600)
    assert result["allocation"] == pytest.approx(1 - 43200 / 113600)
    table = keel("simulate", tmp_path / "trace.csv", "--policy", tmp_path / "policy.toml", *flags).stdout
    for cause, lost in hours.items():
        assert re.search(rf"to {cause} +{lost:.1f}\n", table)
        assert f"lost to {cause}" in (tmp_path / "page.html").read_text()


def test_a_long_job_keeps_the_share_that_daly_gives_and_the_star_is_at_his_interval(write):
    mtbf, save, restart, work = 10000, 100, 300, 2e8
    cluster = f"nodes = 1\ndevices_per_node = 8\n[failures]\nrepair_hours = 0\nrestart_seconds = {restart}"
    flags = ["--cluster", write("c.toml", cluster), "--mtbf-hours", 8 * mtbf / 3600]
    sweep = ["--set", f"checkpoint.save={save}", "--sweep", "checkpoint.every=300,auto,6000"]
    results = keel_json("simulate", write("t.csv", f"submit,run,gpus\n0,{work},8\n"), *flags, *sweep)
    for result, interval in zip(results, [300, math.sqrt(2 * save * mtbf), 6000], strict=True):
        # The expected time of a second of work, as Daly gives it. Each replay has over 20,000 failures.
        wall = mtbf * math.exp(restart / mtbf) * math.expm1((interval + save) / mtbf) / interval
        assert result["utilization"] == pytest.approx(1 / wall, rel=0.01)
    assert [result["frontier"] for result in results] == [False, True, False]


def test_waste_gets_no_star_where_it_delays_nobody(write):
    trace = write("t.csv", "submit,run,gpus\n0,7200,4\n86400,10,4\n")
    results = keel_json("simulate", trace, "--devices", 4, "--sweep", "checkpoint.every=1m,1h,never")
    assert len({(result["utilization"], result["max_wait_seconds"]) for result in results}) == 1
    assert [result["frontier"] for result in results] == [False, False, True]


@pytest.mark.parametrize(
    ("policy", "sweep"),
    [
        ("[[limit]]\nname = 'cap'\nper = 'user'\ndevices = 4", "limit.cap.devices=3,4"),
        ("[[queue]]\nname = 'q'\ndefault_limit = 5000", "queue.q.default_limit=100,5000"),
        (
            "[[reservation]]\nname = 'r'\nusers = ['a', 'b']\nstart = 0\nduration = 1",
            "reservation.r.duration=100,9000",
        ),
    ],
    ids=["refused", "cut short", "killed"],
)
def test_dropping_jobs_wins_no_star(write, policy, sweep):
    trace = write("t.csv", "submit,run,gpus,user,queue\n0,1000,3,a,q\n0,50,4,b,q\n")
    arguments = ["simulate", trace, "--devices", 4, "--policy", write("p.toml", policy), "--sweep", sweep]
    drops, keeps = keel_json(*arguments)
    assert drops["max_wait_seconds"] < keeps["max_wait_seconds"]
    assert [(result["dropped_jobs"], result["frontier"]) for result in (drops, keeps)] == [
        (1, False),
        (0, True),
    ]


def test_a_killed_job_does_not_lower_the_slowdown(replay):
    policy = "[[reservation]]\nname = 'r'\nusers = 'a'\nstart = 0\nduration = 500"
    result = replay([{"gpus": 1, "run": 1000, "user": "a"}], policy, "--devices", 1)
    assert losses(result["rows"][0]) == [0, 500, 0, 0]
    assert (result["utilization"], result["mean_bounded_slowdown"]) == (0, 1.5)


def test_checkpoints_that_would_take_decades_are_refused(write):
    trace = write("t.csv", "submit,run,gpus\n0,1e7,1\n")
    assert "lengthen checkpoint.every" in refusal(
        "simulate", trace, "--devices", 1, "--set", "checkpoint.every=1"
    )


def failing_cluster(write, nodes, **figures):
    figures = {"restart_seconds": 300, "repair_hours": 0, "disk_share": 0, "standby_seconds": 20} | figures
    lines = "".join(f"{key} = {value}\n" for key, value in figures.items())
    return ["--cluster", write("c.toml", f"nodes = {nodes}\ndevices_per_node = 8\n[failures]\n{lines}")]


def test_a_failure_that_leaves_the_hosts_costs_only_the_work_since_the_last_copy(replay, write):
    flags = [*failing_cluster(write, 1, host_share=0, restart_seconds=20), "--mtbf-hours", 8]
    result = replay([{"gpus": 8, "run": 4e7}], "[checkpoint]\ncopy_every = 100\nevery = 'never'", *flags)
    wall = 3600 * math.exp(20 / 3600) * math.expm1(100 / 3600) / 100
    assert 1 - result["utilization"] == pytest.approx(1 - 1 / wall, rel=0.03)
    assert (result["failed_runs"], result["down_gpu_hours"]) == (0, 0)
    assert result["recovered_runs"] == result["node_failures"]
    [row] = result["rows"]
    assert int(row["end"]) == int(row["useful"]) + int(row["lost"])


def test_spares_are_used_up_and_then_the_job_loses_its_copies(replay, write):
    flags = [*failing_cluster(write, 80, host_share=1), "--mtbf-hours", 512]
    policy = "[checkpoint]\ncopy_every = 100\nevery = 3000\nsave = 0\nspares = {}"
    none, three = (replay([{"gpus": 512, "run": 1e7}], policy.format(n), *flags) for n in (0, 3))
    assert (none["recovered_runs"], none["spare_gpu_hours"]) == (0, 0)
    assert 2.8 < three["recovered_runs"] / three["failed_runs"] <= 3.01
    assert three["spare_gpu_hours"] == pytest.approx(1.5 * 8 * three["span_seconds"] / 3600, rel=0.1)
    lost = [result["lost_gpu_hours_by_cause"]["failures"] / 512 * 3600 for result in (none, three)]
    # Half a checkpoint's interval for each requeue, and half a copy's for most recoveries.
    assert lost[0] / none["failed_runs"] == pytest.approx(1500, rel=0.25)
    assert lost[1] == pytest.approx(1500 * three["failed_runs"] + 73 * three["recovered_runs"], rel=0.1)


@pytest.mark.parametrize("spares", [0, 1])
def test_a_job_that_recovers_in_place_without_progress_is_given_up(replay, write, spares):
    """It fails every few seconds, so it never reaches its first copy."""
    flags = [*failing_cluster(write, 3, host_share=0, repair_hours=1), "--mtbf-hours", 0.02]
    policy = f"[checkpoint]\ncopy_every = 600\nevery = 3600\nspares = {spares}"
    result = replay([{"gpus": 16, "run": 1e5}], policy, *flags)
    assert (result["failed_runs"], result["dropped_jobs"]) == (1, 1)
    assert 100 <= result["recovered_runs"] <= result["node_failures"]


def test_copies_do_not_keep_a_job_going_that_never_reaches_a_checkpoint(replay, write):
    flags = [*failing_cluster(write, 2, host_share=0.5), "--mtbf-hours", 16]
    result = replay([{"gpus": 16, "run": 1e7}], "[checkpoint]\ncopy_every = 60\nevery = 'never'", *flags)
    assert (result["failed_runs"], result["dropped_jobs"]) == (100, 1)
    assert result["recovered_runs"] > 0


def test_a_preempted_job_loses_its_copies(replay):
    policy = "[checkpoint]\nevery = 1000\nsave = 0\ncopy_every = 10\n[[queue]]\nname = 'low'\n"
    policy += "preemptible = true\n[[queue]]\nname = 'high'\npriority = 1\npreemptive = true"
    jobs = [{"gpus": 8, "run": 5000, "queue": "low"}, {"gpus": 8, "run": 9, "queue": "high", "submit": 1900}]
    assert losses(replay(jobs, policy, "--devices", 8)["rows"][0]) == [0, 900, 0, 300]
