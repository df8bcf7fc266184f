"""Keel beside eager and compiled PyTorch on a model's shape, taking turns on the same cores."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from workload import BUILD, SEQ_LEN, SHAPES, SMOLLM2_135M, peak_gib, processor_name, run_keel, write_workload

BATCH = 4
TOKENS = BATCH * SEQ_LEN


class Peer:
    """Stays loaded between its turns, so that it compiles once."""

    def __init__(
        self, folder: Path, mode: str, precision: str, threads: int, lora_rank: int, lr: float = 1e-4
    ) -> None:
        script = Path(__file__).with_name("train_peer.py")
        command = [
            sys.executable,
            *map(str, (script, folder, mode, precision, BATCH, threads, lora_rank, lr)),
        ]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.step_seconds()

    def step_seconds(self) -> float:
        assert self.process.stdin and self.process.stdout
        print(file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        if not line:
            raise SystemExit("PyTorch ended early; its message is above")
        return float(line)


def step_gflop() -> float:
    """The products that a step cannot do without: the weights', and the causal half of attention."""
    hidden, layers = SMOLLM2_135M["hidden_size"], SMOLLM2_135M["num_hidden_layers"]
    key_size = hidden * SMOLLM2_135M["num_key_value_heads"] // SMOLLM2_135M["num_attention_heads"]
    block = 2 * hidden + 2 * key_size + 3 * SMOLLM2_135M["intermediate_size"] + SEQ_LEN
    return float(6e-9 * TOKENS * hidden * (layers * block + SMOLLM2_135M["vocab_size"]))


def product_limits(folder: Path, threads: int) -> dict[str, float]:
    """The seconds of a step at the rate of its bare fp32 products."""
    command = [BUILD / "bench_products", folder, TOKENS, threads]
    rates = json.loads(subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout)
    return {
        "Limit of LibTorch's products": step_gflop() / rates["library"],
        "Limit of Keel's products": step_gflop() / rates["fused"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="smollm2")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--peers", nargs="*", choices=["eager", "compiled"], default=["eager", "compiled"])
    parser.add_argument("--lora", type=int, default=0, metavar="RANK", help="train an adapter, beside PEFT")
    given = parser.parse_args()

    seconds: dict[str, list[float]] = {"Keel": []}
    memory = {"Keel": 0.0}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_workload(folder, SHAPES[given.shape])
        peers = {
            f"{'PEFT' if given.lora else 'PyTorch'}, {mode}": Peer(
                folder, mode, given.precision, given.threads, given.lora
            )
            for mode in given.peers
        }
        train = {"steps": 3, "global_batch": BATCH, "threads": given.threads, "precision": given.precision}
        settings = {f"train.{key}": value for key, value in train.items()}
        if given.lora:
            settings["lora.rank"] = given.lora
        for number in range(given.rounds):
            run = run_keel(folder, settings)
            memory["Keel"] = max(memory["Keel"], run.peak_gib)
            turn = {"Keel": statistics.mean(step["step_seconds"] for step in run.steps)}
            for label, peer in peers.items():
                turn[label] = (
                    min(peer.step_seconds(), peer.step_seconds()) if number == 0 else peer.step_seconds()
                )
                memory[label] = peak_gib(peer.process.pid)
            if given.precision == "fp32" and not given.lora and given.shape == "smollm2":
                turn |= product_limits(folder, given.threads)
            print(
                f"round {number + 1}:",
                {label: round(value, 2) for label, value in turn.items()},
                file=sys.stderr,
            )
            for label, value in turn.items():
                seconds.setdefault(label, []).append(value)
        for peer in peers.values():
            peer.process.communicate()

    print(f"{processor_name()}; {run.device}; {BATCH} x {SEQ_LEN} tokens a step; {given.rounds} rounds\n")
    print("| | Tokens/s | Keel's speed over this | Peak memory |\n|---|--:|--:|--:|")
    for label, values in seconds.items():
        ratio = statistics.median(theirs / ours for theirs, ours in zip(values, seconds["Keel"], strict=True))
        peak = f"{memory[label]:.2f} GiB" if label in memory else ""
        print(f"| {label} | {TOKENS / statistics.median(values):.0f} | {ratio:.2f} | {peak} |")


if __name__ == "__main__":
    main()
