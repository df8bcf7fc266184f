"""Small random models of every family, and what transformers and PyTorch make of them."""

import itertools
import json
import re
import subprocess

import numpy as np
import torch
import transformers
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

from support.data_rules import NO_LABEL, Model
from support.programs import BUILD, keel_json

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(1)

# Sizes that fill no vector evenly.
COMMON = {"vocab_size": 331, "bos_token_id": 0, "eos_token_id": 1}
LLAMA_SHAPE = COMMON | {
    "hidden_size": 72,
    "intermediate_size": 100,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
GPT2_SHAPE = COMMON | {"n_embd": 60, "n_head": 3, "n_layer": 2, "n_positions": 160}


def scaled(rope_type, **keys):
    return {"rope_parameters": {"rope_type": rope_type, "rope_theta": 500.0, "factor": 4.0} | keys}


ORIGINAL = {"original_max_position_embeddings": 64}
VARIANTS = {
    "llama2": ("llama", {"num_key_value_heads": 6, "pad_token_id": 222}),
    "llama3": (
        "llama",
        {"tie_word_embeddings": True, "head_dim": 20}
        | scaled("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **ORIGINAL),
    ),
    "llama-biases": (
        "llama",
        {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"} | scaled("linear"),
    ),
    "mistral": ("mistral", {"sliding_window": 7, "head_dim": 16}),
    "qwen2": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
        | scaled("yarn", **ORIGINAL),
    ),
    "qwen3": (
        "qwen3",
        {"head_dim": 24, "tie_word_embeddings": True}
        | scaled(
            "yarn", beta_fast=8.0, beta_slow=2.0, mscale=2.0, mscale_all_dim=0.5, truncate=False, **ORIGINAL
        ),
    ),
    "granite": (
        "granite",
        {
            "embedding_multiplier": 3.0,
            "residual_multiplier": 0.4,
            "attention_multiplier": 0.2,
            "logits_scaling": 2.5,
            "tie_word_embeddings": True,
            "pad_token_id": 222,
        },
    ),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2, "pad_token_id": 222}),
    "smollm3-listed": (
        "smollm3",
        {"no_rope_layers": [0, 1], "use_sliding_window": True, "sliding_window": 9, "pad_token_id": None}
        | {"tie_word_embeddings": False, "mlp_bias": True},
    ),
    "olmo2": ("olmo2", {"attention_bias": True}),
    # Five of a head's twelve numbers are rotated, which transformers rounds up to three pairs.
    "neox": ("gpt_neox", {"num_key_value_heads": None, "rotary_pct": 0.45, "rotary_emb_base": 300}),
    "neox-sequential": (
        "gpt_neox",
        {"num_key_value_heads": None, "use_parallel_residual": False, "tie_word_embeddings": True}
        | {"attention_bias": False}
        | scaled("yarn", partial_rotary_factor=0.7, **ORIGINAL),
    ),
    "gpt2": ("gpt2", {}),
    "gpt2-untied": (
        "gpt2",
        {
            "tie_word_embeddings": False,
            "n_inner": 77,
            "activation_function": "relu",
            "scale_attn_by_inverse_layer_idx": True,
        },
    ),
}


def make_model(folder, variant, dtype=torch.float32, shard_size="1GB", **changes):
    """Saves a model whose attention is sharp, and whose norms and biases are not at their neutral values."""
    family, keys = VARIANTS[variant]
    config = AutoConfig.for_model(
        family, **(GPT2_SHAPE if family == "gpt2" else LLAMA_SHAPE) | keys | changes
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            if tensor.dim() == 1:
                tensor.normal_(1 if name.endswith("weight") else 0, 0.2)
            else:
                tensor.normal_(
                    0,
                    0.2 if any(part in name for part in ("q_proj", "k_proj", "c_attn", "query_key")) else 0.1,
                )
    Model(folder)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    return folder


def load_model(folder):
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not report["missing_keys"]
    return model.eval()


def distance(found, expected):
    found, expected = torch.as_tensor(found).double(), torch.as_tensor(expected).double()
    return ((found - expected).norm() / expected.norm()).item()


def assert_tensors_agree(found, expected, tolerance):
    assert found.keys() == expected.keys()
    distances = {name: distance(found[name], expected[name]) for name in expected}
    assert {name: value for name, value in distances.items() if not value < tolerance} == {}


def keel_logits(folder, ids, kernels="fused"):
    output = subprocess.run([BUILD / "logits_probe", folder, kernels, *map(str, ids)], capture_output=True)
    assert output.returncode == 0, output.stderr
    return torch.tensor(np.frombuffer(output.stdout, np.float32)).view(len(ids), -1)


def loss_sum(model, ids, labels):
    logits = model(torch.tensor([ids])).logits[0]
    return torch.nn.functional.cross_entropy(logits, torch.tensor(labels), reduction="sum")


def step_loss(model, rows):
    """Runs every stretch by itself, so nothing can leak between packed documents."""
    total = 0
    for row in rows:
        starts = [i for i in range(row["tokens"]) if row["position_ids"][i] == 0]
        for start, end in itertools.pairwise([*starts, row["tokens"]]):
            total = total + loss_sum(model, row["input_ids"][start:end], row["labels"][start:end])
    return total / sum(label != NO_LABEL for row in rows for label in row["labels"])


def steps_of(run):
    rows = keel_json("batches", run.recipe, "--steps", run.settings["train.steps"])
    return [list(group) for _, group in itertools.groupby(rows, lambda row: row["step"])]


class ReferenceRun:
    """Trains with PyTorch on a run's batches."""

    def __init__(self, run):
        model = load_model(run.settings["model.from"])
        tensors = dict(model.named_parameters())
        self.initial = {name: tensor.detach().clone() for name, tensor in tensors.items()}
        groups = [
            {
                "params": [tensor for tensor in tensors.values() if (tensor.dim() > 1) == decays],
                "weight_decay": decay,
            }
            for decays, decay in ((True, run.settings["optimizer.weight_decay"]), (False, 0))
        ]
        optimizer = torch.optim.AdamW(
            groups, run.settings["optimizer.lr"], (0.9, 0.95), run.settings["optimizer.eps"]
        )
        self.losses, self.norms, self.gradients = [], [], []
        for rows in steps_of(run):
            optimizer.zero_grad()
            loss = step_loss(model, rows)
            loss.backward()
            self.losses.append(loss.item())
            self.gradients.append({name: tensor.grad.clone() for name, tensor in tensors.items()})
            self.norms.append(
                torch.nn.utils.clip_grad_norm_(tensors.values(), run.settings["optimizer.clip"]).item()
            )
            optimizer.step()
        self.changes = {name: tensor.detach() - self.initial[name] for name, tensor in tensors.items()}


def changes_of(run, initial):
    # GPT-NeoX's files have an older name for the head than its module in transformers 5.
    final = {name.replace("embed_out", "lm_head"): tensor for name, tensor in run.final_tensors().items()}
    return {name: torch.tensor(tensor) - initial[name] for name, tensor in final.items()}


def checkpoint_state(folder, state):
    """Each part of a state, put together from its pieces as the manual describes."""
    parts = {}
    for file in json.loads((folder / "manifest.json").read_text())["files"]:
        if file["state"] == state:
            tensors = load_file(folder / file["name"])
            for piece in file["pieces"]:
                parts.setdefault(piece["part"], []).append((piece["box"], tensors[piece["part"]]))
    whole = {}
    for name, pieces in parts.items():
        whole[name] = torch.full([max(box[i] + box[i + 1] for box, _ in pieces) for i in (0, 2)], torch.nan)
        for (row, rows, column, columns), tensor in pieces:
            whole[name][row : row + rows, column : column + columns] = tensor
    return whole


PART_NAMES = {
    "embed_tokens": ["embedding"],
    "wte": ["embedding"],
    "wpe": ["positions"],
    "input_layernorm": ["attention_norm"],
    "ln_1": ["attention_norm"],
    "self_attn.q_proj": ["query"],
    "self_attn.k_proj": ["key"],
    "self_attn.v_proj": ["value"],
    "self_attn.q_norm": ["query_norm"],
    "self_attn.k_norm": ["key_norm"],
    "attn.c_attn": ["query", "key", "value"],
    "self_attn.o_proj": ["out"],
    "attn.c_proj": ["out"],
    "post_attention_layernorm": ["mlp_norm"],
    "ln_2": ["mlp_norm"],
    "mlp.gate_proj": ["gate"],
    "mlp.up_proj": ["up"],
    "mlp.c_fc": ["up"],
    "mlp.down_proj": ["down"],
    "mlp.c_proj": ["down"],
    "norm": ["final_norm"],
    "ln_f": ["final_norm"],
    "lm_head": ["head"],
    "embed_in": ["embedding"],
    "attention.query_key_value": ["query", "key", "value"],
    "attention.dense": ["out"],
    "mlp.dense_h_to_4h": ["up"],
    "mlp.dense_4h_to_h": ["down"],
    "final_layer_norm": ["final_norm"],
    "post_feedforward_layernorm": ["mlp_post_norm"],
}
# Of the models that make_model gives.
NEOX_HEAD_DIM = 12


def module_tensor(parts, module, kind):
    """What a checkpoint's parts hold of a module of transformers, such as "model.layers.0.mlp.up_proj"."""
    path = re.sub(r"^(model|transformer|gpt_neox)\.", "", module).split(".")
    block, name = (f"blocks.{path[1]}.", ".".join(path[2:])) if len(path) > 1 else ("", path[0])
    own = PART_NAMES[name][: 1 if kind == "lora_a" else 3]
    if name == "post_attention_layernorm" and f"{block}attention_post_norm.{kind}" in parts:
        own = ["attention_post_norm"]
    pieces = [parts[f"{block}{part}.{kind}"] for part in own]
    if name == "attention.query_key_value" and len(own) > 1:
        by_head = [piece.unflatten(0, (-1, NEOX_HEAD_DIM)) for piece in pieces]
        return torch.cat(by_head, 1).flatten(0, 1).squeeze(1)
    return torch.cat(pieces).squeeze(1)


def as_transformers_names(parts, names):
    tensors = {}
    for name in names:
        tensor = module_tensor(parts, *name.rsplit(".", 1))
        tensors[name] = tensor.t() if ".c_" in name else tensor
    return tensors


def first_gradients(run, changes=None):
    """With no momentum and no clipping, the first moment after one step is the gradient."""
    run.train(
        changes={"train.steps": 1, "optimizer.betas": [0.0, 0.95], "optimizer.clip": 0} | (changes or {})
    )
    return checkpoint_state(run.checkpoint(1), "moment1")


def score(model, ids_of_documents, seq_len):
    """The sum of losses and the count of labels, by the rule of keel eval."""
    windows = [ids[i : i + seq_len + 1] for ids in ids_of_documents for i in range(0, len(ids) - 1, seq_len)]
    with torch.no_grad():
        return sum(loss_sum(model, ids[:-1], ids[1:]).item() for ids in windows), sum(
            len(ids) - 1 for ids in windows
        )


def greedy(model, ids, count):
    prompt = torch.tensor([ids])
    output = model.generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=count, do_sample=False
    )
    return output[0, len(ids) :].tolist()


def assert_neighbours(rounded, exact):
    """No number of `rounded`'s type lies between each of its numbers and the exact one, or on the latter."""
    gap = exact - rounded.float()
    beyond = torch.nextafter(rounded, torch.full_like(rounded, torch.inf).copysign(gap).to(rounded.dtype))
    assert (gap.abs() < (beyond.float() - rounded.float()).abs()).all()
