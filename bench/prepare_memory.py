"""Measures the time and peak memory of `keel prepare` on the shapes of corpus that strain its bookkeeping.

A child's peak memory starts from its parent's, so this script streams its inputs and imports nothing large.
"""

import argparse
import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
KEEL = Path(os.environ.get("KEEL_BUILD", ROOT / "build")) / "keel"
DATA = ROOT.parent / "shared" / "data"
MOST_MEMORY_MB = 500
RECIPE = """
out = "run"
model = {{from = {model}, init = "random"}}
train = {{epochs = 1, global_batch = 8}}
data = {{seq_len = 512, validation = 0.05, deduplicate = true, source = [{{name = "a", files = ["corpus"]}}]}}
"""


def sample_text() -> str:
    with (DATA / "corpus" / "rm.jsonl").open(encoding="utf-8") as file:
        return " ".join(json.loads(line)["text"] for line in file)[:100_000]


def write_short_documents(folder: Path, size: int) -> None:
    """One in ten is a copy."""
    text = sample_text()
    records = (
        json.dumps({"text": f"@ {i} {text[i * 9 : i * 9 + 30]}"}, ensure_ascii=False) for i in range(10_000)
    )
    block = "".join(record + "\n" for record in records).encode()
    with (folder / "a.jsonl").open("wb") as file:
        for i in range(size // len(block)):
            file.write(block.replace(b"@", b"%d" % (i * 9 // 10)))


def write_small_files(folder: Path, size: int) -> None:
    text = sample_text()[:40_000].encode()
    for i in range(size // len(text)):
        (folder / f"{i}.txt").write_bytes(b"%d " % i + text)


def write_huge_documents(folder: Path, size: int) -> None:
    """Half of them are compressed, so that a file's size says little of theirs."""
    piece = json.dumps(sample_text(), ensure_ascii=False)[1:-1].encode()
    for name, encode in (("a.jsonl", bytes), ("b.jsonl.gz", gzip.compress)):
        stored = encode(piece)
        with (folder / name).open("wb") as file:
            for i in range(max(size // 100_000_000, 1)):
                file.write(encode(f'{{"text": "{name} {i} '.encode()))
                file.writelines(stored for _ in range(50_000_000 // len(piece)))
                file.write(encode(b'"}\n'))


SHAPES: dict[str, Callable[[Path, int], None]] = {
    "short-documents": write_short_documents,
    "small-files": write_small_files,
    "huge-documents": write_huge_documents,
}


def measure(folder: Path, *arguments: object) -> tuple[float, float]:
    """The seconds and peak megabytes of one run with an empty cache."""
    command = [str(KEEL), "prepare", *map(str, arguments)]
    environment = os.environ | {"KEEL_CACHE": str(folder / "made" / "cache")}
    started = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        if status != 0:
            log.seek(0)
            sys.exit(log.read().decode())
    shutil.rmtree(folder / "made")
    return seconds, usage.ru_maxrss * 1024 / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run bench prepare_memory", description=__doc__)
    parser.add_argument("--model", type=Path, default=DATA / "models" / "qwen3")
    parser.add_argument("--megabytes", type=int, default=2000, help="of each corpus; needs 10 times the disk")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--shape", choices=SHAPES, action="append")
    arguments = parser.parse_args()
    model = arguments.model.resolve()
    to_folder = [model, "corpus", "--out", "made/shards"]
    print("| Corpus | `--out` | `--out --deduplicate` | A recipe that deduplicates and holds out 5% |")
    print("|---|---|---|---|")
    highest = 0.0
    for shape in arguments.shape or SHAPES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "corpus").mkdir()
            SHAPES[shape](folder / "corpus", arguments.megabytes * 1_000_000)
            (folder / "recipe.toml").write_text(RECIPE.format(model=json.dumps(str(model))))
            commands = (to_folder, [*to_folder, "--deduplicate"], ["recipe.toml"])
            runs = [measure(folder, *command, "--threads", arguments.threads) for command in commands]
        print("|", shape, "|", " | ".join(f"{s:.0f} s, {mb:.0f} MB" for s, mb in runs), "|", flush=True)
        highest = max(highest, *(mb for _, mb in runs))
    if highest > MOST_MEMORY_MB:
        print(f"a run took more than {MOST_MEMORY_MB} MB", file=sys.stderr)
    return int(highest > MOST_MEMORY_MB)


if __name__ == "__main__":
    sys.exit(main())
