"""Saving and loading Llama 3 405B on simulated ranks, and exporting a real, smaller model."""

import argparse
import json
import math
import resource
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from workload import BUILD, GEMMA3_270M, ROOT, processor_name, run_keel, write_workload

SOFT_LIMIT = 1024  # on open files, as most systems start a process


def play(action: str, folder: Path, numbers: list[int], runs: int = 1, hard: int = 0) -> dict[str, float]:
    """The median of each figure."""
    limits = (SOFT_LIMIT, hard or resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    command = [str(word) for word in (BUILD / "bench_checkpoint", action, folder, *numbers)]
    outputs = [
        subprocess.check_output(
            command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        )
        for _ in range(runs)
    ]
    reports = [json.loads(output) for output in outputs]
    return {key: statistics.median(report[key] for report in reports) for key in reports[0]}


def cost(report: dict[str, float]) -> str:
    text = f"{report['seconds']:.2f} s, {report['memory_bytes'] / 1e6:.0f} MB of memory"
    if "opens" not in report:
        return text
    return (
        f"{text}, {report['read_bytes'] / 1e6:.0f} MB read for {report['wanted_bytes'] / 1e6:.0f} MB, "
        f"{report['opens']:.0f} opens, at most {report['most_open']:.0f} at once"
    )


def simulate(folder: Path, layout: list[int], other: list[int], runs: int) -> None:
    shutil.copy(ROOT / "src" / "plan" / "models" / "llama3-405b.json", folder / "config.json")
    ranks, other_ranks = math.prod(layout), math.prod(other)
    rank = min(ranks, other_ranks) // 3
    # The files that this rank verifies need their true checksums.
    written = play("write", folder, [*layout, *range(rank, ranks, other_ranks)])
    print(
        f"{ranks} ranks: {written['pieces']:.0f} pieces, {written['message_bytes'] / 1e6:.0f} MB of messages"
    )
    print(f"Writing the manifest: {cost(play('commit', folder, layout, runs))}")
    for file in sorted([*folder.glob("manifest.*"), *folder.glob("checksums.*")]):
        print(f"{file.name}: {file.stat().st_size / 1e6:.2f} MB")
    for one in (layout, other):
        report = play("load", folder, [*one, rank], runs)
        print(
            f"A rank of {one} loads: {cost(report)}; {report['manifest_seconds']:.3f} s to read the manifest"
        )
    print(f"An export's reads: {cost(play('export', folder, layout, runs))}")
    print(
        f"With a hard limit of {SOFT_LIMIT} files: {cost(play('export', folder, layout, runs, SOFT_LIMIT))}"
    )


def export(folder: Path, threads: list[int], runs: int) -> None:
    write_workload(folder, GEMMA3_270M)
    run_keel(folder, {"train.steps": 1, "train.global_batch": 1, "data.seq_len": 16})
    out = folder / "exported"
    seconds: dict[int, list[float]] = {count: [] for count in threads}
    command = [str(word) for word in (BUILD / "keel", "export", folder / "run@1", "--out", out, "--json")]
    for count in threads * runs:
        start = time.perf_counter()
        output = subprocess.check_output([*command, "--dtype", "bf16", "--threads", str(count)])
        seconds[count].append(time.perf_counter() - start)
        shutil.rmtree(out)
    megabytes = json.loads(output)["bytes"] / 1e6
    for count, times in seconds.items():
        median = statistics.median(times)
        print(
            f"Exporting {megabytes:.0f} MB, --threads {count}: {median:.2f} s, {megabytes / median:.0f} MB/s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    degrees = ("TENSOR", "PIPELINE", "DATA")
    parser.add_argument("--layout", type=int, nargs=3, metavar=degrees, default=[8, 16, 128])
    parser.add_argument("--other", type=int, nargs=3, metavar=degrees, default=[4, 32, 64])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--runs", type=int, default=5)
    given = parser.parse_args()
    print(f"{processor_name()}; medians of {given.runs}")
    with tempfile.TemporaryDirectory() as folder:
        simulate(Path(folder), given.layout, given.other, given.runs)
    with tempfile.TemporaryDirectory() as folder:
        export(Path(folder), given.threads, given.runs)


if __name__ == "__main__":
    main()
