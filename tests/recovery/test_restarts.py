"""A failure is found, put down to the right rank, and got over with no trace in the result."""

import json
import os
import resource
import shutil
import signal
import time
from pathlib import Path

import pytest

from support.data_rules import snapshot
from support.hosts import two_hosts
from support.layouts import layout
from support.programs import BUILD
from support.running import Running, assert_as_if_undisturbed, blame
from support.runs import Run, edit_json, is_alive, wait_until

SETTINGS = {
    "train.steps": 10**7,
    "train.dropout": 0.1,
    "checkpoint.every": 5,
    "recovery.hook": "cat >> hook.jsonl",
}
XID_79 = "NVRM: Xid (PCI:0000:09:00): 79, pid=0, GPU has fallen off the bus.\n"


@pytest.mark.parametrize("text", ["d1", "p2", "t2 d2 z3", "x2 p2 gloo"])
def test_a_kill_and_a_freeze_are_named_and_leave_no_trace(tmp_path, model, text):
    run = Run(tmp_path, model, SETTINGS | layout(text))
    with Running(run) as running:
        first = running.pids_of_attempt(1)
        os.kill(first[0], signal.SIGKILL)
        second = running.pids_of_attempt(2)
        os.kill(second[-1], signal.SIGSTOP)
        running.pids_of_attempt(3)
        assert not any(map(is_alive, first + second))
        running.stop()
    assert blame(run) == [("crash", 0, "retry"), ("hang", len(first) - 1, "retry")]
    assert run.events("failure")[0]["category"] == "Unknown"
    told = [json.loads(line) for line in (tmp_path / "hook.jsonl").read_text().splitlines()]
    assert [(line["cause"], line["host"], line["run"]) for line in told] == [
        (cause, os.uname().nodename, str(run.out)) for cause in ("crash", "hang")
    ]
    status = run.status()
    assert status["restarts"] == len(run.events("restart")) == 2
    assert status["overhead_seconds"]["detecting"] > 0.5
    parts = status["kept_seconds"] + sum(status["overhead_seconds"].values())
    assert parts == pytest.approx(status["wall_seconds"], rel=0.02)
    assert_as_if_undisturbed(run)


def test_a_suspended_job_blames_nobody(tmp_path, model):
    run = Run(tmp_path, model, SETTINGS | layout("d2"))
    with Running(run) as running:
        workers = running.pids_of_attempt(1)
        for pids in (workers, [running.process.pid, *workers]):
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            time.sleep(3.5)
            for pid in pids:
                os.kill(pid, signal.SIGCONT)
                time.sleep(0.3)
        running.stop()
    assert blame(run) == []


def test_repeated_failures_with_no_progress_end_the_run(tmp_path, model):
    run = Run(
        tmp_path,
        model,
        SETTINGS | {"checkpoint.every": 10**7, "recovery.retries": 1, "recovery.memory": False},
    )
    with Running(run) as running:
        for attempt in (1, 2):
            wait_until(lambda attempt=attempt: len(run.events("start")) == attempt)
            os.kill(run.status()["ranks"][0]["pid"], signal.SIGSEGV)
        assert running.process.wait() == 1
        assert "Giving up after 2 failures" in running.output()
    assert [action for _, _, action in blame(run)] == ["retry", "stop"]
    assert run.events("failure")[0]["category"] == "Dependency"


@pytest.mark.parametrize(
    ("changes", "micro_batches"),
    [
        ({}, [4, 4, 2, 1]),
        ({"train.micro_batch": 4}, [4, 4]),
        ({"recovery.retries": 0}, [4]),
        # A step lasts long enough that none ends.
        ({"train.global_batch": 10**5, "data.seq_len": 512}, [4, 2, 1]),
        ({"train.global_batch": 10**5, "data.seq_len": 512, "train.micro_batch": 4}, [4]),
    ],
)
def test_running_out_of_memory_is_retried_while_that_may_help(tmp_path, model, changes, micro_batches):
    run = Run(tmp_path, model, SETTINGS | {"checkpoint.every": 10**7, "recovery.retries": 1} | changes)
    (tmp_path / "kernel.log").touch()
    with Running(run, env=os.environ | {"KEEL_KERNEL_LOG": str(tmp_path / "kernel.log")}) as running:
        for attempt in range(1, len(micro_batches) + 1):
            wait_until(lambda attempt=attempt: len(run.events("start")) == attempt)
            if attempt == 1 and "data.seq_len" not in changes:
                wait_until(run.metrics)
            pid = run.status()["ranks"][0]["pid"]
            with open(tmp_path / "kernel.log", "a") as log:
                log.write(f"Out of memory: Killed process {pid} (keel-worker)\n")
            os.kill(pid, signal.SIGKILL)
        assert running.process.wait(60) == 1
        assert "train.micro_batch" in running.output()
    assert [event["micro_batch"] for event in run.events("start")] == micro_batches
    actions = ["retry"] * (len(micro_batches) - 1) + ["stop"]
    assert blame(run) == [("out_of_memory", 0, action) for action in actions]


@pytest.mark.skipif("KEEL_SANITIZED" in os.environ, reason="a sanitizer reserves terabytes of addresses")
def test_a_restart_waits_for_memory_to_be_freed(tmp_path, model):
    run = Run(tmp_path, model, SETTINGS | {"recovery.retries": 1})
    with Running(run) as running:
        [pid] = running.pids_of_attempt(1)
        # The next ranks inherit it. It is enough to start them, and less than the run is planned with.
        usual = resource.prlimit(running.process.pid, resource.RLIMIT_DATA)
        resource.prlimit(running.process.pid, resource.RLIMIT_DATA, (290 * 2**20, usual[1]))
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: "waiting for the memory" in running.output(), 30)
        assert len(run.events("start")) == 1
        resource.prlimit(running.process.pid, resource.RLIMIT_DATA, usual)
        running.pids_of_attempt(2)
        running.stop()
    assert blame(run) == [("crash", 0, "retry")]
    assert_as_if_undisturbed(run)


def test_a_full_disk_on_one_rank_loses_no_checkpoint_and_hangs_nobody(tmp_path, model):
    run = Run(tmp_path, model, SETTINGS | layout("d2") | {"checkpoint.keep": 1})
    with Running(run) as running:
        resource.prlimit(running.pids_of_attempt(1)[1], resource.RLIMIT_FSIZE, (4096, 4096))
        assert running.process.wait() == 1
    assert blame(run) == [("disk_full", 1, "stop")]
    [saved] = run.status()["checkpoints"]
    assert f"checkpoint of step {saved}" in run.train("--stop-after", len(run.metrics()) + 1).stderr
    assert_as_if_undisturbed(run)


def test_a_checkpoint_written_in_the_background_holds_its_own_step(tmp_path, model):
    edit_json(model / "config.json", vocab_size=200_000)
    settings = {"model.init": "random", "train.global_batch": 1, "data.seq_len": 2, "checkpoint.keep": 9}
    busy, still = (Run(tmp_path / name, model, settings) for name in ("busy", "still"))
    busy.train(changes={"checkpoint.every": 2})
    still.train("--stop-after", 2)
    assert snapshot(busy.checkpoint(2)) == snapshot(still.checkpoint(2))


@pytest.mark.parametrize("cure", ["spare", "shrink", "shrink experts", "shrink shards", "none"])
def test_a_host_with_a_broken_gpu_is_left(tmp_path, model, cure):
    settings = SETTINGS | layout("d2") | {"recovery.shrink": "shrink" in cure}
    if "shards" in cure:
        settings |= layout("s2 z3")
    if "experts" in cure:
        edit_json(model / "config.json", model_type="mixtral", num_local_experts=2)
        settings |= {"model.init": "random", "parallel.expert": 2}
    run = Run(tmp_path / "far", model, settings)
    hosts = "10.7.0.2:2,10.7.0.1:2" if cure == "spare" else "10.7.0.1:1,10.7.0.2:1"
    with Running(run, "--hosts", hosts, **two_hosts(tmp_path)) as running:
        pid = running.pids_of_attempt(1)[1]
        (tmp_path / "second.log").write_text(XID_79)
        os.kill(pid, signal.SIGKILL)
        if cure == "none":
            assert running.process.wait() == 1
            assert "add a spare host, or set recovery.shrink" in running.output()
            return
        assert len(running.pids_of_attempt(2)) == (2 if cure == "spare" else 1)
        # From outside the namespaces the run's host has another name, and its lease shows that it is in use.
        running.stop()
    [told] = map(json.loads, (run.folder / "hook.jsonl").read_text().splitlines())
    expected = {"host": "second", "device": "0000:09:00", "xid": [79], "category": "GPU", "action": "exclude"}
    assert expected.items() <= told.items()
    assert run.events("start")[1]["hosts"] == ["first"]
    assert_as_if_undisturbed(run, **({"rel": 1e-4} if "shrink" in cure else {}))


def test_hosts_that_are_down_or_on_the_sites_list_are_passed_over(tmp_path, model):
    run = Run(tmp_path, model, layout("d2") | {"recovery.exclude": "drained.txt"})
    (tmp_path / "drained.txt").write_bytes(b"\xef\xbb\xbf# in repair\r\n10.7.0.[4-5]\r\n")
    hosts = "10.7.0.4:1,10.7.0.1:1,10.7.0.3:1,10.7.0.2:1"
    with Running(run, "--hosts", hosts, **two_hosts(tmp_path)) as running:
        assert running.process.wait() == 0, running.output()
    assert [(event["cause"], event["host"]) for event in run.events("failure")] == [("lost", "10.7.0.3")]
    assert run.events("start")[0]["hosts"] == ["first", "second"]


def test_a_checkpoint_that_became_whole_in_the_failed_step_is_recorded(tmp_path, model):
    run = Run(tmp_path, model, {"train.steps": 10**7, "train.global_batch": 512, "checkpoint.every": 4})
    with Running(run):
        wait_until(run.metrics)
        pid = run.status()["ranks"][0]["pid"]
        wait_until(lambda: list(run.out.glob("checkpoints/step-????????")))
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: len(run.events("start")) == 2)
    assert run.events("start")[1]["step"] in [event["step"] for event in run.events("checkpoint")]


def test_a_worker_survives_the_file_that_a_killed_one_with_its_id_left_empty(tmp_path, model):
    """LLVM's OpenMP creates the file, and only then gives it a size."""
    shutil.copy(BUILD / "keel", tmp_path)
    worker = tmp_path / "keel-worker"
    worker.write_text(
        '#!/bin/sh\nfile=/dev/shm/__KMP_REGISTERED_LIB_$$_$(id -u)\n: >"$file"\necho "$file" >>"$0.files"\n'
        f'exec "{BUILD}/keel-worker" "$@"\n'
    )
    worker.chmod(0o755)
    process = Run(tmp_path, model).start(wrapper=["sh", "-c", 'shift; exec "$0" "$@"', tmp_path / "keel"])
    errors = process.communicate()[1]
    files = [Path(name) for name in (tmp_path / "keel-worker.files").read_text().split()]
    left = [file for file in files if file.exists()]
    for file in left:
        file.unlink()
    assert (process.returncode, len(files), left) == (0, 1, []), errors
