"""The two-node Slurm that other tests rely on does what they need of it."""

import os

from support.slurm import Slurm, processes_in, wait_until


def test_jobs_span_both_nodes_and_survive_the_loss_of_one(tmp_path):
    with Slurm(["SlurmdTimeout=5"], gpus=2) as slurm:
        show = "srun sh -c 'echo $(hostname) $CUDA_VISIBLE_DEVICES'"
        job = slurm.submit("--nodes=2", "--gpus-per-node=2", "--output=out", "--wrap", show, cwd=tmp_path)
        slurm.wait_for(job, "COMPLETED")
        assert sorted((tmp_path / "out").read_text().splitlines()) == ["node1 0,1", "node2 0,1"]

        job = slurm.submit("--nodelist=node2", "--no-requeue", "--wrap", "touch up; sleep 300", cwd=tmp_path)
        wait_until((tmp_path / "up").exists, slurm.logs)
        slurm.kill_node("node2")
        assert "sleep" not in slurm.run("ps", "-e").stdout
        slurm.wait_for(job, "NODE_FAIL")
        slurm.start_node("node2")
        slurm.wait_for(slurm.submit("--nodes=2", "--wrap", "srun true"), "COMPLETED")

        slurm.wait_for(slurm.submit("--wrap", "sleep 300"), "RUNNING")
        network = slurm.run("readlink", "/proc/self/ns/net").stdout.strip()
        assert network != os.readlink("/proc/self/ns/net") and processes_in("net", network)
    assert not processes_in("net", network)
    assert not slurm.folder.exists()
