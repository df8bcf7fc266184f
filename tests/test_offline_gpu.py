"""scripts/offline-gpu.sh on the CPU, with stand-ins for PyTorch and for the engine's tests."""

import os
import re
import socket
import subprocess

from support.programs import BUILD, ROOT


class Script:
    def __init__(self, folder):
        self.folder = folder
        (folder / "keel").symlink_to(BUILD / "keel")
        (folder / "torch.py").write_text("raise ImportError('this PyTorch is broken')")
        self.engine_test = folder / "src" / "engine" / "engine_test"
        self.engine_test.parent.mkdir(parents=True)
        self.engine_test.touch(0o755)

    def run(self, *arguments, status):
        """Returns the parts that it ran."""
        variables = {
            "OUT": str(self.folder / "out"),
            "PYTHONPATH": str(self.folder),
            "HF_TOKEN": "open-sesame",
        }
        command = [ROOT / "scripts" / "offline-gpu.sh", "--build", self.folder, *arguments]
        result = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, check=False
        )
        assert result.returncode == status, result.stdout + result.stderr
        return re.findall(r"(?m)^\w+ +(\S+), \d+ s:", result.stdout)

    def report(self):
        [file] = (self.folder / "out").iterdir()
        return file.read_text()


def test_it_goes_on_where_it_stopped_and_reports_failures_without_secrets(tmp_path):
    script = Script(tmp_path)
    assert script.run("families/mistral", status=0) == ["families/mistral"]
    parts = ["families/mistral", "kernels/tests", "sanitizer/memcheck"]
    script.engine_test.write_text("#!/bin/sh\nsleep 1000")
    assert script.run(*parts, "--minutes", "0.03", status=75) == []
    assert "| kernels/tests | not run |" in script.report()

    script.engine_test.write_text('#!/bin/sh\necho "wrong on $(uname -n) in $HOME/a with $HF_TOKEN"; exit 3')
    assert script.run(*parts, status=1) == parts[1:]
    report = script.report()
    for part, result in zip(parts, ["passed", "FAILED", "skipped"], strict=True):
        assert f"| {part} | {result} |" in report
    assert "no GPU was found" in report and "wrong on [host] in [home]/a with [secret]" in report
    assert "sesame" not in report and f"on {socket.gethostname()}" not in report

    script.engine_test.write_text("#!/bin/sh")
    assert script.run(*parts, status=1) == []
    assert script.run("kernels/tests", "--again", status=0) == ["kernels/tests"]
    script.run("tset", status=2)


def test_keel_s_speed_is_reported_though_its_peer_fails(tmp_path):
    script = Script(tmp_path)
    script.run("bench/tiny/compiled", "bench/tiny/keel", status=1)
    assert re.search(r"\| Keel \(cpu.*\) \| [\d,]+ \|", script.report())
    assert "| PyTorch, compiled | not measured |" in script.report()
    assert "this PyTorch is broken" in script.report()


def test_the_killed_run_resumes(tmp_path):
    script = Script(tmp_path)
    script.run("resume/two-ranks", status=0)
    assert "it resumed from steps" in script.report()
