"""Times `keel prepare` beside tokenizers, gigatoken and tiktoken, and checks that their ids agree.

Keel is timed as a whole process: it starts, loads the tokenizer, parses the JSON, encodes with a cold cache,
and writes and syncs the shards. A peer is timed for its encoding call alone, and with loading and reading.
"""

import argparse
import json
import os
import random
import shutil
import string
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from numpy.typing import ArrayLike

import prepare_peer

ROOT = Path(__file__).resolve().parents[1]
KEEL = Path(os.environ.get("KEEL_BUILD", ROOT / "build")) / "keel"
DATA = ROOT.parent / "shared" / "data"
MODELS = ["gpt2", "smollm2", "qwen3", "phi3-mini", "mistral-v0.1"]
LEAST_SPEEDUP = 15
MOST_MEMORY_MB = 500
# Seconds a byte may grow by this much from the smallest input to the largest and still count as linear.
MOST_SLOWDOWN = 1.5
# A child's peak memory starts from its parent's, so the parent must be small.
LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass
class Run:
    seconds: float
    total_seconds: float
    digest: str = ""
    peak_mb: float = 0


def output_of(*command: object) -> list[str]:
    result = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stdout.splitlines()


def read_shard(prefix: str) -> ArrayLike:
    type_code = Path(f"{prefix}.idx").read_bytes()[17]
    return np.fromfile(f"{prefix}.bin", dtype={4: np.int32, 8: np.uint16}[type_code])


@dataclass
class Bench:
    threads: int
    scratch: Path

    def run_keel(self, model: Path, files: list[Path], with_digest: bool = True) -> Run:
        out = self.scratch / "shards"
        # Some folders name no EOS. Any special token will do, since the digest leaves those out.
        eos = prepare_peer.special_ids(model)[0]
        options = ["--out", out, "--eos", eos, "--threads", self.threads, "--json"]
        summary, usage = output_of("-S", "-c", LAUNCHER, KEEL, "prepare", model, *files, *options)
        digest = (
            prepare_peer.digest(map(read_shard, json.loads(summary)["shards"]), model) if with_digest else ""
        )
        shutil.rmtree(out)
        seconds, peak_mb = map(float, usage.split())
        return Run(seconds, seconds, digest, peak_mb)

    def run(self, program: str, model: Path, files: list[Path]) -> Run | None:
        """None if the program cannot load this tokenizer."""
        if program == "keel":
            return self.run_keel(model, files)
        result = json.loads(output_of(prepare_peer.__file__, program, model, self.threads, *files)[-1])
        if "refusal" in result:
            print(f"{program} cannot load {model.name}: {result['refusal']}", file=sys.stderr)
            return None
        return Run(result["encode"], result["total"], result["digest"])


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")


def compare(bench: Bench, models: list[Path], files: list[Path], rounds: int) -> Iterator[str]:
    """Prints the table of speeds, and gives what falls short."""
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    print(f"{megabytes:.1f} MB on {bench.threads} threads, the median of {rounds} interleaved rounds.")
    print("A peer's cell: MB/s of its encoding call (Keel's speed-up over that, and with its loading too).")
    print_header("Vocabulary", "Keel, MB/s", *prepare_peer.LOADERS)
    for model in models:
        runs: dict[str, list[Run]] = {program: [] for program in ["keel", *prepare_peer.LOADERS]}
        for _ in range(rounds):
            for program in list(runs):
                if run := bench.run(program, model, files):
                    runs[program].append(run)
                else:
                    del runs[program]
        seconds = {program: median(run.seconds for run in results) for program, results in runs.items()}
        agrees = {
            program: {run.digest for run in runs[program]} == {runs["tokenizers"][0].digest}
            for program in runs
        }
        cells = dict.fromkeys(prepare_peer.LOADERS, "cannot")
        for peer in cells.keys() & runs.keys():
            speedup = seconds[peer] / seconds["keel"]
            overall = median(run.total_seconds for run in runs[peer]) / seconds["keel"]
            cells[peer] = f"{megabytes / seconds[peer]:.1f} ({speedup:.1f}x, {overall:.1f}x)"
            cells[peer] += "" if agrees[peer] else ", other ids"
        print_row(model.name, f"{megabytes / seconds['keel']:.0f}", *cells.values())
        if not agrees["keel"]:
            yield f"{model.name}: Keel's ids differ from those of tokenizers"
        if seconds["tokenizers"] < LEAST_SPEEDUP * seconds["keel"]:
            yield f"{model.name}: Keel is less than {LEAST_SPEEDUP} times as fast as tokenizers"


def generated_texts(files: list[Path]) -> Iterator[str]:
    """The corpus for ever, with its letters exchanged on each pass, so that new words keep coming."""
    texts = prepare_peer.read_texts(files)
    rng = random.Random(1)
    while True:
        exchange = bytes.maketrans(b"bcdfgkmpvw", bytes(rng.sample(b"bcdfgkmpvw", 10)))
        yield from (text.encode().translate(exchange).decode() for text in texts)


def write_documents(path: Path, texts: Iterable[str], most_bytes: float = float("inf")) -> Path:
    with path.open("wb") as file:
        for text in texts:
            file.write(json.dumps({"text": text}, ensure_ascii=False).encode() + b"\n")
            if file.tell() >= most_bytes:
                break
    return path


def large_inputs(files: list[Path], path: Path) -> Iterator[tuple[str, str]]:
    """Writes each input to `path` in turn, and gives its size and its kind. A kind grows from row to row."""
    for megabytes in (200, 2000):
        write_documents(path, generated_texts(files), megabytes * 1e6)
        yield f"{megabytes} MB", "of documents"
    text = "\n".join(prepare_peer.read_texts(files))
    write_documents(path, [(text * (1 + 50_000_000 // len(text)))[:50_000_000]])
    yield "50 MB", "in one document"
    letters = (string.ascii_lowercase * 10)[:256].encode()
    for megabytes in (1, 50):
        write_documents(path, [random.Random(1).randbytes(megabytes * 1_000_000).translate(letters).decode()])
        yield f"{megabytes} MB", "of random letters with no space"


def scale(bench: Bench, models: list[Path], files: list[Path]) -> Iterator[str]:
    """Prints the table of time and memory on large inputs, and gives what falls short."""
    print_header("Input", *(model.name for model in models))
    path = bench.scratch / "large.jsonl"
    first_rates: dict[tuple[str, Path], float] = {}
    for size, kind in large_inputs(files, path):
        cells = []
        for model in models:
            run = bench.run_keel(model, [path], with_digest=False)
            cells.append(f"{run.seconds:.2f} s, {run.peak_mb:.0f} MB")
            rate = run.seconds / path.stat().st_size
            if rate > MOST_SLOWDOWN * first_rates.setdefault((kind, model), rate):
                yield f"{model.name}: time grows faster than size at {size} {kind}"
            if run.peak_mb > MOST_MEMORY_MB:
                yield f"{model.name}: {size} {kind} takes more than {MOST_MEMORY_MB} MB of memory"
        print_row(f"{size} {kind}", *cells)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run bench prepare", description=__doc__)
    parser.add_argument(
        "--model", type=Path, action="append", help="a folder with a tokenizer.json; may be repeated"
    )
    parser.add_argument("--corpus", type=Path, default=DATA / "corpus", help="a folder of .jsonl files")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--large", action="store_true", help="time and memory on generated inputs instead; needs 6 GB of disk"
    )
    arguments = parser.parse_args()
    models = arguments.model or [DATA / "models" / name for name in MODELS]
    files = sorted(arguments.corpus.glob("*.jsonl"))
    if not files or not all((model / "tokenizer.json").is_file() for model in models):
        parser.error(
            "name a folder of .jsonl files with --corpus, and one with a tokenizer.json with --model"
        )
    if min(arguments.rounds, arguments.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    with tempfile.TemporaryDirectory(prefix="keel-bench-") as scratch:
        os.environ["KEEL_CACHE"] = scratch
        bench = Bench(arguments.threads, Path(scratch))
        shortfalls = list(
            scale(bench, models, files)
            if arguments.large
            else compare(bench, models, files, arguments.rounds)
        )
    for shortfall in shortfalls:
        print(shortfall, file=sys.stderr)
    return 1 if shortfalls else 0


if __name__ == "__main__":
    sys.exit(main())
