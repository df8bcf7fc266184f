"""Adapters that PEFT makes, and what it computes with them."""

import warnings

import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, PeftModel, get_peft_model

from support.reference import load_model, module_tensor


def make_adapter(folder, base, rows=None, **keys):
    """Saves an adapter none of whose numbers is at its neutral value. `rows` resizes the vocabulary."""
    torch.manual_seed(1)
    model = load_model(base)
    if rows:
        model.resize_token_embeddings(rows)
    model = get_peft_model(model, LoraConfig(**{"task_type": "CAUSAL_LM", "r": 3, "lora_alpha": 7} | keys))
    with torch.no_grad():
        for tensor in trained_tensors(model).values():
            tensor += 0.05 * torch.randn_like(tensor)
    model.save_pretrained(folder)
    return model.eval()


def load_adapter(folder, base=None):
    """On the base that it names, unless one is given. PEFT only warns of a tensor that is missing."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Found missing adapter keys")
        if base is not None:
            return PeftModel.from_pretrained(base, folder).eval()
        return AutoPeftModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def trained_tensors(model):
    return {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}


def as_peft_names(parts, names):
    """A checkpoint's parts, under the names of a PEFT model's parameters."""
    kinds = {
        ".lora_A.default.weight": "lora_a",
        ".lora_B.default.weight": "lora_b",
        ".token_adapter.trainable_tokens_delta.default": "tokens",
        ".modules_to_save.default.weight": "weight",
        ".modules_to_save.default.bias": "bias",
    }
    tensors = {}
    for name in names:
        ending = next(ending for ending in kinds if name.endswith(ending))
        module = name.removesuffix(ending).removeprefix("base_model.model.")
        tensors[name] = module_tensor(parts, module, kinds[ending])
    return tensors


def logits(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0]
