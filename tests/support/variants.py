"""The keys of config.json for small models of every family. It needs no package, so scripts use it too."""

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
FACTORS = {"short_factor": [1.0, 1.2, 1.5], "long_factor": [1.5, 3.0, 7.0]}


def by_layer(full, sliding_theta):
    sliding = {"rope_type": "default", "rope_theta": sliding_theta}
    return {"rope_parameters": {"full_attention": full, "sliding_attention": sliding}}


MINISTRAL3 = {"head_dim": 16} | scaled(
    "yarn",
    factor=16.0,
    original_max_position_embeddings=16,
    llama_4_scaling_beta=0.3,
    mscale=1.0,
    mscale_all_dim=1.0,
)
GEMMA = {
    "head_dim": 16,
    "sliding_window": 9,
    "layer_types": ["sliding_attention", "full_attention"],
    "pad_token_id": 222,
}
GEMMA3 = GEMMA | {"query_pre_attn_scalar": 90} | by_layer(scaled("linear")["rope_parameters"], 70.0)
GEMMA4 = GEMMA | {
    "global_head_dim": 24,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 3.0,
}
GEMMA4_SMALL = GEMMA | {
    "num_hidden_layers": 5,
    "layer_types": [
        "sliding_attention",
        "full_attention",
        "sliding_attention",
        "sliding_attention",
        "full_attention",
    ],
    "global_head_dim": 24,
    "num_kv_shared_layers": 3,
    "use_double_wide_mlp": True,
    # With a dozen, the norm after them magnifies rounding: transformers leaves its own fp64 run by 3e-5.
    "hidden_size_per_layer_input": 46,
    "vocab_size_per_layer_input": 331,
}
QWEN3_5 = {
    "head_dim": 24,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 6,
    "linear_num_value_heads": 12,
    "linear_key_head_dim": 10,
    "linear_value_head_dim": 7,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 500.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [2, 2, 2],
    },
}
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
    "olmo3": (
        "olmo3",
        {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]}
        | by_layer(scaled("yarn", **ORIGINAL)["rope_parameters"], 500.0),
    ),
    "apertus": ("apertus", scaled("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **ORIGINAL)),
    # A segment of over 40 tokens takes the long factors.
    "phi3": (
        "phi3",
        {"pad_token_id": 222, "sliding_window": 60, "original_max_position_embeddings": 40}
        | {
            "rope_parameters": {"rope_type": "longrope", "rope_theta": 500.0, "partial_rotary_factor": 0.5}
            | FACTORS
        },
    ),
    "ministral3": ("ministral3", MINISTRAL3),
    "granite4": (
        "granitemoehybrid",
        {"layer_types": ["attention"] * 2, "num_local_experts": 0, "position_embedding_type": "rope"}
        | {
            "shared_intermediate_size": 90,
            "mamba_n_heads": 4,
            "residual_multiplier": 0.4,
            "logits_scaling": 2.5,
        }
        | {"attention_multiplier": 0.2, "embedding_multiplier": 3.0},
    ),
    "gemma3": ("gemma3_text", GEMMA3 | {"final_logit_softcapping": 3.0}),
    "gemma4": ("gemma4_text", GEMMA4),
    "gemma4-small": ("gemma4_text", GEMMA4_SMALL),
    "qwen3.5": ("qwen3_5_text", QWEN3_5),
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

FEW = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 21}
DEEPSEEK = {
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "num_key_value_heads": 6,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
    "n_shared_experts": 2,
    "moe_intermediate_size": 21,
    "q_lora_rank": 30,
    "kv_lora_rank": 22,
    "qk_rope_head_dim": 6,
    "qk_nope_head_dim": 10,
    "v_head_dim": 14,
}
GEMMA4_EXPERTS = GEMMA4 | {
    "enable_moe_block": True,
    "num_experts": 6,
    "top_k_experts": 2,
    "moe_intermediate_size": 21,
}
QWEN3_5_EXPERTS = QWEN3_5 | FEW | {"shared_expert_intermediate_size": 37, "rms_norm_eps": 1e-2}
MIXTURES = {
    "mixtral": ("mixtral", {"num_local_experts": 4, "intermediate_size": 40, "sliding_window": 9}),
    "qwen3-moe": (
        "qwen3_moe",
        FEW | {"num_hidden_layers": 3, "mlp_only_layers": [1], "head_dim": 16, "norm_topk_prob": True},
    ),
    "olmoe": ("olmoe", {"num_experts": 7, "num_experts_per_tok": 3, "intermediate_size": 36}),
    "granite-moe": ("granitemoe", VARIANTS["granite"][1] | {"num_local_experts": 5, "intermediate_size": 30}),
    "qwen3.5-moe": ("qwen3_5_moe_text", QWEN3_5_EXPERTS),
    "gemma4-moe": ("gemma4_text", GEMMA4_EXPERTS),
    # Both clamps act on about one number in 300. The gradient jumps at the limit, so with one that
    # many numbers are near, rounding puts some on the other side of it.
    "gpt-oss": (
        "gpt_oss",
        {"num_local_experts": 5, "num_experts_per_tok": 2, "intermediate_size": 40, "head_dim": 16}
        | {"sliding_window": 9, "swiglu_limit": 2.5}
        | scaled("yarn", truncate=False, **ORIGINAL),
    ),
    "deepseek": ("deepseek_v3", DEEPSEEK | scaled("yarn", mscale=1.0, mscale_all_dim=0.7, **ORIGINAL)),
    "deepseek-lite": (
        "deepseek_v3",
        DEEPSEEK
        | {"q_lora_rank": None, "v_head_dim": 20, "rope_interleave": False, "attention_bias": True}
        | {"n_group": 1, "topk_group": 1, "norm_topk_prob": False},
    ),
}

TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
PICTURES = {"image_size": 28, "patch_size": 14}
QWEN_TOWER = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 72}
SECTIONS = {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0, "mrope_section": [2, 2, 2]}}
# Models that also see: the family, its text model's keys, and its tower's.
WRAPPED = {
    "gemma3-vision": ("gemma3", GEMMA3, TOWER | PICTURES),
    "gemma4-vision": (
        "gemma4",
        GEMMA4_SMALL,
        TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 8},
    ),
    "mistral3-vision": (
        "mistral3",
        MINISTRAL3 | {"model_type": "ministral3", "tie_word_embeddings": False},
        TOWER | PICTURES | {"model_type": "pixtral", "head_dim": 8},
    ),
    "qwen3.5-vision": ("qwen3_5", QWEN3_5, QWEN_TOWER | {"num_position_embeddings": 4}),
    "qwen3-vision": (
        "qwen3_vl",
        SECTIONS | {"head_dim": 12, "tie_word_embeddings": True},
        QWEN_TOWER | {"num_position_embeddings": 4, "deepstack_visual_indexes": []},
    ),
    "qwen2.5-vision": ("qwen2_5_vl", SECTIONS, QWEN_TOWER | {"fullatt_block_indexes": [0]}),
}
WRAPPED_MIXTURES = {
    "gemma4-moe-vision": ("gemma4", GEMMA4_EXPERTS, WRAPPED["gemma4-vision"][2]),
    "qwen3.5-moe-vision": ("qwen3_5_moe", QWEN3_5_EXPERTS, WRAPPED["qwen3.5-vision"][2]),
    "qwen3-moe-vision": ("qwen3_vl_moe", WRAPPED["qwen3-vision"][1] | FEW, WRAPPED["qwen3-vision"][2]),
    "kimi-vision": ("kimi_k25", DEEPSEEK | {"tie_word_embeddings": False}, TOWER),
}
