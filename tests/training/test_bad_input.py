"""Each kind of bad input gets one clear message, before anything is written."""

import os

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support.programs import refusal
from support.runs import Run, edit_json

NORM = "model.layers.1.input_layernorm.weight"


def tensors(**changes):
    def apply(model):
        stored = load_file(model / "model.safetensors") | changes
        save_file(
            {name: value for name, value in stored.items() if value is not None}, model / "model.safetensors"
        )

    return apply


def config(**keys):
    return lambda model: edit_json(model / "config.json", **keys)


def write(name, content):
    return lambda model: (model / name).write_text(content)


def lose_a_shard(model):
    (model / "model.safetensors").unlink()
    (model / "model.safetensors.index.json").write_text(
        '{"weight_map": {"a": "model-00002-of-00002.safetensors"}}'
    )


BAD_MODELS = {
    "truncated": (
        lambda model: os.truncate(model / "model.safetensors", 9000),
        "model.safetensors is truncated",
    ),
    "cut in the header": (lambda model: os.truncate(model / "model.safetensors", 99), "is truncated"),
    "lfs pointer": (
        write("model.safetensors", "version https://git-lfs.github.com/spec/v1\n"),
        "git lfs pull",
    ),
    "a web page": (write("model.safetensors", "<!DOCTYPE html><html>"), "does not start like a safetensors"),
    "no weights": (lambda model: (model / "model.safetensors").unlink(), 'model.init = "random"'),
    "missing shard": (lose_a_shard, "model-00002-of-00002.safetensors, which is missing"),
    "missing tensor": (tensors(**{NORM: None}), f"{NORM} is missing"),
    "quantized tensor": (tensors(**{NORM: np.ones(32, np.int8)}), "stored as I8"),
    "nan": (tensors(**{NORM: np.full(32, np.nan, np.float32)}), "NaN"),
    "head differs": (tensors(**{"lm_head.weight": np.ones((331, 32), np.float32)}), "tie_word_embeddings"),
    "other shape": (config(intermediate_size=50), "has shape [48, 32], but config.json calls for [50, 32]"),
    "fewer layers": (config(num_hidden_layers=1), "model.layers.1."),
    "small embedding": (
        config(vocab_size=300),
        "the tokenizer has 320 tokens, but the embedding has only 300",
    ),
    "other family": (config(model_type="jamba"), 'model_type = "jamba" is not supported'),
    "other rope": (config(rope_scaling={"type": "dynamic", "factor": 2}), 'rope_scaling.type = "dynamic"'),
    "two ropes": (
        config(rope_scaling={"type": "linear", "factor": 2}, rope_parameters={"rope_theta": 5e5}),
        "is ignored by transformers",
    ),
    "broken config": (write("config.json", '{\n"model_type": "llama",\n}'), "config.json:3"),
    "no tokenizer": (lambda model: (model / "tokenizer.json").rename(model / "tokenizer.model"), "python"),
}


def assert_refused(run, words, **options):
    message = run.train(status=2, **options).stderr
    assert words in message
    assert message.count("error:") == 1
    assert not run.out.exists()


@pytest.mark.parametrize("case", BAD_MODELS)
def test_a_bad_model(tmp_path, model, case):
    spoil, words = BAD_MODELS[case]
    spoil(model)
    assert_refused(Run(tmp_path, model), words)


@pytest.mark.parametrize(
    ("text", "words"), [("", "the corpus is empty"), ('{"text": "a"}\n{"text": "b\n', "text.jsonl:2")]
)
def test_a_bad_corpus(tmp_path, model, text, words):
    run = Run(tmp_path, model)
    run.corpus.write_text(text)
    assert_refused(run, words)


def test_a_mistyped_key(tmp_path, model):
    assert_refused(Run(tmp_path, model, {"optimizer.warmup_step": 1}), "warmup_steps")


def test_too_little_memory(tmp_path, model):
    edit_json(model / "config.json", hidden_size=1 << 16, intermediate_size=1 << 18, num_hidden_layers=100)
    assert_refused(Run(tmp_path, model, {"model.init": "random", "train.device": "cpu"}), "of memory")


def test_too_large_a_micro_batch(tmp_path, model):
    settings = {
        "train.global_batch": 10**6,
        "train.micro_batch": 10**6,
        "data.seq_len": 4096,
        "train.device": "cpu",
    }
    assert_refused(Run(tmp_path, model, settings), "set train.micro_batch = ")


def test_too_little_disk(tmp_path, model):
    edit_json(model / "config.json", vocab_size=10**6)
    settings = {"model.init": "random", "train.steps": 10**7, "checkpoint.every": 1, "checkpoint.keep": 10**6}
    assert_refused(Run(tmp_path, model, settings), "of disk space")


def test_a_device_that_is_not_there(tmp_path, model):
    hidden = {"ZE_AFFINITY_MASK": "99"}
    assert_refused(Run(tmp_path, model, {"train.device": "xpu"}), '"xpu" was asked for', env=hidden)


def test_a_folder_with_other_work_is_left_alone(tmp_path, model):
    run = Run(tmp_path, model)
    (run.out / "final").mkdir(parents=True)
    assert "set `out` to another folder" in run.train(status=2).stderr
    assert "holds no run" in refusal("status", run.out)
    assert [path.name for path in run.out.iterdir()] == ["final"]


def test_an_empty_prompt(model):
    assert "give some text" in refusal("generate", model, "--prompt", "")
