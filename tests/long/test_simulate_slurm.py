"""Forty short jobs start on a real Slurm in the order that the simulator predicts from its slurm.conf."""

import csv
import random

import pytest

from support.programs import keel
from support.slurm import Slurm, wait_until

GPUS_PER_NODE = 4
SCHEDULER = "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1,bf_resolution=1"  # noqa: E501
PARTITIONS = [
    "PartitionName=DEFAULT Nodes=ALL",
    "PartitionName=plain Default=YES PriorityJobFactor=1",
    "PartitionName=urgent PriorityJobFactor=10",
]
MULTIFACTOR = [
    "PriorityType=priority/multifactor",
    "PriorityWeightJobSize=1000",
    "PriorityWeightPartition=600",
]


def make_jobs(seed, sizes):
    """Limits lie minutes apart, so that the seconds that Slurm needs to start a job decide nothing."""
    dice = random.Random(seed)
    return [
        {
            "id": number,
            "submit": 0,
            "gpus": dice.choice(sizes),
            "run": dice.choice([2, 2, 5, 11]),
            "limit": 300 * steps,
            "queue": dice.choice(["plain", "plain", "urgent"]),
        }
        for number, steps in enumerate(dice.sample(range(1, 41), 40))
    ]


def predicted_starts(jobs, policy, folder, *flags):
    with (folder / "trace.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, jobs[0])
        writer.writeheader()
        writer.writerows(jobs)
    cluster = ["--devices", 2 * GPUS_PER_NODE, "--devices-per-node", GPUS_PER_NODE]
    keel(
        "simulate", folder / "trace.csv", *cluster, "--policy", policy, "--jobs", folder / "jobs.csv", *flags
    )
    with (folder / "jobs.csv").open(newline="") as file:
        return [int(row["start"]) for row in csv.DictReader(file)]


def real_starts(slurm, jobs):
    slurm.run("scontrol", "update", "NodeName=node[1-2]", "State=DRAIN", "Reason=submitting")
    for job in jobs:
        nodes = -(-job["gpus"] // GPUS_PER_NODE)
        size = [f"--nodes={nodes}", f"--ntasks={job['gpus']}", f"--gres=gpu:{job['gpus'] // nodes}"]
        slurm.submit(
            *size, f"--time={job['limit'] // 60}", "-p", job["queue"], "--wrap", f"sleep {job['run']}"
        )
    slurm.run("scontrol", "update", "NodeName=node[1-2]", "State=RESUME")
    wait_until(lambda: not slurm.run("squeue", "--noheader").stdout, slurm.logs, seconds=600)
    listing = slurm.run(
        "squeue", "-h", "--states=COMPLETED", "--sort=i", "-o%S", env={"SLURM_TIME_FORMAT": "%s"}
    )
    return [int(start) for start in listing.stdout.split()]


# Slurm takes up to a second to start a job, and on some machines always the whole second, which swaps
# decisions that lie close together. The seeds were chosen, by simulation, to withstand such delays.
@pytest.mark.parametrize(
    ("priorities", "sizes", "seed"),
    [([], [4, 4, 8], 862), (MULTIFACTOR, [2, 4, 8, 8], 88)],
    ids=["first-come", "multifactor"],
)
def test_jobs_start_in_the_predicted_order(tmp_path, priorities, sizes, seed):
    jobs = make_jobs(seed, sizes)
    with Slurm([SCHEDULER, *PARTITIONS, *priorities], cpus=GPUS_PER_NODE, gpus=GPUS_PER_NODE) as slurm:
        predicted = predicted_starts(jobs, slurm.folder / "slurm.conf", tmp_path)
        strict = predicted_starts(jobs, slurm.folder / "slurm.conf", tmp_path, "--set", "backfill.kind=none")
        real = real_starts(slurm, jobs)
    print("predicted", predicted, "\nreal", [start - min(real) for start in real])
    assert len(real) == len(jobs)

    def swapped(starts):
        """The pairs that Slurm started in the other order."""
        return [(a, b) for a in range(40) for b in range(40) if starts[a] < starts[b] and real[a] >= real[b]]

    assert not swapped(predicted)
    assert swapped(strict), "the workload does not tell backfill from a strict order"
