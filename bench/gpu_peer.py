"""Qwen 2 in plain PyTorch, as torchtitan would write it. Prints a step's seconds and the peak memory as JSON.

Weights and AdamW's state are fp32 and activations bf16, as in Keel; autocast rounds the weights anew for each
micro-batch.
"""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def rotate(x: Tensor, cosine: Tensor, sine: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cosine - second * sine, second * cosine + first * sine], -1).to(x.dtype)


class Norm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.normalized_shape, self.weight.to(x.dtype), self.eps)


class Block(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        hidden, inner = config["hidden_size"], config["intermediate_size"]
        self.heads = [config["num_attention_heads"], *2 * [config["num_key_value_heads"]]]
        self.head_dim = hidden // self.heads[0]
        self.attention_norm, self.mlp_norm = Norm(hidden, 1e-6), Norm(hidden, 1e-6)
        self.qkv = nn.Linear(hidden, sum(self.heads) * self.head_dim)
        self.out = nn.Linear(hidden, hidden, bias=False)
        self.gate_up = nn.Linear(hidden, 2 * inner, bias=False)
        self.down = nn.Linear(inner, hidden, bias=False)

    def forward(self, x: Tensor, cosine: Tensor, sine: Tensor) -> Tensor:
        heads = self.qkv(self.attention_norm(x)).unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
        query, key, value = heads.split(self.heads, 1)
        attended = functional.scaled_dot_product_attention(
            rotate(query, cosine, sine), rotate(key, cosine, sine), value, is_causal=True, enable_gqa=True
        )
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        gate, up = self.gate_up(self.mlp_norm(x)).chunk(2, -1)
        x = x + self.down(functional.silu(gate) * up)
        return x


class Head(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.norm = Norm(hidden, 1e-6)

    def forward(self, x: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(
            functional.linear(self.norm(x), weight).flatten(0, 1), labels.flatten()
        )


def main() -> None:
    folder, mode, device = sys.argv[1:4]
    seq_len, micro_batch, micro_batches, steps = map(int, sys.argv[4:])
    config = json.loads((Path(folder) / "config.json").read_text())
    with torch.device(device):
        embedding = nn.Embedding(config["vocab_size"], config["hidden_size"])
        nn.init.normal_(embedding.weight, std=0.02)
        blocks = [Block(config) for _ in range(config["num_hidden_layers"])]
        head = Head(config["hidden_size"])
        angles = torch.arange(seq_len).outer(1e6 ** -torch.arange(0, 1, 2 / blocks[0].head_dim))
    parameters = list(nn.ModuleList([embedding, *blocks, head]).parameters())
    optimizer = torch.optim.AdamW(parameters, 1e-4, (0.9, 0.95), weight_decay=0.1, fused=True)
    # A block at a time, so that one compilation serves them all.
    wrap: Any = torch.compile if mode == "compiled" else lambda module: module
    layers, score, cosine, sine = [wrap(block) for block in blocks], wrap(head), angles.cos(), angles.sin()

    seconds = []
    for _ in range(steps):
        start = time.perf_counter()
        for _ in range(micro_batches):
            ids = torch.randint(config["vocab_size"], (micro_batch, seq_len + 1), device=device)
            with torch.autocast(device, torch.bfloat16):
                x = embedding(ids[:, :-1]).bfloat16()
                for layer in layers:
                    x = layer(x, cosine, sine)
                loss = score(x, embedding.weight, ids[:, 1:]) / micro_batches
            loss.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        seconds.append(time.perf_counter() - start)
    peak = torch.cuda.max_memory_allocated() if device == "cuda" else 0
    print(json.dumps({"step_seconds": statistics.median(seconds[2:]), "peak_gib": peak / 2**30}))


if __name__ == "__main__":
    main()
