"""Every family computes and trains as transformers does."""

import random

import pytest
import torch
from tokenizers import Tokenizer

from support.data_rules import documents
from support.programs import keel_json
from support.reference import (
    ReferenceRun,
    as_transformers_names,
    assert_tensors_agree,
    changes_of,
    distance,
    first_gradients,
    greedy,
    keel_logits,
    load_model,
    score,
)
from support.runs import Run, edit_json
from support.small_models import VARIANTS, WRAPPED, make_model

BOTH_KERNELS = [(variant, "fused") for variant in VARIANTS | WRAPPED] + [
    (variant, "portable") for variant in ("qwen3", "gpt2", "neox", "apertus", "gemma4", "qwen3.5")
]


def random_ids(count):
    return random.Random(0).choices(range(320), k=count)


@pytest.mark.parametrize(("variant", "kernels"), BOTH_KERNELS)
def test_logits(folder_of, variant, kernels):
    ids = random_ids(150)
    expected = load_model(folder_of(variant))(torch.tensor([ids])).logits[0]
    assert distance(keel_logits(folder_of(variant), ids, kernels), expected) < 1e-4


@pytest.mark.parametrize("variant", ["llama3", "llama-biases", "qwen2", "qwen3"])
def test_the_models_expose_a_wrong_rope(folder_of, tmp_path, variant):
    unscaled = make_model(tmp_path, variant)
    edit_json(unscaled / "config.json", rope_parameters={"rope_type": "default", "rope_theta": 500.0})
    ids = torch.tensor([random_ids(48)])
    assert distance(load_model(unscaled)(ids).logits, load_model(folder_of(variant))(ids).logits) > 0.05


@pytest.mark.parametrize(("variant", "kernels"), BOTH_KERNELS)
def test_every_gradient(folder_of, reference_of, tmp_path, variant, kernels):
    expected = reference_of(variant).gradients[0]
    found = first_gradients(Run(tmp_path, folder_of(variant), {"train.kernels": kernels}))
    assert_tensors_agree(as_transformers_names(found, expected), expected, 1e-4)


@pytest.mark.parametrize(("variant", "kernels"), BOTH_KERNELS)
def test_five_steps(folder_of, reference_of, tmp_path, variant, kernels):
    run = Run(
        tmp_path, folder_of(variant), {"train.kernels": kernels, "train.micro_batch": 3, "train.threads": 2}
    )
    assert kernels in run.train().stderr
    expected = reference_of(variant)
    assert min(expected.norms) > run.settings["optimizer.clip"]
    assert run.metrics("loss") == pytest.approx(expected.losses, rel=1e-5)
    assert run.metrics("grad_norm") == pytest.approx(expected.norms, rel=1e-5)
    assert_tensors_agree(changes_of(run, expected.initial), expected.changes, 3e-4)


@pytest.mark.parametrize("isolate", [True, False])
def test_long_sequences_that_span_several_head_chunks(folder_of, tmp_path, isolate):
    settings = {"data.seq_len": 250, "train.global_batch": 18, "train.micro_batch": 18, "train.steps": 1}
    run = Run(
        tmp_path,
        folder_of("mistral"),
        settings | {"data.isolate_documents": isolate},
        documents(40, longest=200),
    )
    expected = ReferenceRun(run).gradients[0]
    assert_tensors_agree(as_transformers_names(first_gradients(run), expected), expected, 1e-4)


@pytest.mark.parametrize("micro_batch", [1, 2, 5])
def test_uneven_label_counts_under_any_micro_batch(folder_of, tmp_path, micro_batch):
    texts = [*"abcdefghijklmnopqrstuvwxyz" * 4, *documents(2, longest=60)]
    settings = {"train.global_batch": 5, "train.steps": 1, "train.micro_batch": micro_batch}
    run = Run(tmp_path, folder_of("llama3"), settings, texts)
    rows = keel_json("batches", run.recipe, "--steps", 1)
    counts = [sum(label >= 0 for label in row["labels"]) for row in rows]
    assert max(counts) > 1.5 * min(counts)
    expected = ReferenceRun(run).gradients[0]
    assert_tensors_agree(as_transformers_names(first_gradients(run), expected), expected, 1e-4)


@pytest.mark.parametrize("variant", ["qwen3", "olmo2", "gpt2", "apertus", "gemma3", "qwen3.5"])
@pytest.mark.parametrize("kernels", ["fused", "portable"])
def test_bf16_gradients_are_near(folder_of, reference_of, tmp_path, variant, kernels):
    expected = reference_of(variant).gradients[0]
    run = Run(tmp_path, folder_of(variant), {"train.precision": "bf16", "train.kernels": kernels})
    found = as_transformers_names(first_gradients(run), expected)
    assert_tensors_agree(found, expected, 0.08)
    assert min(distance(found[name], expected[name]) for name in expected) > 1e-4


@pytest.mark.parametrize("variant", ["mistral", "granite", "gpt2", "gemma4", "gemma4-small", "qwen3.5"])
def test_eval(folder_of, tmp_path, variant):
    texts = documents(12, longest=60)
    run = Run(tmp_path, folder_of(variant), texts=texts)
    tokenizer = Tokenizer.from_file(str(folder_of(variant) / "tokenizer.json"))
    total, labels = score(
        load_model(folder_of(variant)), [[*tokenizer.encode(text).ids, 1] for text in texts], 37
    )
    [line] = keel_json("eval", folder_of(variant), run.corpus, "--seq-len", 37)
    assert (line["documents"], line["tokens"]) == (12, labels)
    assert line["loss"] == pytest.approx(total / labels, rel=1e-5)
    assert line["perplexity"] == pytest.approx(torch.e ** (total / labels), rel=1e-4)
    assert line["bits_per_byte"] == pytest.approx(total / 0.69314718 / len("".join(texts).encode()), rel=1e-5)


@pytest.mark.parametrize(
    "variant", [*(variant for variant in VARIANTS if "-" not in variant), "gemma4-small", "qwen2.5-vision"]
)
def test_greedy_text(folder_of, variant):
    prompt = documents(1, seed=3)[0][:30]
    tokenizer = Tokenizer.from_file(str(folder_of(variant) / "tokenizer.json"))
    # The rows past the tokenizer's last are padding, which Keel never chooses.
    model = load_model(folder_of(variant))
    model.generation_config.suppress_tokens = list(range(tokenizer.get_vocab_size(), 331))
    expected = greedy(model, tokenizer.encode(prompt).ids, 70)
    [found] = keel_json(
        "generate", folder_of(variant), "--prompt", prompt, "--max-tokens", 70, "--temperature", 0
    )
    assert found["ids"] == expected
    assert found["text"] == tokenizer.decode(expected)
