"""transformers with PyTorch's fused AdamW: takes a step for each line of input, and prints its seconds."""

import sys
import time

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from workload import SEQ_LEN


def main() -> None:
    folder, mode, precision, batch, threads = sys.argv[1:]
    torch.set_num_threads(int(threads))
    config = AutoConfig.from_pretrained(folder, use_cache=False)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="sdpa").train()
    forward = torch.compile(model) if mode == "compiled" else model
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, (0.9, 0.95), weight_decay=0.1, fused=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        ids = torch.randint(config.vocab_size, (int(batch), SEQ_LEN))
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = forward(input_ids=ids, labels=ids).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
