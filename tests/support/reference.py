"""What transformers and PyTorch make of a model."""

import fnmatch
import functools
import itertools
import json
import re
import subprocess

import numpy as np
import torch
import transformers
from safetensors.torch import load_file
from transformers import AutoConfig

from support.data_rules import NO_LABEL
from support.programs import BUILD, keel_json
from support.small_models import auto_class

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(1)


def load_model(folder):
    model, report = auto_class(AutoConfig.from_pretrained(folder)).from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not report["missing_keys"]
    return model.eval()


def text_parameters(model):
    """All but those of a vision or audio tower."""
    is_wrapped = hasattr(model.config, "vision_config")
    own = ("model.language_model.", "lm_head.") if is_wrapped else ""
    return {name: tensor for name, tensor in model.named_parameters() if name.startswith(own)}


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
        tensors = text_parameters(model)
        self.initial = {name: tensor.detach().clone() for name, tensor in tensors.items()}
        for name, tensor in tensors.items():
            globs = run.settings.get("train.freeze", [])
            tensor.requires_grad = not any(fnmatch.fnmatchcase(name, glob) for glob in globs)
        self.frozen = {name for name, tensor in tensors.items() if not tensor.requires_grad}
        tensors = {name: tensor for name, tensor in tensors.items() if tensor.requires_grad}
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
    final = text_parameters(load_model(run.out / "final"))
    return {name: tensor.detach() - initial[name] for name, tensor in final.items()}


def checkpoint_state(folder, state):
    """Each part of a state, put together from its pieces as the manual describes."""
    parts = {}
    read = functools.cache(lambda rank: load_file(folder / f"{state}-{rank:05}.safetensors"))
    for group in json.loads((folder / "manifest.json").read_text())["pieces"]:
        for name, stacks in group["parts"].items() if state in group["states"] else ():
            for row, rows, column, columns, rank, count, stride in stacks:
                parts.setdefault(name, []).extend(
                    ((row + i * rows, rows, column, columns), read(rank + i * stride)[name])
                    for i in range(count)
                )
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
    "attention_layernorm": ["attention_norm"],
    "feedforward_layernorm": ["mlp_norm"],
    "pre_feedforward_layernorm": ["mlp_norm"],
    "mlp.act_fn": ["xielu"],
    "self_attn.qkv_proj": ["query", "key", "value"],
    "mlp.gate_up_proj": ["gate", "up"],
    "shared_mlp.input_linear": ["gate", "up"],
    "shared_mlp.output_linear": ["down"],
    "embed_tokens_per_layer": ["per_layer_table"],
    "per_layer_model_projection": ["per_layer_projection"],
    "per_layer_projection_norm": ["per_layer_norm"],
    "per_layer_input_gate": ["per_layer_gate"],
    "per_layer_projection": ["per_layer_out"],
    "post_per_layer_input_norm": ["per_layer_post_norm"],
    "linear_attn": ["decay"],
    "linear_attn.in_proj_qkv": ["delta_query", "delta_key", "delta_value"],
    "linear_attn.in_proj_z": ["delta_gate"],
    "linear_attn.in_proj_b": ["delta_beta"],
    "linear_attn.in_proj_a": ["delta_step"],
    "linear_attn.conv1d": ["conv_query", "conv_key", "conv_value"],
    "linear_attn.norm": ["delta_out_norm"],
    "linear_attn.out_proj": ["delta_out"],
}
PART_KINDS = {"A_log": "log_rate", "dt_bias": "step_bias"}
# The modules that hold each head's parts in turn, with a head's size in the models of make_model.
BY_HEAD = {"attention.query_key_value": 12, "self_attn.q_proj": 24}


def module_tensor(parts, module, kind):
    """What a checkpoint's parts hold of a module of transformers, such as "model.layers.0.mlp.up_proj"."""
    path = re.sub(r"^(model|transformer|gpt_neox)\.(language_model\.)?", "", module).split(".")
    block, name = (f"blocks.{path[1]}.", ".".join(path[2:])) if len(path) > 1 else ("", path[0])
    kind = PART_KINDS.get(kind, kind)
    other_meanings = {
        "post_attention_layernorm": ["attention_post_norm"],
        "input_layernorm": ["delta_net_norm"],
        "self_attn.q_proj": ["query", "attention_gate"],
    }
    own = other_meanings.get(name)
    if not own or f"{block}{own[-1]}.{kind}" not in parts:
        own = PART_NAMES[name][: 1 if kind == "lora_a" else 3]
    pieces = [parts[f"{block}{part}.{kind}"] for part in own]
    if name in BY_HEAD and len(own) > 1:
        pieces = [torch.cat([piece.unflatten(0, (-1, BY_HEAD[name])) for piece in pieces], 1).flatten(0, 1)]
    tensor = torch.cat(pieces).squeeze(1)
    return tensor.unsqueeze(1) if name == "linear_attn.conv1d" else tensor


def as_transformers_names(parts, names):
    tensors = {}
    for name in names:
        tensor = module_tensor(parts, *name.rsplit(".", 1))
        tensors[name] = tensor.t() if ".c_" in name else tensor
    return tensors


def first_gradients(run):
    """With no momentum and no clipping, the first moment after one step is the gradient."""
    run.train(changes={"train.steps": 1, "optimizer.betas": [0.0, 0.95], "optimizer.clip": 0})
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
