"""Keel beside eager and compiled PyTorch on one GPU, on the shapes of Qwen2.5 0.5B and 1.5B, in bf16."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from workload import run_keel, write_workload


def qwen(hidden: int, inner: int, layers: int, heads: int, vocabulary: int = 151936) -> dict[str, Any]:
    return {
        "model_type": "qwen2",
        "vocab_size": vocabulary,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": 2,
        "rope_theta": 1e6,
        "tie_word_embeddings": True,
        "eos_token_id": 1,
    }


# With the sequences of a micro-batch, which eager PyTorch must also have room for in 80 GB.
SHAPES = {"Qwen2.5 0.5B": (qwen(896, 4864, 24, 14), 16), "Qwen2.5 1.5B": (qwen(1536, 8960, 28, 12), 8)}
REHEARSAL = {"A tiny shape": (qwen(64, 128, 2, 4, 512), 1)}
SEQ_LEN = 1024
STEPS = 8


def compare(folder: Path, device: str, micro_batch: int, batch: int, modes: list[str]) -> None:
    settings = {
        "data.seq_len": SEQ_LEN,
        "train.device": device,
        "train.precision": "bf16",
        "train.steps": 1000,
        "train.global_batch": batch,
        "train.micro_batch": micro_batch,
        "checkpoint.every": 1000,
    }
    keel = run_keel(folder, settings, kill_after=STEPS)
    own = sorted(keel.steps, key=lambda step: step["step_seconds"])[len(keel.steps) // 2]
    rows = {"Keel": {"step_seconds": own["step_seconds"], "peak_gib": keel.peak_tensor_gib}}
    for mode in modes:
        peer = [Path(__file__).with_name("gpu_peer.py"), folder, mode, device, SEQ_LEN, micro_batch]
        command = [sys.executable, *map(str, [*peer, batch // micro_batch, STEPS])]
        rows[f"PyTorch, {mode}"] = json.loads(subprocess.check_output(command))

    print(f"{keel.device}; {batch} x {SEQ_LEN} tokens a step, in micro-batches of {micro_batch}\n")
    print("| | Tokens/s | MFU | Peak GiB of tensors | Keel's speed over it |\n|---|--:|--:|--:|--:|")
    for label, row in rows.items():
        ratio = row["step_seconds"] / own["step_seconds"]
        mfu = "-" if own["mfu"] is None else f"{own['mfu'] / ratio:.1%}"
        rate = batch * SEQ_LEN / row["step_seconds"]
        print(f"| {label} | {rate:,.0f} | {mfu} | {row['peak_gib']:.1f} | {ratio:.2f}x |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=64, help="sequences a step, a multiple of 16")
    parser.add_argument("--rehearse", action="store_true", help="try the script on the CPU, on a tiny shape")
    given = parser.parse_args()
    for label, (config, micro_batch) in (REHEARSAL if given.rehearse else SHAPES).items():
        print(f"\n{label}: ", end="", flush=True)
        with tempfile.TemporaryDirectory() as name:
            write_workload(Path(name), config)
            if given.rehearse:
                compare(Path(name), "cpu", micro_batch, 2, ["eager"])
            else:
                compare(Path(name), "cuda", micro_batch, given.batch, ["eager", "compiled"])


if __name__ == "__main__":
    main()
