"""Builds, tests and benchmarks Keel on a GPU host with no network, and writes one report.

It needs the bundle of scripts/make_bundle.py, python3 with PyTorch's wheel, nvcc, CMake and Ninja. Each
part's result is kept, so the same command goes on where it was stopped. The report is $OUT/report.md, or
results/report.md. The exit status is 1 if a part has failed, and else 75 if some are left.
"""

import argparse
import hashlib
import itertools
import json
import math
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gpu_parts import CPUS, ROOT, Failed, OutOfTime, Part, Skipped, Work, all_parts, benchmark_tables

PART_SECONDS = 270
SECRET = re.compile("TOKEN|SECRET|PASSW|KEY|CREDENTIAL|PROXY", re.IGNORECASE)
# It fails at the first that it cannot tell.
ASK_PYTORCH = """
import torch
print("PyTorch", torch.__version__)
print("GPU", torch.cuda.get_device_name())
print("Architecture", "%d%d" % torch.cuda.get_device_capability())
print("NCCL", ".".join(map(str, torch.cuda.nccl.version())))
print("cuDNN", torch.backends.cudnn.version())
"""


def output_of(*command: str) -> str:
    if not shutil.which(command[0]):
        return ""
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def machine_facts() -> dict[str, str]:
    facts = dict(re.findall(r"(?m)^(\w+) (.+)", output_of(sys.executable, "-c", ASK_PYTORCH)))
    facts["Driver"] = output_of("nvidia-smi", "--id=0", "--query-gpu=driver_version", "--format=csv,noheader")
    facts["nvcc"] = output_of("nvcc", "--version").rpartition("\n")[2]
    facts["Linux"] = f"{os.uname().release}, {CPUS} CPUs"
    digest = hashlib.sha256((ROOT / "CMakeLists.txt").read_bytes())
    folders = [ROOT / name for name in ("src", "cmake", "scripts", "bench")]
    for file in sorted(file for folder in folders for file in folder.rglob("*")):
        if file.is_file() and "__pycache__" not in file.parts:
            digest.update(file.read_bytes())
    facts["Keel's sources"] = digest.hexdigest()[:12]
    return {name: value for name, value in facts.items() if value}


def redacted(text: str) -> str:
    """Without what the environment keeps secret, and without the names of the host and of its folders."""
    secrets = [value for name, value in os.environ.items() if SECRET.search(name) and len(value) >= 6]
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    for name, stand_in in (
        (str(ROOT), "[keel]"),
        (str(Path.home()), "[home]"),
        (socket.gethostname(), "[host]"),
    ):
        text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", stand_in, text) if len(name) > 1 else text
    return text


def excerpt(log: str) -> str:
    """Its end, after its first errors."""
    lines = [line[:400] for line in log.splitlines()]
    errors = [line for line in lines[:-60] if re.search("error|failed|invalid", line, re.IGNORECASE)]
    return "\n".join(errors[:20] + lines[-60:])


class Report:
    """The parts' results. They hold for one machine and one state of the sources."""

    def __init__(self, build: Path, file: Path) -> None:
        self.build, self.file, self.folder = build, file, build / "gpu-report"
        self.facts = machine_facts()
        self.parts = all_parts("GPU" in self.facts)
        self.lock = threading.Lock()
        state = self.folder / "state.json"
        stored = json.loads(state.read_text()) if state.exists() else {}
        if stored.get("facts") != self.facts:
            shutil.rmtree(self.folder, ignore_errors=True)
            stored = {}
        self.results: dict[str, dict[str, Any]] = stored.get("results", {})

    def status(self, part: Part) -> str:
        return str(self.results.get(part.name, {}).get("status", "not run"))

    def run(self, part: Part, end_of_call: float) -> None:
        start = time.monotonic()
        builds = [one for one in self.parts if one.stage == "build" and one is not part]
        if start + 1 >= end_of_call or any(self.status(one) != "passed" for one in builds):
            return
        # Ninja goes on where it was stopped, so the build needs no limit of its own.
        end = end_of_call if part.stage == "build" else min(start + PART_SECONDS, end_of_call)
        work = Work(self.build, self.folder, part.name, self.facts, end)
        try:
            status, detail = "passed", part.run(work)
        except OutOfTime:
            if end == end_of_call:
                return
            status, detail = "FAILED", f"it took over {PART_SECONDS} s"
        except (Failed, Skipped) as error:
            status, detail = "FAILED" if isinstance(error, Failed) else "skipped", str(error)
        # Time on a GPU is too scarce to stop for one part's surprise.
        except Exception:
            status, detail = "FAILED", traceback.format_exc(limit=-1)
        log = excerpt(redacted(work.output()))
        result = {"status": status, "detail": detail, "seconds": time.monotonic() - start, "data": work.data}
        with self.lock:
            self.results[part.name] = result | {"log": log if status == "FAILED" or part.shows_log else ""}
            self.write()
            print(f"{status:8}{part.name}, {result['seconds']:.0f} s: {redacted(detail)}", flush=True)

    def text(self) -> str:
        statuses = [self.status(part) for part in self.parts]
        counts = [f"{statuses.count(one)} {one}" for one in ("passed", "FAILED", "skipped", "not run")]
        lines = [
            f"# Keel on {self.facts.get('GPU', 'the CPU, as no GPU was found')}",
            "",
            ", ".join(counts),
            "",
        ]
        lines += [f"- {name}: {value}" for name, value in self.facts.items()]
        lines += [
            "",
            benchmark_tables(self.results),
            "",
            "| Part | Result | Seconds | Detail |",
            "|---|---|--:|---|",
        ]
        for part, status in zip(self.parts, statuses, strict=True):
            result = self.results.get(part.name, {"seconds": 0, "detail": ""})
            detail = " ".join(result["detail"].replace("|", "/").split())
            lines.append(f"| {part.name} | {status} | {result['seconds']:.0f} | {detail} |")
        for name, result in self.results.items():
            lines += ["", f"## {name}", "", "```text", result["log"], "```"] if result["log"] else []
        return redacted("\n".join(lines) + "\n")

    def write(self) -> None:
        state = json.dumps({"facts": self.facts, "results": self.results})
        for file, text in ((self.folder / "state.json", state), (self.file, self.text())):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.with_suffix(".new").write_text(text)
            file.with_suffix(".new").replace(file)


def main() -> int:
    parser = argparse.ArgumentParser("offline-gpu.sh", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="build, test, bench, or a part's name or its start (default: all)"
    )
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--again", action="store_true", help="repeat these parts, but not the build")
    parser.add_argument("--build", type=Path, help="check this finished build, and make none")
    given = parser.parse_args()
    end = time.monotonic() + 60 * given.minutes
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    out = Path(os.environ.get("OUT") or ROOT / "results")
    report = Report((given.build or ROOT / "build-offline").resolve(), out / "report.md")
    if given.build:
        report.parts = [part for part in report.parts if part.stage != "build"]
    # Every part needs the build, which costs nothing once it is done.
    chosen = [part for part in report.parts if part.stage == "build"]
    for name in given.names or [""]:
        named = [part for part in report.parts if name == part.stage or part.name.startswith(name)]
        if not named:
            parser.error(f'no part is named "{name}"; use build, test, bench, or a name from the report')
        chosen += [part for part in named if part not in chosen]
    for part in chosen:
        if report.status(part) == "FAILED" if part.stage == "build" else given.again:
            report.results.pop(part.name, None)
    if "GPU" not in report.facts:
        print("warning: PyTorch finds no GPU here, so only the CPU is checked", file=sys.stderr)

    report.write()
    left = [part for part in chosen if part.name not in report.results]
    for shares_machine, group in itertools.groupby(left, lambda part: part.shares_machine):
        if shares_machine:
            with ThreadPoolExecutor(max(CPUS // 2, 1)) as pool:
                list(pool.map(report.run, group, itertools.repeat(end)))
        else:
            for part in group:
                report.run(part, end)

    statuses = [report.status(part) for part in chosen]
    print(f"{statuses.count('FAILED')} failed, and {statuses.count('not run')} are left. See {report.file}")
    return 1 if "FAILED" in statuses else 75 if "not run" in statuses else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(75)
