"""The planner on ten times its usual input, and past its limits with little memory."""

import os
import resource
import signal
import subprocess

import pytest

from support.programs import BUILD, keel, keel_json, refusal
from support.runs import Run, wait_until

HEADER = "layers,hidden,seq_len,accelerator,global_batch,framework\n"


def cap_memory():
    if not os.environ.get("KEEL_SANITIZED"):
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))


def request(devices, batch):
    return f"plan llama3-405b --cluster h100 --seq-len 512 --devices {devices} --global-batch {batch}".split()


def test_ten_times_the_largest_published_job():
    (best,) = keel_json(*request(163_840, 20_480), "--top", 1, preexec_fn=cap_memory)
    assert best["tensor"] * best["pipeline"] * best["data"] == 163_840


def test_a_search_that_is_too_wide_is_refused_with_a_cure_that_works():
    # This batch has 504 divisors.
    wide = request(720, 14_414_400)
    assert "fix the micro-batch" in refusal(*wide, preexec_fn=cap_memory)
    (best,) = keel_json(*wide, "--micro-batch", 1, "--top", 1, preexec_fn=cap_memory)
    assert best["fits"]


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        (["1,8,8,,,\n"] * 100_001, "runs.csv:100002: a table may have at most 100,000 runs"),
        (
            ["4096,8192,4096,h100,4096,keel\n"],
            "runs.csv:2: a run of Keel is predicted for at most 512 layers",
        ),
    ],
    ids=["rows", "layers"],
)
def test_a_table_past_its_limits_is_refused(tmp_path, rows, said):
    (tmp_path / "runs.csv").write_text(HEADER + "".join(rows))
    assert said in refusal("plan", "--runs", tmp_path / "runs.csv", preexec_fn=cap_memory)


def test_a_search_heeds_ctrl_c():
    def is_searching():
        with open(f"/proc/{process.pid}/status") as status:
            (caught,) = (line.split()[1] for line in status if line.startswith("SigCgt"))
        return int(caught, 16) >> (signal.SIGINT - 1) & 1

    with subprocess.Popen([BUILD / "keel", *request(960, 5760)], stdout=subprocess.PIPE) as process:
        wait_until(is_searching)
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == (b"", 75)


def test_a_job_that_would_leave_gpus_idle_is_warned_of(tmp_path, model):
    run = Run(tmp_path, model, {"job.gpus_per_node": 8, "parallel.data": 2})
    result = keel("submit", run.recipe, "--slurm", "--dry-run")
    assert "uses only 2 of each node's 8 GPUs" in result.stderr
