"""keel status --watch, beside a run that this test moves on by hand."""

import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import termios

import pytest

from support.programs import BUILD, keel, refusal
from support.runs import edit_json


class Supervised:
    """Holds the folder as `keel train` does."""

    def __init__(self, folder):
        self.folder = folder
        (folder / ".lease").write_text(f"{os.uname().nodename} 1 1\n")
        self.lock = os.open(folder / ".lock", os.O_RDWR | os.O_CREAT)
        fcntl.lockf(self.lock, fcntl.LOCK_EX)
        self.watchers = []

    def watch(self, *flags, stdout=subprocess.PIPE):
        command = [BUILD / "keel", "status", self.folder, "--watch", "--every", "0.05", *flags]
        options = {"stderr": subprocess.DEVNULL, "text": True, "env": os.environ | {"TERM": "xterm"}}
        self.watchers.append(subprocess.Popen(command, stdout=stdout, **options))
        return self.watchers[-1]

    def take_step(self, step):
        with open(self.folder / "metrics.jsonl", "a") as metrics:
            metrics.write(
                json.dumps({"step": step, "loss": 0.5, "tokens": 64, "tokens_per_second": 8}) + "\n"
            )

    def end(self):
        fcntl.lockf(self.lock, fcntl.LOCK_UN)


@pytest.fixture
def run(written_run):
    supervised = Supervised(written_run("run", [8, 4, 1]))
    yield supervised
    os.close(supervised.lock)
    for watcher in supervised.watchers:
        watcher.kill()
        watcher.wait()


def test_a_pipe_gets_a_line_for_each_piece_of_news_until_the_run_ends(run):
    plain, as_json = run.watch(), run.watch("--json")

    def expect(state, step):
        line, status = plain.stdout.readline(), json.loads(as_json.stdout.readline())
        assert f"{state}  step {step} of 4" in line and "\x1b" not in line
        assert (status["state"], status["step"]) == (state, step)

    expect("running", 3)
    run.take_step(4)
    expect("running", 4)
    run.end()
    expect("stopped", 4)
    assert [(watcher.wait(), watcher.stdout.read()) for watcher in (plain, as_json)] == [(0, "")] * 2


def test_a_terminal_is_redrawn_within_its_size_until_ctrl_c(run):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 6, 50, 0, 0))
    watcher = run.watch(stdout=terminal)
    os.close(terminal)
    shown = b""
    while shown.count(b"\x1b[5F\x1b[J") < 2:
        shown += os.read(screen, 4096)
    watcher.send_signal(signal.SIGINT)
    assert watcher.wait() == 75
    os.close(screen)
    lines = shown.split(b"\x1b[5F\x1b[J")[1].decode().splitlines()
    assert len(lines) == 5 and max(map(len, lines)) < 50
    assert "[###############.....]" in lines[2] and lines[3].endswith("1.0000  █▆▁")


def test_a_run_that_has_ended_is_shown_once(written_run):
    run = written_run("run", [1])
    assert keel("status", run, "--watch", "--json").stdout == keel("status", run, "--json").stdout
    assert "--watch" in refusal("status", run, "--every", 1)


def test_the_table_of_a_large_job_stays_short(run):
    ranks = [{"rank": rank, "host": f"gpu{rank // 8}", "pid": 1} for rank in range(163_840)]
    edit_json(
        run.folder / "status.json", state="running", ranks=ranks, supervisor=f"{os.uname().nodename} 1 1"
    )
    lines = keel("status", run.folder).stdout.splitlines()
    assert sum(line.startswith("rank ") for line in lines) == 16
    assert lines[-1] == "other ranks     163,824, which --json lists"
