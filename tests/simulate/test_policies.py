"""Each rule on a few jobs whose outcome can be worked out on paper."""

import gzip
import json

import pytest

from support.programs import refusal


def job(gpus, run, submit=0, **more):
    return {"gpus": gpus, "run": run, "limit": run, "submit": submit} | more


def test_queues_go_by_priority_and_ageing_lifts_an_old_job(replay):
    jobs = [job(1, 7200), job(1, 10, 1, queue="low"), job(1, 10, 7000, queue="high")]
    queues = "[[queue]]\nname = 'high'\npriority = 3\n"
    assert replay(jobs, queues, "--devices", 1)["starts"] == [0, 7210, 7200]
    assert replay(jobs, queues + "[ageing]\nevery = '20m'", "--devices", 1)["starts"] == [0, 7200, 7210]
    capped = queues + "[ageing]\nevery = '20m'\nmost = 2"
    assert replay(jobs, capped, "--devices", 1)["starts"] == [0, 7210, 7200]


def test_scattered_devices_do_not_start_a_job_and_count_as_fragmented(replay):
    jobs = [job(5, 3600), job(5, 3600), job(6, 10)]
    assert replay(jobs, "", "--devices", 16)["starts"] == [0, 0, 0]
    result = replay(jobs, "", "--devices", 16, "--devices-per-node", 8, "--why", 2)
    assert result["starts"] == [0, 0, 3600]
    assert result["fragmented_gpu_hours"] == 6
    assert result["why"][0]["seconds_by_reason"] == {"fragmentation": 3600}


def test_packing_keeps_a_node_and_a_rack_whole(replay, write):
    nodes = ["--devices", 16, "--devices-per-node", 8]
    jobs = [job(1, 100), job(1, 100), job(8, 10)]
    assert replay(jobs, "", *nodes)["starts"] == [0, 0, 0]
    assert replay(jobs, "placement = 'spread'", *nodes)["starts"] == [0, 0, 100]
    racks = [
        "--cluster",
        write("c.toml", "nodes = 4\ndevices_per_node = 8\nnodes_per_rack = 2"),
        "--failures=none",
    ]
    assert replay([job(8, 100), job(16, 100)], "", *racks)["runs_on_needless_racks"] == 0
    scattered = [job(8, 100), job(8, 10), job(8, 100), job(8, 10), job(16, 10)]
    assert replay(scattered, "", *racks)["runs_on_needless_racks"] == 1


def test_slot_reservation_gathers_lends_and_lets_go(replay):
    policy = "[backfill]\nkind = 'reserve'\nreserve = '{}'\n[[queue]]\nname = 'plain'\nbackfill = false"
    jobs = [job(2, 1000), job(3, 10, 1), job(1, 5000, 2), job(1, 50, 3), job(1, 50, 4, queue="plain")]
    # Unlike EASY, it leaves no spare device to a long job, and only queues that backfill may borrow.
    assert replay(jobs, policy.format("1h"), "--devices", 4)["starts"] == [0, 1000, 1000, 3, 1010]
    assert replay(jobs, "", "--devices", 4)["starts"][2] == 2
    assert replay(jobs, policy.format("5m"), "--devices", 4)["starts"] == [0, 1000, 301, 3, 301]
    unlimited = [job(2, 1000, limit=""), *jobs[1:]]
    policy = policy.format("1h") + "\n[estimates]\nmissing = 'unlimited'"
    assert replay(unlimited, policy, "--devices", 4)["starts"][3] == 1010


@pytest.mark.parametrize("kind", ["lsf", "slurm"])
def test_fair_share_divides_a_contested_cluster_by_the_shares(replay, kind):
    jobs = [job(1, 600, group=group) for group in "ab" for _ in range(1500)]
    shares = "[[group]]\nname = 'a'\nshares = 1\n[[group]]\nname = 'b'\nshares = 3\n"
    result = replay(jobs, f"[fair_share]\nkind = '{kind}'\n{shares}", "--devices", 40)
    early = [row["group"] for row in result["rows"] if int(row["start"]) < 24000]
    assert early.count("b") / len(early) == pytest.approx(0.75, abs=0.03)
    assert replay(jobs, shares, "--devices", 40)["share_misplaced"] > 0.1


def test_others_split_one_allotment_and_default_gives_each_their_own(replay):
    jobs = [job(1, 600, user=user) for user in "abcd" for _ in range(100)]
    for key, expected in [("default_shares", 0.25), ("others_shares", 0.5)]:
        policy = f"[fair_share]\nkind = 'lsf'\n{key} = 5\n[[user]]\nname = 'a'\nshares = 5"
        first = [row["user"] for row in replay(jobs, policy, "--devices", 40)["rows"] if row["start"] == "0"]
        assert first.count("a") / 40 == expected


def test_shares_received_and_owed(replay):
    # For an hour both ask for all: a gets it and is owed half. Then b runs alone, which is no contest.
    teams = replay([job(4, 3600, group="a"), job(4, 3600, group="b")], "", "--devices", 4)["by_team"]
    assert [team["share_received"] for team in teams] == pytest.approx([1, 0], abs=0.001)
    assert [team["share_owed"] for team in teams] == pytest.approx([0.5, 0.5], abs=0.001)


def test_multifactor_weighs_size_and_qos(replay):
    jobs = [job(4, 100), job(3, 10, 1, qos="high"), job(4, 10, 2)]
    qos = "\n[[qos]]\nname = 'high'\npriority = 7"
    for weights, starts in [
        ("size=100", [110, 100]),
        ("size=100\nqos=26", [100, 110]),
        ("size=100\nqos=24", [110, 100]),
    ]:
        assert replay(jobs, f"[multifactor]\n{weights}{qos}", "--devices", 4)["starts"][1:] == starts


def test_limits_hold_up_nobody_else_and_count_a_user_in_each_group(replay):
    jobs = [job(2, 100, user="a"), job(2, 100, user="b"), job(2, 100, user="c"), job(4, 1, user="a")]
    groups = "[[group]]\nname = 'x'\nusers = 'a'\n[[group]]\nname = 'y'\nusers = ['a', 'b']\n"
    result = replay(
        jobs, groups + "[[limit]]\nname = 'cap'\nper = 'group'\ndevices = 3", "--devices", 8, "--why", 1
    )
    assert result["starts"] == [0, 100, 0, None]
    assert result["skipped_by_reason"] == {"larger than a limit": 1}
    assert "cap, group y" in result["why"][0]["episodes"][0]["detail"]


def test_reservations_recur_keep_others_out_and_kill_at_their_end(replay):
    policy = "[[reservation]]\nname = 'r'\nusers = 'a'\nstart = '01:00'\nduration = '1h'\n"
    day = 86400
    jobs = [job(1, 3000), job(1, 4000), job(1, 9000, 3700, user="a"), job(1, 60, day + 3590), job(1, day)]
    result = replay(jobs, policy, "--devices", 2)
    assert result["starts"] == [0, 7200, 3700, day + 7200, None]
    assert (result["rows"][2]["end"], result["rows"][1]["first_reason"]) == ("7200", "reservation")
    assert replay(jobs, policy + "at_end = 'continue'", "--devices", 2)["rows"][2]["end"] == "12700"
    assert replay(jobs[:4], policy + "times = 1", "--devices", 2)["starts"][3] == day + 3590


def test_a_job_that_its_reservation_would_kill_runs_elsewhere_if_it_can(replay):
    policy = "[[reservation]]\nname = 'r'\nusers = 'a'\ndevices = 1\nstart = 0\nduration = 100"
    rows = replay(
        [job(1, 500, user="a"), job(1, 50, user="a"), job(1, 500, user="a")], policy, "--devices", 2
    )["rows"]
    assert [(row["start"], row["end"]) for row in rows] == [("0", "500"), ("0", "50"), ("50", "100")]


@pytest.mark.parametrize("kind", ["none", "slurm"])
@pytest.mark.parametrize("rule", ["[[guarantee]]", "[[reservation]]\nstart = 0\nduration = 5000"])
def test_owners_keep_their_order_but_do_not_wait_behind_a_stranger(replay, kind, rule):
    policy = f"[backfill]\nkind = '{kind}'\ndepth = 1\n{rule}\nname = 'own'\nusers = 'a'\ndevices = 4"
    owners = [job(gpus, 100, 1, user="a") for gpus in (3, 4, 1)]
    starts = replay([job(3, 1000), job(4, 1000), *owners], policy, "--devices", 8)["starts"]
    assert starts == [0, 1000, 1, 101, 201]


def test_a_guarantee_lends_to_short_jobs_until_its_owner_waits(replay):
    policy = "[[guarantee]]\nname = 'g'\ngroups = 'own'\ndevices = 4\nlend_up_to = 100\n"
    jobs = [job(4, 1000), job(1, 500), job(1, 100), job(4, 10, 10, group="own"), job(1, 50, 20)]
    result = replay(jobs, policy, "--devices", 8)
    assert result["starts"] == [0, 1000, 0, 100, 110]
    assert [row["first_reason"] for row in result["rows"]] == ["", "guarantee", "", "busy", "guarantee"]
    assert result["guarantees"][0]["short_gpu_hours"] == pytest.approx(4 * 90 / 3600)
    assert result["guarantees_missed"] == 0
    assert replay(jobs, policy + "within = 30", "--devices", 8)["guarantees_missed"] == 1
    assert replay(jobs, policy + "close_on_demand = false", "--devices", 8)["starts"][4] == 20


@pytest.mark.parametrize(
    "rule",
    [
        "[[queue]]\nname = 'high'\npriority = 1\npreempts = 'low'",
        "[[guarantee]]\nname = 'g'\nqueues = 'high'\ndevices = 4\nlend_to_preemptible = true",
    ],
)
def test_preemption_loses_the_work_since_the_last_checkpoint(replay, rule):
    policy = f"[checkpoint]\nevery = 1000\n[[queue]]\nname = 'low'\npreemptible = true\n{rule}"
    jobs = [job(2, 5000, queue="low"), job(2, 5000, 100, queue="low"), job(2, 400, 2600, queue="high")]
    result = replay(jobs, policy, "--devices", 4)
    assert result["starts"] == [0, 100, 2600]
    # Each saves four times, for 60 s. The younger goes with 2,000 s saved and 380 s not. It is back at 3,000
    # and takes 300 s to restart.
    assert [(row["end"], row["lost"]) for row in result["rows"][:2]] == [("5240", "240"), ("6420", "920")]
    assert replay(jobs, policy + "\n[preemption]\nafter = 2900", "--devices", 4)["starts"][2] == 2900


def test_a_fault_takes_its_node_and_the_job_resumes_after_the_repair(replay, write):
    events = [
        (1, "fault_start"),
        (1.1, "fault_start"),
        (1.2, "fault_end"),
        (1.5, "fault_end"),
        (9, "fault_end"),
    ]
    faults = write(
        "f.json", json.dumps([{"node_id": "n", "event_time": t, "event_type": e} for t, e in events])
    )
    flags = ["--devices", 8, "--devices-per-node", 8, "--failures", faults, "--fault-nodes", 1, "--why", 0]
    result = replay([job(8, 100000)], "[checkpoint]\nevery = 10000", *flags)
    assert int(result["rows"][0]["end"]) == 1.5 * 86400 + 300 + 20060
    assert result["lost_gpu_hours"] == pytest.approx(8 * (6400 + 300 + 60) / 3600)
    assert result["why"][0]["seconds_by_reason"] == {"nodes down": 43200}
    behind = replay([job(8, 100000), job(1, 10, 90000)], "[checkpoint]\nevery = 10000", *flags)
    assert behind["rows"][1]["first_reason"] == "busy"


def test_a_fault_trace_may_be_large_and_saved_by_other_tools(replay, write):
    def flags(content):
        return [
            "--devices",
            8,
            "--devices-per-node",
            8,
            "--fault-nodes",
            1,
            "--failures",
            write("f", content),
        ]

    start = {"node_id": 7, "event_time": 1, "event_type": "fault_start", "description": "x" * 900_000}
    end = start | {"node_id": "7", "event_time": "1.5", "event_type": "fault_end"}
    text = json.dumps([start, end, end | {"event_time": 9}], indent=1)
    for content in (text, text.encode("utf-16"), gzip.compress(text.encode())):
        result = replay([job(8, 100000)], "[checkpoint]\nevery = 10000", *flags(content))
        assert int(result["rows"][0]["end"]) == 1.5 * 86400 + 300 + 20060
    for content, message in [
        (text.replace('"1.5"', '"1,5"'), 'event 2 on line 8: "event_time" is "1,5"'),
        (text.replace("fault_end", "end"), '"event_type" is "end"'),
        (text[:-1], "cut short"),
        ('[{"node_id": "' + "x" * 3_000_000, "more than 1 MiB"),
    ]:
        assert message in refusal("simulate", "--generate", 1, *flags(content))


def test_the_time_after_which_a_job_starves_needs_a_unit():
    for text in ("24", "1:30"):
        assert "12h or 3d" in refusal("simulate", "--generate", 1, "--devices", 8, "--starved", text)


def test_failures_at_a_rate_lose_what_young_and_daly_expect(replay, write):
    cluster = write(
        "c.toml", "nodes = 8\ndevices_per_node = 8\n[failures]\nrepair_hours = 0\nrestart_seconds = 0"
    )
    result = replay([job(64, 3e7)], "", "--cluster", cluster, "--mtbf-hours", 640)
    mtbf = 36000
    assert result["node_failures"] == pytest.approx(3e7 / mtbf, rel=0.12)
    # A failure costs half an interval of sqrt(2 * 60 s * mtbf), and the saves between two cost as much again.
    for cause in ("failures", "checkpoints"):
        lost_each = int(result["rows"][0][f"lost_to_{cause}"]) / result["node_failures"]
        assert lost_each == pytest.approx((2 * 60 * mtbf) ** 0.5 / 2, rel=0.1)


def test_jobs_that_close_each_others_loans_are_reported_and_add_no_idle_years(replay):
    policy = "".join(
        f"[[guarantee]]\nname = '{team}'\ngroups = '{team}'\ndevices = 32\nlend_up_to = 'any'\n"
        for team in "ab"
    )
    jobs = [{"gpus": 64, "run": 600, "group": "a"}]
    jobs += [{"submit": 10, "gpus": 48, "run": 600, "group": team} for team in "ab"]
    result = replay(jobs, policy, "--cluster", "h100", "--devices", 64)
    assert result["starts"] == [0, None, None]
    assert "waiting for ever on an empty cluster: 2" in "".join(result["notes"])
    assert result["down_gpu_hours"] <= 64 * result["span_seconds"] / 3600
    assert [one["short_gpu_hours"] for one in result["guarantees"]] == pytest.approx(
        [0, 32 * 590 / 3600], abs=0.01
    )


def test_a_job_that_needs_a_loan_only_because_of_its_limit_holds_nobody_up(replay):
    policy = (
        "backfill.kind = 'none'\n[[guarantee]]\nname = 'g'\ngroups = 'a'\ndevices = 2\nlend_up_to = 'any'\n"
    )
    policy += "[[reservation]]\nname = 'r'\ndevices = 2\nstart = '08:00'\nduration = '1h'"
    jobs = [(0, 600, 8, "a"), (5, "2d", 6, "b"), (10, 600, 4, "a"), (20, 600, 1, "b")]
    jobs = [dict(zip(("submit", "limit", "gpus", "group"), job, strict=True), run=600) for job in jobs]
    assert replay(jobs, policy, "--devices", 8)["starts"] == [0, 1200, 600, 600]
