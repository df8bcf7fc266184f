"""A run in the background, for tests that make it fail."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from support.programs import keel
from support.runs import Run, wait_until


class Running:
    def __init__(self, run, *arguments, **options):
        options["env"] = options.get("env", os.environ) | {"TEST_FOLDER": str(run.folder)}
        with open(run.folder / "stderr", "w") as output:
            self.run, self.process = run, run.start(*arguments, stderr=output, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def output(self):
        return (self.run.folder / "stderr").read_text()

    def pids_of_attempt(self, number):
        """Once it has trained and saved."""

        def has_saved():
            assert self.process.poll() is None, self.output()
            kinds = [event["kind"] for event in self.run.lines("events.jsonl")]
            return kinds.count("start") == number and kinds[-1] == "checkpoint"

        wait_until(has_saved)
        return [rank["pid"] for rank in self.run.status()["ranks"]]

    def copied_in_attempt(self, number, after=0):
        """The ranks' pids, once they have a whole copy in memory. The second one proves the first."""

        def has_copied():
            assert self.process.poll() is None, self.output()
            starts = self.run.events("start")
            if len(starts) != number:
                return False
            return (
                sum(line["copy_seconds"] > 0 for line in self.run.metrics()[max(starts[-1]["step"], after) :])
                >= 2
            )

        wait_until(has_copied)
        return [rank["pid"] for rank in self.run.status()["ranks"]]

    def processes(self, command):
        """Those of this run whose second word is `command`: "rank" or "keep". Other tests have their own."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                is_own = f"TEST_FOLDER={self.run.folder}\0".encode() in (entry / "environ").read_bytes()
                if is_own and (entry / "cmdline").read_bytes().split(b"\0")[1:2] == [command.encode()]:
                    found.append(int(entry.name))
        return found

    def stop(self):
        keel("stop", self.run.out)
        assert self.process.wait() == 75, self.output()


def assert_as_if_undisturbed(run, **tolerance):
    last = len(run.metrics())
    twin = Run(run.folder / "twin", run.settings["model.from"], run.settings | {"checkpoint.every": 10**7})
    twin.train("--stop-after", last)
    assert run.metrics("step") == list(range(1, last + 1))
    if tolerance:
        assert run.metrics("loss")[:20] == pytest.approx(twin.metrics("loss")[:20], **tolerance)
    else:
        manifests = [(one.checkpoint(last) / "manifest.json").read_text() for one in (run, twin)]
        assert manifests[0] == manifests[1]


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def buffers(keeper):
    found = []
    for file in Path(f"/proc/{keeper}/fd").iterdir():
        # Its connections come and go.
        with contextlib.suppress(FileNotFoundError):
            if int(file.name) > 2 and "memfd" in os.readlink(file):
                found.append(file)
    return found


def origins(run):
    return [event["restored_from"] for event in run.events("start")[1:]]


def blame(run):
    return [(event["cause"], event["rank"], event["action"]) for event in run.events("failure")]
