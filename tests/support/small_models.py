"""Small random models of every family, as transformers saves them."""

import copy

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from support.data_rules import Model
from support.variants import GPT2_SHAPE, LLAMA_SHAPE, MIXTURES, VARIANTS, WRAPPED, WRAPPED_MIXTURES


def small_config(variant, changes):
    """transformers fills in the rotary settings that it is given, so it gets copies."""
    if variant in VARIANTS | MIXTURES:
        family, keys = copy.deepcopy((VARIANTS | MIXTURES)[variant])
        return AutoConfig.for_model(
            family, **(GPT2_SHAPE if family == "gpt2" else LLAMA_SHAPE) | keys | changes
        )
    family, keys, tower = copy.deepcopy((WRAPPED | WRAPPED_MIXTURES)[variant])
    text = LLAMA_SHAPE | keys | changes
    outer = {key: text[key] for key in ["tie_word_embeddings"] if key in text}
    if family == "gemma3":
        outer["mm_tokens_per_image"] = 4
    if family == "gemma4":
        outer |= {f"{kind}_token_id": 328 + i for i, kind in enumerate(["image", "video", "audio"])}
    if family == "kimi_k25":
        outer["projection_hidden_size"] = 16
    return AutoConfig.for_model(family, text_config=text, vision_config=tower, **outer)


def auto_class(config):
    return AutoModelForImageTextToText if hasattr(config, "vision_config") else AutoModelForCausalLM


def make_model(folder, variant, dtype=torch.float32, shard_size="1GB", **changes):
    """Saves a model whose attention is sharp, and whose norms and biases are not at their neutral values."""
    config = small_config(variant, changes)
    torch.manual_seed(0)
    model = auto_class(config).from_config(config)
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            is_sharp = any(
                part in name for part in ("q_proj", "k_proj", "c_attn", "query_key", "qkv_proj", "conv1d")
            )
            if name.endswith("A_log"):
                # Some heads remember for a hundred tokens, and some for one.
                tensor.uniform_(-5, 0)
            elif "gemma4" in variant and name.endswith(("q_norm.weight", "k_norm.weight")):
                # Its scores are not divided by the root of a head's size. With gains of 1, five steps of
                # transformers in fp32 end a hundredth away from its own in fp64.
                tensor.normal_(0.5, 0.1)
            elif tensor.dim() == 1:
                is_gain = name.endswith(("weight", "scale")) and tensor.mean() != 0
                tensor.normal_(1 if is_gain else 0, 0.2)
            else:
                tensor.normal_(0, 0.2 if is_sharp else 0.1)
        for name, tensor in model.named_buffers():
            if name.endswith(("layer_scalar", "act_fn.beta")):
                tensor.uniform_(0.3, 0.9)
            if name.endswith("e_score_correction_bias"):
                tensor.normal_(0, 0.1)
        for name, tensor in model.state_dict().items():
            # transformers 4 loads these in bf16, whatever it is told.
            if ".act_fn." in name:
                tensor.copy_(tensor.bfloat16())
    Model(folder)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    return folder
