"""A scheduler's commands as shell scripts, and the job that they were handed."""

import os
import shutil
import subprocess

# Each command notes its call. `script` goes on from here, and keeps a submitted job in "$here/script".
START = """#!/bin/sh
here=$(dirname "$0") name=$(basename "$0")
echo "$name $*" >> "$here/calls"
"""


class StandInCommands:
    def __init__(self, folder, monkeypatch, names, script, job_variables):
        self.folder = folder
        self.job_variables = job_variables
        folder.mkdir()
        for name in names:
            (folder / name).write_text(START + script)
            (folder / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def say(self, name, text):
        (self.folder / name).write_text(text + "\n")

    def calls(self, name):
        return [line for line in (self.folder / "calls").read_text().splitlines() if line.startswith(name)]

    def start_job(self, *command, **variables):
        spooled = shutil.copy(self.folder / "script", self.folder / "spooled")
        environment = os.environ | self.job_variables | variables
        return subprocess.Popen(
            command or ["bash", spooled], env=environment, stderr=subprocess.PIPE, text=True
        )

    def run_job(self, *command, status=0, **variables):
        return self.finish(self.start_job(*command, **variables), status)

    @staticmethod
    def finish(job, status):
        errors = job.communicate()[1]
        assert job.returncode == status, errors
        return errors
