"""What the checks of matrix multiplications add to a step of the drills' small Llama."""

import argparse
import statistics
import tempfile
from pathlib import Path

from recovery import SMALL_LLAMA
from workload import processor_name, run_keel, write_workload

MODES = ["off", "sample", "all"]


def step_seconds(folder: Path, precision: str, mode: str) -> float:
    settings = {"train.steps": 6, "train.global_batch": 4, "train.threads": 1, "checkpoint.every": 6}
    steps = run_keel(folder, settings | {"train.precision": precision, "recovery.verify": mode}).steps
    return statistics.fmean(step["step_seconds"] for step in steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    count = parser.parse_args().rounds
    print(f"{processor_name()}\n\n| Precision | A step | With sample | With all |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        write_workload(Path(name), SMALL_LLAMA)
        for precision in ("fp32", "bf16"):
            rounds = [
                {mode: step_seconds(Path(name), precision, mode) for mode in MODES} for _ in range(count)
            ]
            added = [statistics.median(turn[mode] / turn["off"] - 1 for turn in rounds) for mode in MODES[1:]]
            seconds = statistics.median(turn["off"] for turn in rounds)
            print(f"| {precision} | {seconds:.2f} s | {added[0]:+.1%} | {added[1]:+.1%} |", flush=True)


if __name__ == "__main__":
    main()
