"""Times `keel report` on a run of a million steps, beside Python merely parsing the same metrics."""

import argparse
import json
import os
import random
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
KEEL = Path(os.environ.get("KEEL_BUILD", ROOT / "build")) / "keel"


def write_run(folder: Path, steps: int) -> Path:
    run = shutil.copytree(ROOT / "tests" / "fixtures" / "run-v1" / "run", folder / "run")
    first = json.loads((run / "metrics.jsonl").read_text().splitlines()[0])
    line = json.dumps(first | {"step": "%d", "loss": "%.15f"}, separators=(",", ":")) + "\n"
    line = line.replace('"%d"', "%d").replace('"%.15f"', "%.15f")
    rng = random.Random(1)
    with open(run / "metrics.jsonl", "w") as metrics:
        metrics.writelines(line % (step, 2 + 9 / step**0.3 + rng.random()) for step in range(1, steps + 1))
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        run = write_run(Path(folder), parser.parse_args().steps)
        process = subprocess.Popen([KEEL, "report", run], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            raise SystemExit("keel report failed")
        start = time.process_time()
        with open(run / "metrics.jsonl") as metrics:
            for line in metrics:
                json.loads(line)
        peer_seconds = time.process_time() - start
        seconds = usage.ru_utime + usage.ru_stime
        print(f"metrics.jsonl  {(run / 'metrics.jsonl').stat().st_size / 2**20:.0f} MiB")
        print(f"page           {(run / 'report.html').stat().st_size / 2**10:.0f} KiB")
        print(
            f"keel report    {seconds:.2f} s of processor time, {usage.ru_maxrss / 2**10:.0f} MiB of memory"
        )
        print(f"json.loads     {peer_seconds:.2f} s, {peer_seconds / seconds:.1f} times as long")


if __name__ == "__main__":
    main()
