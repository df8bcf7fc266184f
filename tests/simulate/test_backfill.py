"""Start times against plain restatements of the published algorithms, on random workloads."""

import random

import pytest

DEVICES = 32


def earliest(boxes, job, now):
    """The first time from which the job fits beside `boxes`, each (from, to, devices)."""
    for start in sorted({now, *(to for _, to, _ in boxes if to > now)}):
        times = [start, *(begin for begin, _, _ in boxes if start < begin < start + job["limit"])]
        if all(
            sum(n for begin, to, n in boxes if begin <= time < to) + job["gpus"] <= DEVICES for time in times
        ):
            return start


def box(job, start):
    return (start, start + job["limit"], job["gpus"])


def reference(jobs, decide):
    """Calls decide(now, waiting, running boxes, plans) whenever anything happens; it yields jobs to start."""
    starts, plans, now = {}, {}, -1
    while len(starts) < len(jobs):
        ends = [start + jobs[i]["run"] for i, start in starts.items()]
        now = min(t for t in [*ends, *plans.values(), *(job["submit"] for job in jobs)] if t > now)
        waiting = {i: job for i, job in enumerate(jobs) if job["submit"] <= now and i not in starts}
        boxes = [box(jobs[i], start) for i, start in starts.items() if start + jobs[i]["run"] > now]
        starts |= dict.fromkeys(decide(now, waiting, boxes, plans), now)
    return [starts[i] for i in range(len(jobs))]


def protecting(count, backfills=True):
    """Plans the first `count` jobs that cannot start, from scratch. EASY (Lifka 1995) protects one."""

    def decide(now, waiting, boxes, _):
        planned = 0
        for number, job in waiting.items():
            start = earliest(boxes, job, now)
            if start > now and not backfills:
                return
            if start == now or planned < count:
                boxes.append(box(job, start))
                planned += start > now
            if start == now:
                yield number

    return decide


def conservative(now, waiting, boxes, plans):
    """Mu'alem and Feitelson 2001: each job is planned on arrival, and plans only ever move forward."""
    for number, job in waiting.items():
        others = [box(waiting[other], start) for other, start in plans.items() if other != number]
        plans[number] = earliest(boxes + others, job, now)
    due = [number for number, start in plans.items() if start == now]
    for number in due:
        del plans[number]
    return due


def random_jobs(seed):
    dice, submit, jobs = random.Random(seed), 0, []
    for _ in range(45):
        submit += dice.choice([0, dice.randrange(300)])
        run = dice.randrange(1, 600)
        limit = run + dice.choice([0, dice.randrange(900)])
        jobs.append(
            {"submit": submit, "run": run, "limit": limit, "gpus": dice.randint(1, dice.choice([6, 32]))}
        )
    return jobs


@pytest.mark.parametrize(
    ("policy", "decide"),
    [
        ("kind = 'none'", protecting(0, backfills=False)),
        ("kind = 'greedy'", protecting(0)),
        ("kind = 'easy'", protecting(1)),
        ("kind = 'slurm'\ninterval = 0", protecting(1000)),
        ("kind = 'conservative'", conservative),
    ],
)
def test_each_job_starts_when_the_algorithm_says(replay, policy, decide):
    for seed in range(6):
        jobs = random_jobs(seed)
        assert replay(jobs, f"[backfill]\n{policy}", "--devices", DEVICES)["starts"] == reference(
            jobs, decide
        )


@pytest.mark.parametrize(("kind", "protected"), [("greedy", 0), ("easy", 1)])
def test_hierarchical_fair_share_orders_many_users_as_its_formula_says(replay, kind, protected):
    """With only the term for slots in use, LSF's priority is shares / (1 + slots), from the top down."""
    groups = {"g0": 1, "g1": 3, "g2": 5}
    policy = (
        f"[backfill]\nkind = '{kind}'\n[fair_share]\nkind = 'lsf'\ncpu_time_factor = 0\nrun_time_factor = 0\n"
    )
    policy += "run_job_factor = 1\n" + "".join(
        f"[[group]]\nname = '{g}'\nshares = {n}\n" for g, n in groups.items()
    )
    dice = random.Random(5)
    jobs = [
        job | {"gpus": dice.choice([2, 5, 20]), "group": dice.choice([*groups]), "user": dice.randrange(7)}
        for seed in range(4)
        for job in random_jobs(seed)
    ]
    jobs.sort(key=lambda job: job["submit"])
    ends = {}

    def decide(now, waiting, boxes, _):
        def rank(number):
            job = jobs[number]
            team = [jobs[i] for i, end in ends.items() if end > now and jobs[i]["group"] == job["group"]]
            own = sum(other["gpus"] for other in team if other["user"] == job["user"])
            return -groups[job["group"]] / (1 + sum(other["gpus"] for other in team)), own, number

        planned = 0
        while waiting:
            job = waiting.pop(number := min(waiting, key=rank))
            start = earliest(boxes, job, now)
            if start == now or planned < protected:
                boxes.append(box(job, start))
                planned += start > now
            if start == now:
                ends[number] = now + job["run"]
                yield number

    assert replay(jobs, policy, "--devices", DEVICES)["starts"] == reference(jobs, decide)
