"""Each family in llama.cpp, beside transformers and Keel."""

import copy
import random

import gguf
import pytest
import torch
from safetensors.numpy import load_file, save_file
from torch.nn.functional import gelu
from transformers import AutoTokenizer

from support import llama_cpp
from support.data_rules import documents, write_corpus
from support.dialogues import CHATML, MARKERS, made_up, reference_ids
from support.programs import keel, keel_json, refusal
from support.reference import distance, load_model
from support.runs import Run, edit_json
from support.small_models import make_model
from support.variants import FACTORS, ORIGINAL, WRAPPED, by_layer, scaled

PLAIN_YARN = scaled("yarn", **ORIGINAL)
ODD_YARN = scaled("yarn", beta_fast=4.0, beta_slow=2.0, truncate=False, **ORIGINAL)
UNSCALED = {"rope_type": "default", "rope_theta": 500.0}
LONGROPE = scaled("longrope", **{key: factors * 2 for key, factors in FACTORS.items()}, **ORIGINAL)
SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
# Three value heads for each of four key heads: no other order of them is its own inverse.
DELTA_NET = {"linear_num_key_heads": 4, "linear_value_head_dim": 10}
SMOLLM3 = {"num_hidden_layers": 5, "no_rope_layer_interval": 4}


def layers(*types):
    return {"num_hidden_layers": len(types), "layer_types": list(types)}


CASES = {
    "llama2": ("llama2", {}),
    "llama3": ("llama3", {}),
    "llama-biases-linear": ("llama-biases", {"hidden_act": "silu"}),
    "llama-odd-yarn": ("llama2", ODD_YARN),
    "mistral": ("mistral", {"sliding_window": 100}),
    "qwen2": ("qwen2", {"sliding_window": 100}),
    "qwen2-odd-yarn": ("qwen2", {"sliding_window": 256} | ODD_YARN),
    "qwen3": ("qwen3", scaled("yarn", attention_factor=1.5, **ORIGINAL)),
    "granite": ("granite", PLAIN_YARN | {"embedding_multiplier": 0.5}),
    "gpt2": ("gpt2", {}),
    "gpt2-untied": ("gpt2-untied", {"activation_function": "gelu_new"}),
    "llama-longrope": ("llama2", LONGROPE),
    "qwen2-wide-heads": ("qwen2", {"sliding_window": 100, "head_dim": 16}),
    "gemma3": ("gemma3", {}),
    "gemma3-yarn": (
        "gemma3",
        by_layer(scaled("yarn", attention_factor=1.5, **ORIGINAL)["rope_parameters"], 70.0)
        | layers(SLIDING, SLIDING, FULL, SLIDING)
        | {"tie_word_embeddings": False, "final_logit_softcapping": None},
    ),
    "gemma3-no-window": ("gemma3", layers(FULL, FULL)),
    "gemma4": ("gemma4", {}),
    "gemma4-irregular": ("gemma4", layers(FULL, SLIDING, FULL) | {"tie_word_embeddings": False}),
    "gemma4-small": ("gemma4-small", {}),
    "qwen3.5": ("qwen3.5", DELTA_NET),
    "qwen3.5-yarn": (
        "qwen3.5",
        DELTA_NET
        | layers(LINEAR, LINEAR, FULL, LINEAR)
        | scaled("yarn", partial_rotary_factor=0.6, mrope_section=[3, 2, 2], **ORIGINAL)
        | {"tie_word_embeddings": True, "linear_conv_kernel_dim": 2},
    ),
    "phi3": ("phi3", {"sliding_window": 100}),
    "phi3-plain": (
        "phi3",
        {"sliding_window": None, "rope_parameters": UNSCALED, "tie_word_embeddings": True},
    ),
    "ministral3": ("ministral3", {}),
    "ministral3-odd-yarn": (
        "ministral3",
        {"rope_parameters": ODD_YARN["rope_parameters"] | {"llama_4_scaling_beta": 0.3}},
    ),
    "apertus": ("apertus", {}),
    "apertus-tied": ("apertus", {"tie_word_embeddings": True, "attention_bias": True} | LONGROPE),
    "granite4": ("granite4", {}),
    "granite4-no-rope": ("granite4", {"position_embedding_type": "nope", "attention_bias": True}),
    "smollm3": ("smollm3", SMOLLM3 | PLAIN_YARN),
    "olmo2": ("olmo2", {"attention_bias": False, "tie_word_embeddings": True}),
    "olmo3": ("olmo3", by_layer(scaled("yarn", attention_factor=1.5, **ORIGINAL)["rope_parameters"], 500.0)),
    "neox": ("neox", {}),
    "neox-sequential": ("neox-sequential", {"hidden_act": "gelu_fast"}),
    **{name: (name, DELTA_NET if name == "qwen3.5-vision" else {}) for name in WRAPPED},
}
FAMILIES = ["llama3", "mistral", "qwen2", "qwen3", "granite", "gpt2-untied"]
FAMILIES += ["gemma3-yarn", "gemma4-small", "qwen3.5", "apertus", "smollm3", "olmo3", "mistral3-vision"]
# With their four and five sharp layers, these magnify rounding to F16 beyond the tolerance.
AMPLIFYING = ["qwen3.5-yarn", "smollm3"]
IDS = random.Random(0).choices(range(320), k=90)
Q8 = gguf.GGMLQuantizationType.Q8_0
TOKENS = 320  # of the 331 rows


def exported(folder, case, *options, **changes):
    variant, keys = CASES[case]
    source = make_model(folder / "model", variant, **copy.deepcopy(keys | changes))
    return source, llama_cpp.export(source, folder / "model.gguf", *options)


def logits_distance(source, file):
    with torch.no_grad():
        expected = load_model(source)(torch.tensor([IDS])).logits[0, :, :TOKENS]
    return distance(llama_cpp.Loaded(file).logits(IDS), expected)


def exact_distance(source, file, **options):
    """Without llama.cpp's rounding to 16 bits, but for its table of GELU, which transformers is given too."""
    model = load_model(source)
    for module in model.modules():
        if "GELU" in type(module).__name__:
            module.forward = lambda x: gelu(x.half().float(), approximate="tanh").half().float()
    with torch.no_grad():
        expected = model(torch.tensor([IDS])).logits[0, :, :TOKENS]
    return distance(llama_cpp.Loaded(file).logits(IDS, f32_cache=True, **options), expected)


@pytest.mark.parametrize("case", CASES)
def test_f32_gives_the_logits_of_transformers(tmp_path, case):
    assert exact_distance(*exported(tmp_path, case, "--dtype", "f32")) < 1e-3


@pytest.mark.parametrize("case", [case for case in CASES if case not in AMPLIFYING])
def test_f16_gives_the_logits_of_transformers(tmp_path, case):
    assert logits_distance(*exported(tmp_path, case)) < 5e-3


@pytest.mark.parametrize("case", FAMILIES)
def test_the_file_gives_keels_greedy_text(tmp_path, case):
    source, file = exported(tmp_path, case, "--dtype", "f32" if case in AMPLIFYING else "f16")
    prompt = "zürich berna grischun 7"
    [answer] = keel_json("generate", source, "--prompt", prompt, "--temperature", 0, "--max-tokens", 24)
    assert len(set(answer["ids"])) > 8, "a model that repeats itself would show nothing"
    text = llama_cpp.complete(file, prompt, 24, f32_cache=case in AMPLIFYING).removesuffix(
        b" [end of text]\n"
    )
    assert text.decode(errors="replace") == answer["text"]
    assert text == llama_cpp.Loaded(file).pieces(answer["ids"])


@pytest.mark.parametrize("case", ["llama3", "qwen3", "gpt2", "gemma3", "qwen3.5"])
def test_q8_0_stays_near(tmp_path, case):
    # The MLP's 100 columns are no whole number of blocks.
    shape = {"n_embd": 96, "n_inner": 100} if case == "gpt2" else {"hidden_size": 96, "head_dim": 32}
    if case == "qwen3.5":
        shape |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
    assert 5e-3 < logits_distance(*exported(tmp_path, case, "--dtype", "q8_0", **shape)) < 0.1


@pytest.mark.parametrize(("variant", "scaling"), [("llama2", "llama3"), ("qwen3", "yarn")])
def test_a_lora_run_with_new_tokens_and_a_longer_context(tmp_path, variant, scaling):
    base = make_model(tmp_path / "base", variant, vocab_size=TOKENS)
    (tmp_path / "chatml.jinja").write_text(CHATML)
    settings = {"model.add_tokens": MARKERS, "data.chat_template": "chatml.jinja", "data.seq_len": 128}
    settings |= {
        "model.rope_scaling": {"rope_type": scaling, "factor": 2.0},
        "lora.rank": 2,
        "train.steps": 2,
    }
    run = Run(tmp_path, base, settings)
    records = made_up(8)
    write_corpus(run.corpus, records)
    run.recipe.write_text(run.recipe.read_text() + '\nformat = "chat"\n')
    run.train()
    loaded = llama_cpp.Loaded(llama_cpp.export(run.out, tmp_path / "tuned.gguf"))
    final = load_model(run.out / "final")
    assert (loaded.template(), loaded.stops()) == (CHATML, {1, TOKENS + 1})
    assert loaded.context == final.config.max_position_embeddings
    tokenizer = AutoTokenizer.from_pretrained(run.out / "final")
    ids = reference_ids(tokenizer, records[0])
    assert loaded.encode(tokenizer.apply_chat_template(records[0]["messages"], tokenize=False)) == ids
    with torch.no_grad():
        assert distance(loaded.logits(ids), final(torch.tensor([ids])).logits[0]) < 5e-3


def test_a_gemma3_as_deep_as_the_27b_keeps_its_own_scale(tmp_path):
    deep = layers(*[SLIDING, FULL] * 31)
    assert exact_distance(*exported(tmp_path, "gemma3", "--dtype", "f32", **deep)) < 1e-3


def test_longropes_short_factors_are_taken_in_a_short_context(tmp_path):
    longer = {
        "original_max_position_embeddings": 256,
        "max_position_embeddings": 1024,
        "sliding_window": None,
    }
    source, file = make_model(tmp_path / "model", "phi3", **longer), tmp_path / "model.gguf"
    assert "-c 256" in keel("export", source, "--out", file, "--dtype", "f32").stderr
    assert exact_distance(source, file, context_size=256) < 1e-3 < exact_distance(source, file)


@pytest.mark.parametrize(("variant", "said"), [("qwen3-vision", "text model"), ("neox", "approximation")])
def test_what_the_file_does_not_keep_is_said(tmp_path, variant, said):
    source = make_model(tmp_path / "model", variant)
    assert said in keel("export", source, "--out", tmp_path / "model.gguf").stderr


@pytest.mark.parametrize("case", ["qwen3.5-vision", "gemma4-small", "apertus"])
def test_eval_scores_what_the_file_holds(tmp_path, case):
    """A delta net's output has its columns in another order there, so other numbers share a block."""
    sizes = {"hidden_size": 96, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
    source, file = exported(tmp_path, case, "--dtype", "q8_0", **sizes)
    corpus = write_corpus(tmp_path / "held-out.jsonl", documents(10))
    options = ["--out", tmp_path / "again.gguf", "--dtype", "q8_0", "--eval", corpus, "--seq-len", 32]
    [line] = keel_json("export", source, *options)[0]["eval"]

    keel("export", source, "--out", tmp_path / "16", "--dtype", "f16")
    halves = load_file(tmp_path / "16" / "model.safetensors")
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}
    tensors = load_file(source / "model.safetensors")
    for name, tensor in tensors.items():
        if tensor.ndim != 2 or "visual" in name:
            continue
        if name.endswith("linear_attn.out_proj.weight"):
            held = gguf.dequantize(stored["blk.0.ssm_out.weight"].data, Q8)
            tensors[name] = held.reshape(96, 3, 4, 8).swapaxes(1, 2).reshape(96, 96)
        elif tensor.shape[1] % 32 == 0:
            tensors[name] = gguf.dequantize(gguf.quantize(tensor, Q8), Q8)
        else:
            tensors[name] = halves[name].astype("float32")
    save_file(tensors, source / "model.safetensors")
    [after] = keel_json("eval", source, corpus, "--seq-len", 32)
    assert line["perplexity_before"] != pytest.approx(after["perplexity"], rel=1e-5)
    assert line["perplexity_after"] == pytest.approx(after["perplexity"], rel=1e-6)


def test_a_window_becomes_the_context(tmp_path):
    source = make_model(tmp_path / "model", "mistral")
    assert "sliding_window" in keel("export", source, "--out", tmp_path / "model.gguf").stderr
    assert llama_cpp.Loaded(tmp_path / "model.gguf").context == 7


@pytest.mark.parametrize(
    ("variant", "keys", "named"),
    [
        ("llama-biases", {}, "hidden_act"),
        ("gpt2-untied", {}, "activation_function"),
        ("qwen3", {}, "rope_scaling"),
        ("qwen3", PLAIN_YARN | {"attention_bias": True}, "attention_bias"),
        ("qwen3", LONGROPE | {"head_dim": 12}, "longrope"),
        ("gemma3", {"hidden_activation": "silu"}, "hidden_activation"),
        ("gemma3", layers(FULL, SLIDING), "layer_types"),
        ("gemma3", by_layer(ODD_YARN["rope_parameters"], 70.0), "rope_scaling"),
        (
            "gemma3",
            {"rope_parameters": {FULL: UNSCALED, SLIDING: scaled("linear")["rope_parameters"]}},
            "scale sliding_attention",
        ),
        ("gemma3", layers(SLIDING, SLIDING), "layer_types"),
        ("gemma4", layers(FULL, FULL), "layer_types"),
        ("qwen3.5", DELTA_NET | layers(FULL, FULL), "layer_types"),
        ("gemma4-small", {"num_kv_shared_layers": 2}, "num_kv_shared_layers"),
        ("qwen3.5", {}, "linear_value_head_dim"),
        ("qwen3.5", DELTA_NET | layers(FULL, LINEAR), "layer_types"),
        ("qwen3.5", DELTA_NET | layers(LINEAR, LINEAR), "layer_types"),
        ("qwen3.5", DELTA_NET | {"linear_conv_kernel_dim": 1}, "linear_conv_kernel_dim"),
        ("apertus", {"hidden_act": "silu"}, "xielu"),
        ("smollm3", {}, "no_rope_layers"),
        ("smollm3", SMOLLM3 | {"mlp_bias": True}, "mlp_bias"),
        ("olmo2", {}, "attention_bias"),
        ("olmo2", {"attention_bias": False, "head_dim": 16}, "head_dim"),
        ("olmo3", by_layer(UNSCALED, 70.0), "rope_theta"),
        ("neox", {"hidden_act": "relu"}, "hidden_act"),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(tmp_path, variant, keys, named):
    source = make_model(tmp_path / "model", variant, **copy.deepcopy(keys))
    assert named in refusal("export", source, "--out", tmp_path / "model.gguf")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_the_older_spelling_of_rope_gives_the_same_file(tmp_path):
    source, file = exported(tmp_path, "qwen2")
    older = {"type": "yarn", "factor": 4.0} | ORIGINAL
    edit_json(source / "config.json", rope_parameters=None, rope_theta=500.0, rope_scaling=older)
    assert llama_cpp.export(source, tmp_path / "older.gguf").read_bytes() == file.read_bytes()
