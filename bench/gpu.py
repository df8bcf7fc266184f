"""Keel beside eager and compiled PyTorch on one GPU, on the shapes of Qwen2.5 0.5B and 1.5B, in bf16."""

import argparse
import json
import os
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
SHAPES = {"0.5B": (qwen(896, 4864, 24, 14), 16), "1.5B": (qwen(1536, 8960, 28, 12), 8)}
REHEARSAL = {"tiny": (qwen(64, 128, 2, 4, 512), 1)}
CONTENDERS = {
    "keel": "Keel",
    "compiled": "PyTorch, compiled",
    "flash": "Keel without cuDNN",
    "eager": "PyTorch, eager",
}
SEQ_LEN = 1024
STEPS = 8


def measure(shape: str, contender: str, batch: int) -> dict[str, Any]:
    config, micro_batch = (SHAPES | REHEARSAL)[shape]
    device, batch = ("cpu", 2) if shape in REHEARSAL else ("cuda", batch)
    row: dict[str, Any] = {"batch": batch, "micro_batch": micro_batch}
    with tempfile.TemporaryDirectory() as name:
        write_workload(Path(name), config)
        if contender in ("compiled", "eager"):
            peer = [Path(__file__).with_name("gpu_peer.py"), name, contender, device, SEQ_LEN, micro_batch]
            command = [sys.executable, *map(str, [*peer, batch // micro_batch, STEPS])]
            return row | dict(json.loads(subprocess.check_output(command)))
        if contender == "flash":
            os.environ["TORCH_CUDNN_SDPA_DEPRIORITIZED"] = "1"
        settings = {
            "data.seq_len": SEQ_LEN,
            "train.device": device,
            "train.precision": "bf16",
            "train.steps": 1000,
            "train.global_batch": batch,
            "train.micro_batch": micro_batch,
            "checkpoint.every": 1000,
            "recovery.retries": 0,
        }
        keel = run_keel(Path(name), settings, kill_after=STEPS)
    median = sorted(keel.steps, key=lambda step: step["step_seconds"])[len(keel.steps) // 2]
    row |= {"step_seconds": median["step_seconds"], "mfu": median["mfu"]}
    return row | {"peak_gib": keel.peak_tensor_gib, "device": keel.device}


def table(shape: str, rows: dict[str, dict[str, Any]]) -> str:
    """Of the contenders that were measured."""
    some, own = next(iter(rows.values())), rows.get("keel", {})
    lines = [
        f"Shape {shape}: {some['batch']} x {SEQ_LEN} tokens a step, in micro-batches of {some['micro_batch']}"
    ]
    lines += [
        "",
        "| | Tokens/s | MFU | Peak GiB of tensors | Keel's speed over it |",
        "|---|--:|--:|--:|--:|",
    ]
    for contender, label in CONTENDERS.items():
        if not (row := rows.get(contender)):
            lines.append(f"| {label} | not measured | | | |")
            continue
        ratio = row["step_seconds"] / own.get("step_seconds", 1)
        mfu = f"{own['mfu'] / ratio:.1%}" if own.get("mfu") else "-"
        label += f" ({row['device']})" if "device" in row else ""
        rate = row["batch"] * SEQ_LEN / row["step_seconds"]
        lines.append(
            f"| {label} | {rate:,.0f} | {mfu} | {row['peak_gib']:.1f} | {f'{ratio:.2f}x' if own else '-'} |"
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=64, help="sequences a step, a multiple of 16")
    parser.add_argument("--rehearse", action="store_true", help="try the script on the CPU, on a tiny shape")
    parser.add_argument(
        "--one", nargs=2, metavar=("SHAPE", "CONTENDER"), help="print one measurement as JSON"
    )
    given = parser.parse_args()
    if given.one:
        print(json.dumps(measure(given.one[0], given.one[1], given.batch)))
        return
    failures = 0
    for shape in REHEARSAL if given.rehearse else SHAPES:
        rows = {}
        for contender in CONTENDERS:
            command = [sys.executable, __file__, "--batch", str(given.batch), "--one", shape, contender]
            try:
                rows[contender] = json.loads(subprocess.check_output(command))
            except subprocess.CalledProcessError:
                failures += 1
        if rows:
            print(table(shape, rows), end="\n\n", flush=True)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
