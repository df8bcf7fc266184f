"""The planner on ten times its usual input, and past its limits with little memory."""

import signal
import subprocess

import pytest

from support.programs import BUILD, keel, keel_json, limit_memory, refusal
from support.runs import Run, wait_until

HEADER = "layers,hidden,seq_len,accelerator,global_batch,framework\n"


def cap_memory():
    limit_memory(1024)


def request(devices, batch):
    return f"plan llama3-405b --cluster h100 --seq-len 512 --devices {devices} --global-batch {batch}".split()


def test_ten_times_the_largest_published_job():
    (best,) = keel_json(*request(163_840, 20_480), "--top", 1, preexec_fn=cap_memory)
    assert best["tensor"] * best["context"] * best["pipeline"] * best["data"] == 163_840


def test_long_sequences_on_a_count_of_devices_with_many_divisors():
    job = "plan llama3-70b --cluster h100 --seq-len 524288 --devices 5760 --global-batch 360"
    (best,) = keel_json(*job.split(), "--top", 1, preexec_fn=cap_memory)
    assert best["context"] > 1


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


def test_no_script_is_written_for_more_ranks_than_a_run_may_have(tmp_path, model):
    run = Run(tmp_path, model, {"parallel.tensor": 2, "parallel.data": 2**20})
    assert "more than 1,048,576 ranks" in refusal("submit", run.recipe, "--slurm", "--dry-run")


def test_init_writes_only_a_recipe_that_can_be_read(tmp_path):
    keel("init", "long.toml", "--data", "a" * 200 + ".jsonl", cwd=tmp_path)
    assert "#SBATCH" in keel("submit", tmp_path / "long.toml", "--slurm", "--dry-run").stdout
    files = [word for number in range(10_000) for word in ("--data", f"part{number}.jsonl")]
    assert "by a folder or a glob" in refusal("init", "many.toml", *files, cwd=tmp_path)
    assert not (tmp_path / "many.toml").exists()
