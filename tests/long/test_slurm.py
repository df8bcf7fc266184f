"""Jobs on a real Slurm of two nodes."""

import json
import time

import pytest

from support.layouts import layout
from support.programs import BUILD
from support.runs import Run, wait_until
from support.slurm import Slurm

SETTINGS = {"train.steps": 10**7, "checkpoint.every": "1s", "job.time": "30m"}
# Both nodes are this machine, so they must not take each other for neighbours in memory.
MPI = "export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp"
PREEMPTION = [
    "PreemptType=preempt/partition_prio",
    "PreemptMode=CANCEL",
    "PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP PriorityTier=1 GraceTime=20",
    "PartitionName=urgent Nodes=ALL MaxTime=INFINITE State=UP PriorityTier=9",
]


class Job:
    def __init__(self, slurm, folder, model, settings):
        self.slurm = slurm
        self.run = Run(folder, model, SETTINGS | {"job.setup": MPI} | settings)
        self.id = self.keel("submit", self.run.recipe, "--slurm")["job_id"]

    def keel(self, *arguments):
        return json.loads(self.slurm.run(BUILD / "keel", *arguments, "--json").stdout)

    def logs(self):
        return "".join(file.read_text() for file in (self.run.out / "logs").glob("keel-*.log"))

    def wait_for_event(self, kind, count=1):
        try:
            wait_until(lambda: len(self.run.events(kind)) >= count)
        except AssertionError:
            pytest.fail(f"no {kind}: {self.logs()}{self.slurm.logs()}")

    def wait_for_training(self, attempt):
        self.wait_for_event("start", attempt)
        self.wait_for_event("checkpoint", len(self.run.events("checkpoint")) + 1)

    def release(self):
        """Slurm holds a requeued job back for two minutes."""
        self.slurm.wait_for(self.id, "PENDING")
        # A node refuses a job that starts in the second in which it was revoked.
        time.sleep(3)
        self.slurm.run("scontrol", "update", f"JobId={self.id}", "StartTime=now")

    def assert_loses_no_step(self):
        stops, starts = self.run.events("stop"), self.run.events("start")
        assert starts[1]["step"] == stops[0]["step"] > 0
        assert self.run.events("failure") == []


@pytest.mark.parametrize("continuation", ["requeue", "chain"])
def test_a_run_crosses_a_time_limit_alone(tmp_path, model, continuation):
    name = 'it\'s "x" #1 \\ 50%'
    with Slurm() as slurm:
        settings = layout("d2") | {
            "job.nodes": 2,
            "job.time": "1m",
            "job.continuation": continuation,
            "job.name": name,
        }
        job = Job(slurm, tmp_path / "a b'c", model, settings)
        assert slurm.run("squeue", "--noheader", "--format=%j").stdout.strip() == name
        job.wait_for_event("requeue")
        if continuation == "requeue":
            job.release()
        job.wait_for_training(2)
        assert job.keel("stop", job.run.out)["state"] == "stopped"
        wait_until(lambda: not slurm.run("squeue", "--noheader").stdout)
    assert [sorted(event["hosts"]) for event in job.run.events("start")] == [["node1", "node2"]] * 2
    job.assert_loses_no_step()


def test_a_spare_takes_the_place_of_a_lost_node(tmp_path, model):
    with Slurm() as slurm:
        # With the first node drained by the site's list, the rank is not where the batch script is.
        (tmp_path / "drained").write_text("node1\n")
        job = Job(slurm, tmp_path, model, {"job.spares": 1, "recovery.exclude": "drained"})
        job.wait_for_training(1)
        (tmp_path / "drained").write_text("")
        slurm.kill_node("node2")
        job.wait_for_training(2)
        assert slurm.state(job.id) == "RUNNING"
        job.keel("stop", job.run.out)
    assert [event["hosts"] for event in job.run.events("start")] == [["node2"], ["node1"]]
    assert [(event["cause"], event["host"]) for event in job.run.events("failure")] == [("lost", "node2")]


def test_without_a_spare_a_lost_node_requeues_the_job(tmp_path, model):
    with Slurm() as slurm:
        job = Job(slurm, tmp_path, model, layout("d2") | {"job.nodes": 2})
        job.wait_for_training(1)
        slurm.kill_node("node2")
        slurm.wait_for(job.id, "PENDING", "COMPLETING", seconds=120)
        slurm.start_node("node2")
        job.release()
        job.wait_for_training(2)
        job.keel("stop", job.run.out)
    assert job.run.events("start")[1]["step"] > 0


def test_a_job_on_a_listed_node_is_requeued_for_another(tmp_path, model):
    with Slurm() as slurm:
        (tmp_path / "drained").write_text("node1\n")
        job = Job(slurm, tmp_path, model, {"train.steps": 5, "recovery.exclude": "drained"})
        job.wait_for_event("requeue")
        job.release()
        slurm.wait_for(job.id, "COMPLETED")
    assert job.run.events("start")[0]["hosts"] == ["node2"]


def test_a_preempted_job_comes_back_and_a_cancelled_one_does_not(tmp_path, model):
    with Slurm(PREEMPTION) as slurm:
        job = Job(slurm, tmp_path, model, layout("d2") | {"job.nodes": 2})
        job.wait_for_training(1)
        slurm.submit("--partition=urgent", "--nodes=2", "--exclusive", "--wrap", "true")
        job.release()
        job.wait_for_training(2)
        slurm.run("scancel", job.id)
        slurm.wait_for(job.id, "CANCELLED")
        assert job.keel("status", job.run.out)["state"] == "stopped", job.logs()
        assert not slurm.run("squeue", "--noheader").stdout
    job.assert_loses_no_step()
    assert len(job.run.events("requeue")) == 1


def test_without_mpi_ranks_start_under_srun(tmp_path, model):
    with Slurm() as slurm:
        (tmp_path / "drained").write_text("node1\n")
        settings = {
            "train.steps": 5,
            "job.spares": 1,
            "recovery.exclude": "drained",
            "job.setup": "export KEEL_LAUNCHER=srun",
        }
        job = Job(slurm, tmp_path, model, settings)
        slurm.wait_for(job.id, "COMPLETED")
    assert job.run.events("start")[0]["hosts"] == ["node2"]
