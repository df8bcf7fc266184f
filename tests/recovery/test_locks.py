"""One writer at a time, on file systems whose locks are missing, local to a host, or held by a dead one."""

import contextlib
import fcntl
import os
import signal
import subprocess

import pytest

from support.data_rules import documents, write_corpus
from support.file_systems import mounted
from support.hub_user import contents
from support.programs import BUILD, json_lines, keel
from support.runs import Run, wait_until

ENDLESS = {"train.steps": 10**7, "checkpoint.every": 5}


def start(place, *arguments):
    command = [*place, BUILD / "keel", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process, status=0):
    output, errors = process.communicate()
    assert process.returncode == status, errors
    return output + errors


@contextlib.contextmanager
def running(place, *arguments):
    with start(place, *arguments) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def dead_client(lock):
    """The server keeps its lock, and its lease is long past."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    lease = lock.with_name(lock.name.removesuffix("lock") + "lease")
    lease.write_text("dead 77 1\n")
    os.utime(lease, (1, 1))
    with open(lock, "w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        yield


def large_corpus(folder):
    return write_corpus(folder / "large.jsonl", documents(20_000))


@pytest.mark.parametrize("kind", ["noflock", "nolockd", "localflock"])
def test_a_run_has_one_supervisor_and_is_free_at_once_when_that_is_killed(tmp_path, model, kind):
    run = Run(tmp_path, model, ENDLESS)
    here, there = mounted(kind, "here"), mounted(kind, "there")
    with running(here, "train", run.recipe) as first:
        wait_until(lambda: run.events("checkpoint") or first.poll() is not None)
        for place in (here, there):
            assert json_lines(finish(start(place, "status", run.out, "--json")))[0]["state"] == "running"
            assert "another keel train is using" in finish(start(place, "train", run.recipe), 2)
    assert json_lines(finish(start(here, "status", run.out, "--json")))[0]["state"] == "failed"
    assert "continuing from" in finish(
        start(here, "train", run.recipe, "--stop-after", len(run.metrics()) + 1)
    )


def test_a_dead_clients_lock_does_not_keep_a_run(tmp_path, model):
    run = Run(tmp_path, model)
    run.train("--stop-after", 1)
    with dead_client(run.out / ".lock"):
        for step in (2, 3):
            assert run.status()["state"] == "stopped"
            run.train("--stop-after", step)
    assert run.metrics("step") == [1, 2, 3]


@pytest.mark.parametrize("kind", ["noflock", "localflock"])
def test_hosts_that_share_a_cache_make_each_entry_once(tmp_path, model, kind):
    run = Run(tmp_path, model)
    large_corpus(tmp_path).replace(run.corpus)
    keel("prepare", run.recipe, "--set", "data.cache=alone")
    command = ["prepare", run.recipe, "--set", "data.cache=shared", "--threads", 1]
    with running(mounted(kind, "first"), *command) as first:
        wait_until(lambda: list(tmp_path.glob("shared/data/*/*.partial")))
        first.send_signal(signal.SIGSTOP)
        with running(mounted(kind, "second"), *command) as second:
            assert any("waiting for another process" in line for line in second.stderr)
            first.send_signal(signal.SIGCONT)
            finish(first)
            finish(second)
    assert contents(tmp_path / "shared") == contents(tmp_path / "alone")


def test_what_a_dead_host_left_in_a_cache_is_taken_over_and_removed(tmp_path, model):
    run = Run(tmp_path, model)
    large_corpus(tmp_path).replace(run.corpus)
    keel("prepare", run.recipe, "--set", "data.cache=alone")
    command = ["prepare", run.recipe, "--set", "data.cache=shared", "--threads", 1]
    with running(mounted("localflock", "dead"), *command):
        wait_until(lambda: list(tmp_path.glob("shared/data/*/*.dead-*.partial")))
    [lease] = tmp_path.glob("shared/data/*/*.lease")
    os.utime(lease, (1, 1))
    with open(lease.with_suffix(".lock"), "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        keel(*command)
    assert contents(tmp_path / "shared") == contents(tmp_path / "alone")


def test_two_hosts_do_not_prepare_into_one_folder(tmp_path, model):
    command = ["prepare", model, large_corpus(tmp_path), "--threads", 1, "--out"]
    keel(*command, tmp_path / "alone")
    out = tmp_path / "out"
    with running(mounted("localflock", "first"), *command, out) as first:
        wait_until(lambda: list(out.glob(".keel-partial/*.partial")))
        first.send_signal(signal.SIGSTOP)
        second = start(mounted("localflock", "second"), *command, out)
        wait_until(lambda: (out / ".keel-partial" / "lease").touch() or second.poll() is not None)
        assert "another keel prepare is writing there" in finish(second, 2)
        first.send_signal(signal.SIGCONT)
        finish(first)
    assert contents(out) == contents(tmp_path / "alone")


def test_a_batch_of_answers_has_one_writer(tmp_path, model):
    (tmp_path / "prompts.txt").write_text("\n".join(documents(6, longest=3)))
    command = ["generate", model, "--prompts", tmp_path / "prompts.txt", "--max-tokens", 20, "--out"]
    out = tmp_path / "answers" / "out.jsonl"
    with dead_client(out.with_name(".out.jsonl.lock")):
        finish(start(mounted("noflock"), *command, out))
    whole = out.read_text()
    assert len(json_lines(whole)) == 6 and list(out.parent.iterdir()) == [out]

    lease = out.with_name(".out.jsonl.lease")
    lease.write_text("elsewhere 1 1\n")
    second = start(mounted("localflock"), *command, out)
    wait_until(lambda: lease.touch() or second.poll() is not None)
    assert "is being written by another command" in finish(second, 2)
    assert out.read_text() == whole


@pytest.mark.parametrize("kind", ["noflock", "localflock"])
def test_an_exporters_state_has_one_writer(tmp_path, kind):
    command = [
        "exporter",
        "--runs",
        tmp_path,
        "--hide-names",
        "--listen=127.0.0.1:0",
        "--state",
        tmp_path / "state",
    ]
    with dead_client(tmp_path / "state.lock"), running(mounted(kind, "first"), *command) as first:
        assert any("Serving" in line for line in first.stderr)
        assert "another exporter" in finish(start(mounted(kind, "second"), *command), 2)
