"""Folders as transformers saves them are read, and exports mean the same in transformers 4 and 5."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from support.programs import keel, refusal
from support.reference import assert_neighbours, assert_tensors_agree, distance, keel_logits, load_model
from support.runs import Run, edit_json
from support.small_models import VARIANTS, WRAPPED, make_model

IDS = list(range(5, 300, 3))


def assert_logits_agree(folder):
    assert distance(keel_logits(folder, IDS), load_model(folder)(torch.tensor([IDS])).logits[0]) < 1e-4


def rewrite_weights(folder, change):
    path = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in change(load_file(path)).items()}
    save_file(tensors, path, {"format": "pt"})


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_sharded_files_in_each_type(tmp_path, dtype):
    source = make_model(tmp_path / "source", "gpt2", dtype, shard_size="50KB")
    assert len(list(source.glob("*.safetensors"))) > 3
    assert_logits_agree(source)

    keel("export", source, "--out", tmp_path / "out", "--shard-gb", 1e-4)
    assert len(list((tmp_path / "out").glob("*.safetensors"))) > 1
    assert {
        t.dtype for path in (tmp_path / "out").glob("*.safetensors") for t in load_file(path).values()
    } == {dtype}
    torch.testing.assert_close(
        load_model(tmp_path / "out").state_dict(), load_model(source).state_dict(), rtol=0, atol=0
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_export_rounds_to_a_neighbour_however_it_is_sharded(tmp_path, dtype):
    source = make_model(tmp_path / "source", "llama2")
    # Sizes from those that vanish in float16, through its subnormal ones, to its largest.
    scales = 2.0 ** torch.linspace(-28, 16, 72)
    rewrite_weights(source, lambda tensors: tensors | {"lm_head.weight": tensors["lm_head.weight"] * scales})
    keel("export", source, "--out", tmp_path / "out", "--dtype", dtype)
    stored = load_file(tmp_path / "out" / "model.safetensors")
    for name, exact in load_file(source / "model.safetensors").items():
        assert_neighbours(stored[name], exact)

    keel("export", source, "--out", tmp_path / "shards", "--dtype", dtype, "--shard-gb", 1e-5)
    shards = [load_file(file) for file in (tmp_path / "shards").glob("*.safetensors")]
    assert len(shards) > 3
    torch.testing.assert_close({k: t for one in shards for k, t in one.items()}, stored, rtol=0, atol=0)


@pytest.mark.parametrize("variant", ["llama2", "gpt2"])
def test_the_count_of_threads_changes_no_byte_of_an_export(tmp_path, variant):
    # The embedding takes several chunks.
    source = make_model(tmp_path / "source", variant, vocab_size=50_000)
    for threads in (1, 5):
        keel("export", source, "--out", tmp_path / f"{threads}", "--dtype", "bf16", "--threads", threads)
    one, five = (tmp_path / name / "model.safetensors" for name in "15")
    assert one.read_bytes() == five.read_bytes()
    stored = load_file(five)
    for name, exact in load_file(source / "model.safetensors").items():
        assert_neighbours(stored[name], exact)


def test_a_bare_gpt2_with_old_buffers(tmp_path):
    source = make_model(tmp_path, "gpt2")
    expected = keel_logits(source, IDS)
    buffers = {
        "h.0.attn.bias": torch.ones(1, 1, 4, 4, dtype=torch.bool),
        "h.0.attn.masked_bias": torch.tensor(-1e4),
    }
    rewrite_weights(
        source, lambda ts: {name.removeprefix("transformer."): t for name, t in ts.items()} | buffers
    )
    assert torch.equal(keel_logits(source, IDS), expected)


@pytest.mark.parametrize("keep_embedding", [True, False])
def test_a_tied_model_saved_with_its_head(tmp_path, keep_embedding):
    source = make_model(tmp_path, "llama3")
    expected = keel_logits(source, IDS)
    take = dict.get if keep_embedding else dict.pop
    rewrite_weights(
        source, lambda tensors: {"lm_head.weight": take(tensors, "model.embed_tokens.weight")} | tensors
    )
    assert torch.equal(keel_logits(source, IDS), expected)


@pytest.mark.parametrize(
    ("variant", "type_key"), [("llama3", "rope_type"), ("qwen2", "type"), ("llama-biases", "type")]
)
def test_the_spelling_of_transformers_4(tmp_path, variant, type_key):
    source = make_model(tmp_path, variant)
    expected = keel_logits(source, IDS)
    config = json.loads((source / "config.json").read_text())
    scaling = config.pop("rope_parameters")
    scaling[type_key] = scaling.pop("rope_type")
    config |= {
        "rope_theta": scaling.pop("rope_theta"),
        "rope_scaling": scaling,
        "torch_dtype": config.pop("dtype"),
    }
    config.pop("layer_types", None)
    (source / "config.json").write_text("\ufeff" + json.dumps(config, indent=2).replace("\n", "\r\n"))
    assert torch.equal(keel_logits(source, IDS), expected)


def test_final_keeps_the_tokenizer_the_unknown_keys_and_the_type(tmp_path):
    source = make_model(tmp_path / "source", "llama3", torch.bfloat16)
    edit_json(source / "config.json", our_lab={"note": "grüezi", "list": [1, 2.5]})
    (source / "tokenizer_config.json").write_bytes(b'{ "eos_token" :"</s>", "our_lab": 7}\r\n')
    (source / "chat_template.jinja").write_text("{{ messages }}")
    run = Run(tmp_path, source, {"export.dtype": None})
    run.train()
    final = run.out / "final"
    for name in ("tokenizer.json", "chat_template.jinja", "generation_config.json"):
        assert (final / name).read_bytes() == (source / name).read_bytes()
    assert (
        json.loads((source / "config.json").read_text()).items()
        <= json.loads((final / "config.json").read_text()).items()
    )
    assert json.loads((final / "tokenizer_config.json").read_text())["our_lab"] == 7
    assert {tensor.dtype for tensor in load_file(final / "model.safetensors").values()} == {torch.bfloat16}


IN_VERSION_4 = """
import sys, torch, transformers
sys.modules["kernels"] = None
assert transformers.__version__.startswith("4.")
for folder in sys.argv[2:]:
    kind = "ImageTextToText" if "vision" in folder.rpartition("/")[2] else "CausalLM"
    model, report = getattr(transformers, "AutoModelFor" + kind).from_pretrained(
        folder, attn_implementation="eager", output_loading_info=True
    )
    # A tower has the names of its source, which version 5 saved.
    assert all("vision_tower" in name for names in report.values() for name in names), report
    torch.save(model.float()(torch.tensor([eval(sys.argv[1])])).logits[0].detach(), folder + ".logits")
"""


def test_exports_give_the_same_logits_in_transformers_4_and_5(tmp_path):
    theta = {"rope_parameters": {"rope_type": "default", "rope_theta": 300.0}}
    only_in_5 = ("ministral3", "mistral3", "gemma4", "qwen3.5")
    variants = [variant for variant in VARIANTS | WRAPPED if not variant.startswith(only_in_5)]
    for variant in variants:
        source = make_model(tmp_path / "source" / variant, variant, **theta if variant == "mistral" else {})
        keel("export", source, "--out", tmp_path / variant)
    older = {"PYTHONPATH": str(Path(sys.prefix) / "transformers4")}
    folders = [tmp_path / variant for variant in variants]
    subprocess.run(
        [sys.executable, "-c", IN_VERSION_4, str(IDS), *folders], env=os.environ | older, check=True
    )
    for variant in variants:
        expected = load_model(tmp_path / "source" / variant)(torch.tensor([IDS])).logits[0]
        assert distance(torch.load(tmp_path / f"{variant}.logits"), expected) < 1e-5, variant
        assert distance(load_model(tmp_path / variant)(torch.tensor([IDS])).logits[0], expected) < 1e-6, (
            variant
        )


def test_the_conversion_command_works(tmp_path):
    source = make_model(tmp_path / "it's a model", "llama2")
    expected = load_file(source / "model.safetensors")
    torch.save(expected, source / "pytorch_model.bin")
    (source / "model.safetensors").rename(tmp_path / "moved")
    command = refusal("export", source, "--out", tmp_path / "out").splitlines()[-1]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(command, shell=True, check=True, env=os.environ | {"PATH": path})
    keel("export", source, "--out", tmp_path / "out")
    assert_tensors_agree(load_file(tmp_path / "out" / "model.safetensors"), expected, 1e-9)


@pytest.mark.parametrize("variant", ["llama-biases", "gpt2"])
def test_random_weights_are_drawn_as_in_transformers(tmp_path, variant):
    source = make_model(tmp_path / "source", variant, initializer_range=0.05)
    (source / "model.safetensors").unlink()
    run = Run(tmp_path, source, {"model.init": "random", "train.steps": 1, "optimizer.lr": 1e-12})
    run.train()
    found = load_model(run.out / "final")
    expected = type(found)(found.config).state_dict()
    for name, tensor in found.state_dict().items():
        assert tensor.mean().item() == pytest.approx(expected[name].mean().item(), abs=0.008), name
        assert tensor.std().item() == pytest.approx(expected[name].std().item(), rel=0.08, abs=1e-6), name
    starts = torch.stack([tensor.flatten()[:1500] for tensor in found.parameters() if tensor.dim() == 2])
    assert (starts.corrcoef() - torch.eye(len(starts))).abs().max() < 0.12


@pytest.mark.parametrize("variant", ["apertus", "gemma3", "gemma4-small", "qwen3.5"])
def test_random_vectors_and_buffers_start_as_in_transformers(tmp_path, variant):
    source = make_model(tmp_path / "source", variant, linear_num_value_heads=240)
    run = Run(tmp_path, source, {"model.init": "random", "train.steps": 1, "optimizer.schedule": "linear"})
    run.train()
    found = load_model(run.out / "final")
    expected = type(found)(found.config).state_dict()
    for name, tensor in found.state_dict().items():
        if name.endswith("A_log"):
            uniform = torch.linspace(0.01, 16, len(tensor))
            assert (tensor.exp().sort().values - uniform).abs().max() < 0.13 * 16, "Kolmogorov's test at 0.1%"
        elif tensor.dim() <= 1:
            torch.testing.assert_close(tensor, expected[name], msg=name)
        else:
            assert tensor.std().item() == pytest.approx(expected[name].std().item(), rel=0.12), name
