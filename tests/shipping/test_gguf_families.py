"""Each family in llama.cpp, beside transformers and Keel."""

import random

import pytest
import torch
from transformers import AutoTokenizer

from support import llama_cpp
from support.data_rules import write_corpus
from support.dialogues import CHATML, MARKERS, made_up, reference_ids
from support.programs import keel, keel_json, refusal
from support.reference import distance, load_model
from support.runs import Run, edit_json
from support.small_models import ORIGINAL, make_model, scaled

PLAIN_YARN = scaled("yarn", **ORIGINAL)
ODD_YARN = scaled("yarn", beta_fast=4.0, beta_slow=2.0, truncate=False, **ORIGINAL)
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
}
FAMILIES = ["llama3", "mistral", "qwen2", "qwen3", "granite", "gpt2-untied"]
IDS = random.Random(0).choices(range(320), k=90)
TOKENS = 320  # of the 331 rows


def exported(folder, case, *options, **changes):
    variant, keys = CASES[case]
    source = make_model(folder / "model", variant, **keys | changes)
    return source, llama_cpp.export(source, folder / "model.gguf", *options)


def logits_distance(source, file):
    with torch.no_grad():
        expected = load_model(source)(torch.tensor([IDS])).logits[0, :, :TOKENS]
    return distance(llama_cpp.Loaded(file).logits(IDS), expected)


@pytest.mark.parametrize("case", CASES)
def test_f16_gives_the_logits_of_transformers(tmp_path, case):
    assert logits_distance(*exported(tmp_path, case)) < 5e-3


@pytest.mark.parametrize("case", FAMILIES)
def test_f16_gives_keels_greedy_text(tmp_path, case):
    source, file = exported(tmp_path, case)
    prompt = "zürich berna grischun 7"
    [answer] = keel_json("generate", source, "--prompt", prompt, "--temperature", 0, "--max-tokens", 24)
    assert len(set(answer["ids"])) > 8, "a model that repeats itself would show nothing"
    text = llama_cpp.complete(file, prompt, 24).removesuffix(b" [end of text]\n")
    assert text.decode(errors="replace") == answer["text"]
    assert text == llama_cpp.Loaded(file).pieces(answer["ids"])


@pytest.mark.parametrize("case", ["llama3", "qwen3", "gpt2"])
def test_q8_0_stays_near(tmp_path, case):
    # The MLP's 100 columns are no whole number of blocks.
    shape = {"n_embd": 96, "n_inner": 100} if case == "gpt2" else {"hidden_size": 96, "head_dim": 32}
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
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(tmp_path, variant, keys, named):
    source = make_model(tmp_path / "model", variant, **keys)
    assert named in refusal("export", source, "--out", tmp_path / "model.gguf")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_the_older_spelling_of_rope_gives_the_same_file(tmp_path):
    source, file = exported(tmp_path, "qwen2")
    older = {"type": "yarn", "factor": 4.0} | ORIGINAL
    edit_json(source / "config.json", rope_parameters=None, rope_theta=500.0, rope_scaling=older)
    assert llama_cpp.export(source, tmp_path / "older.gguf").read_bytes() == file.read_bytes()
