"""Times `keel simulate`: on KTH-SP2 beside AccaSim, on a million jobs, and as a backlog grows tenfold."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
KEEL = Path(os.environ.get("KEEL_BUILD", ROOT / "build")) / "keel"
KTH = ROOT.parent / "shared" / "data" / "traces" / "swf" / "KTH-SP2-1996-2.swf"
ALL_RULES = str(ROOT / "examples" / "policies" / "shared-cluster.toml")
LARGE = ["--cluster", "h100", "--devices", "16384"]


class Timing(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def run(command: list[str], with_errors: bool = False) -> Timing:
    """The whole process, from its start to its exit."""
    start = time.perf_counter()
    errors = subprocess.STDOUT if with_errors else subprocess.DEVNULL
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"failed: {' '.join(command)}\n{output[-2000:]}")
    return Timing(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6, output)


def simulate(*arguments: str) -> Timing:
    return run([str(KEEL), "simulate", *arguments, "--threads", "1", "--json"])


def accasim(folder: Path) -> Timing:
    """Gets the jobs that Keel replays. It ends no job at its limit, and wants each to ask for memory."""
    lines = []
    for line in KTH.read_text().splitlines():
        fields = line.split()
        if not line.startswith(";") and int(fields[3]) > 0:
            fields[3], fields[6], fields[9] = str(min(int(fields[3]), int(fields[8]))), "1", "1"
            lines.append(" ".join(fields) + "\n")
    (folder / "kth.swf").write_text("".join(lines))
    peer = Path(__file__).with_name("simulate_peer.py")
    return run([sys.executable, str(peer), str(folder / "kth.swf"), "100", str(folder)], with_errors=True)


def kth() -> None:
    if not KTH.exists():
        print(f"KTH-SP2: left out, since {KTH} is not there")
        return
    runs = [simulate(str(KTH), "--devices", "100", "--policy", "easy") for _ in range(21)]
    seconds = statistics.median(timing.seconds for timing in runs)
    result = json.loads(runs[0].output)
    print(f"KTH-SP2 under EASY, {result['jobs']:,} jobs")
    rate, mean_wait = result["jobs"] / seconds, result["mean_wait_seconds"]
    print(f"  keel     {seconds:7.3f} s, {rate:,.0f} jobs a second, mean wait {mean_wait:.0f} s")
    with tempfile.TemporaryDirectory() as folder:
        peer = accasim(Path(folder))
    wait = re.findall(r"Avg. waiting times: (\d+)", peer.output)[0]
    print(
        f"  AccaSim  {peer.seconds:7.3f} s, {peer.seconds / seconds:,.0f} times as long, mean wait {wait} s"
    )


def growth(name: str, jobs: int, *arguments: str) -> None:
    tenth = [str(jobs // 10), *arguments]
    # The short run is timed on both sides of the long one, since a shared machine's speed drifts.
    before, large, after = (simulate("--generate", *run) for run in (tenth, [str(jobs), *arguments], tenth))
    print(
        f"{name}: {jobs:,} jobs in {large.seconds:.1f} s and {large.peak_mb:.0f} MB, "
        f"{2 * large.seconds / (before.seconds + after.seconds):.1f} times as long as a tenth of them",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    jobs = parser.parse_args().jobs
    kth()
    growth("16,384 GPUs, all rules, 80% load", jobs, *LARGE, "--policy", ALL_RULES)
    growth("16,384 GPUs, all rules, 160% load", jobs, *LARGE, "--policy", ALL_RULES, "--load", "2")
    small_jobs = ["--pretraining", "0", "--load", "2"]
    growth("16,384 GPUs, EASY, only small jobs, 160% load", jobs, *LARGE, *small_jobs)
    growth("a pool of 128, EASY, 400% load", jobs, "--devices", "128", "--load", "5")
    for kind in ("reserve", "slurm", "conservative"):
        rules = ["--policy", ALL_RULES, "--set", f"backfill.kind={kind}", "--set", "backfill.reserve=1h"]
        growth(f"16,384 GPUs, all rules, {kind} backfill, 80% load", jobs // 5, *LARGE, *rules)
        # A small cluster has a backlog within the first tenth, so both runs do the same kind of work.
        overloaded = ["--cluster", "h100", "--devices", "512", "--load", "2"]
        growth(f"512 GPUs, all rules, {kind} backfill, 160% load", jobs // 10, *overloaded, *rules)


if __name__ == "__main__":
    main()
