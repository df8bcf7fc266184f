"""Experts are read as they are published, and written as they were read."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoTokenizer
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from support.adapters import load_adapter, logits, make_adapter, trained_tensors
from support.data_rules import documents
from support.programs import keel, refusal
from support.reference import assert_neighbours, distance, keel_logits, load_model, step_loss, steps_of
from support.runs import Run, edit_json
from support.small_models import MIXTURES, WRAPPED_MIXTURES, make_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

IDS = [7, 320, 40, 222, 5, 310, 41, 9, 100, 3]


def stored(folder):
    return {
        name: one.clone() for file in folder.glob("*.safetensors") for name, one in load_file(file).items()
    }


def store(folder, tensors):
    save_file(
        {name: one.contiguous() for name, one in tensors.items()},
        folder / "model.safetensors",
        {"format": "pt"},
    )


def fuse(folder, turned=False):
    """As transformers 5 holds them in memory."""
    tensors = load_model(folder).state_dict()
    if 'tie_word_embeddings": true' in (folder / "config.json").read_text():
        del tensors["lm_head.weight"]
    store(
        folder, {name: one.mT if turned and name.endswith("_proj") else one for name, one in tensors.items()}
    )


FORMS = [
    *((variant, None) for variant in MIXTURES | WRAPPED_MIXTURES),
    *((variant, False) for variant in ("mixtral", "granite-moe", "deepseek", "qwen3.5-moe-vision")),
    ("qwen3-moe-vision", True),
    ("qwen3-moe-vision", False),
]


@pytest.mark.parametrize(("variant", "turned"), FORMS)
def test_a_run_writes_the_tensors_that_its_source_had(tmp_path, variant, turned):
    source = make_model(tmp_path / "source", variant)
    expected = logits(load_model(source), IDS)
    if turned is not None:
        fuse(source, turned)
    assert distance(keel_logits(source, IDS), expected) < 1e-4
    before = stored(source)
    # The last step's rate is 0, and so the weights stay.
    settings = {"train.steps": 1, "optimizer.schedule": "linear", "experts.balance": 0}
    run = Run(tmp_path, source, settings)
    run.train()
    shutil.rmtree(source)
    keel("export", f"{run.out}@1", "--out", tmp_path / "shards", "--shard-gb", 1e-4)
    for folder in (run.out / "final", tmp_path / "shards"):
        torch.testing.assert_close(stored(folder), before, rtol=0, atol=0)
    assert distance(logits(load_model(tmp_path / "shards"), IDS), expected) < 1e-6


IN_VERSION_4 = """
import sys, torch, transformers
sys.modules["kernels"] = None
assert transformers.__version__.startswith("4.")
for folder in sys.argv[2:]:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    torch.save(model.float()(torch.tensor([eval(sys.argv[1])])).logits[0].detach(), folder + "/logits")
"""


def test_random_weights_take_the_published_form_which_transformers_4_loads(tmp_path):
    folders = []
    for variant in ("mixtral", "qwen3-moe", "olmoe", "granite-moe", "gpt-oss", "deepseek"):
        # Version 4 has gpt-oss's limit written in its code.
        source = make_model(tmp_path / variant / "source", variant, swiglu_limit=7.0, initializer_range=0.1)
        names = stored(source).keys()
        (source / "model.safetensors").unlink()
        run = Run(tmp_path / variant, source, {"model.init": "random", "train.steps": 1})
        run.train()
        assert stored(run.out / "final").keys() == names
        folders.append(run.out / "final")
    older = {"PYTHONPATH": str(Path(sys.prefix) / "transformers4")}
    subprocess.run(
        [sys.executable, "-c", IN_VERSION_4, str(IDS), *folders], env=os.environ | older, check=True
    )
    for folder in folders:
        assert distance(keel_logits(folder, IDS), torch.load(folder / "logits")) < 1e-4, folder


def to_fp8(tensors, block):
    """The tensors in blocks with one scale each, and the numbers that those stand for."""
    quantized, wide = {}, {}
    for name, one in tensors.items():
        quantized[name] = wide[name] = one
        if "proj" not in name or one.dim() < 2:
            continue
        rows, columns = block or one.shape[-2:]
        scales = (
            torch.rand(*one.shape[:-2], -(-one.shape[-2] // rows), -(-one.shape[-1] // columns)) / 100 + 2e-3
        )
        spread = scales.repeat_interleave(rows, -2).repeat_interleave(columns, -1)
        spread = spread[..., : one.shape[-2], : one.shape[-1]]
        quantized[name] = (one / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
        quantized[name + ("_scale_inv" if block else "_scale")] = scales if block else scales.squeeze()
        wide[name] = quantized[name].float() * spread
    return quantized, wide


def assert_widens(tmp_path, source, quantized, wide, config):
    """Gives the tensors that a run exports."""
    store(source, wide)
    plain = shutil.copytree(source, tmp_path / "plain")
    store(source, quantized)
    edit_json(source / "config.json", quantization_config=config)
    assert distance(keel_logits(source, IDS), logits(load_model(plain), IDS)) < 1e-4
    settings = {"train.steps": 1, "optimizer.schedule": "linear", "export.dtype": None, "experts.balance": 0}
    run = Run(tmp_path, source, settings | {"parallel.tensor": 2, "parallel.data": 3, "parallel.zero": 3})
    run.train()
    assert run.metrics("loss") == pytest.approx(
        [step_loss(load_model(plain), steps_of(run)[0]).item()], rel=1e-5
    )
    assert "quantization_config" not in (run.out / "final" / "config.json").read_text()
    after = stored(run.out / "final")
    assert after.keys() == wide.keys()
    for name, one in after.items():
        assert one.dtype == (torch.float32 if "correction_bias" in name else torch.bfloat16)
        assert_neighbours(one, wide[name].float())
    load_model(run.out / "final")
    return after


@pytest.mark.parametrize(
    ("variant", "block", "fused"),
    [("deepseek", [16, 32], False), ("qwen3-moe", [8, 8], True), ("llama2", None, False)],
)
def test_fp8_is_widened(tmp_path, variant, block, fused):
    source = make_model(tmp_path / "source", variant)
    if fused:
        fuse(source)
    later = (
        {"model.layers.3.mlp.experts.0.up_proj.weight": torch.rand(21, 72)} if variant == "deepseek" else {}
    )
    quantized, wide = to_fp8(stored(source) | later, block)
    if block is None:
        quantized["model.layers.0.mlp.up_proj.activation_scale"] = torch.tensor(0.1)
    config = {"quant_method": "fp8", "weight_block_size": block}
    assert_widens(tmp_path, source, quantized, wide, config)
    if block:
        edit_json(source / "config.json", quantization_config=config | {"weight_block_size": [4, 4]})
        assert "do not fit quantization_config" in refusal("export", source, "--out", tmp_path / "out")
    store(source, {name: one for name, one in quantized.items() if "_scale" not in name})
    assert "are missing" in refusal("export", source, "--out", tmp_path / "out")


def test_mxfp4_is_widened(tmp_path):
    source = make_model(tmp_path / "source", "gpt-oss", hidden_size=64, intermediate_size=64)
    quantized, wide = stored(source), stored(source)
    for name in [name for name in wide if name.endswith("_proj")]:
        experts, inputs, outputs = quantized.pop(name).shape
        blocks = quantized[name + "_blocks"] = torch.randint(256, (experts, outputs, inputs // 32, 16)).byte()
        scales = quantized[name + "_scales"] = torch.randint(120, 124, blocks.shape[:-1]).byte()
        wide[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    after = assert_widens(tmp_path, source, quantized, wide, {"quant_method": "mxfp4"})
    assert all(after[name].float().equal(wide[name]) for name in wide if name.endswith("_proj"))


@pytest.mark.parametrize(
    ("variant", "name"),
    [
        ("deepseek", "model.layers.3.eh_proj.weight"),
        ("qwen3.5-moe", "mtp.layers.0.mlp.experts.0.up_proj.weight"),
    ],
)
def test_tensors_for_multi_token_prediction_pass_through(tmp_path, variant, name):
    source = make_model(tmp_path / "source", variant)
    later = torch.rand(72, 144).half()
    store(source, stored(source) | {name: later})
    run = Run(tmp_path, source, {"train.steps": 1})
    run.train()
    torch.testing.assert_close(stored(run.out / "final")[name], later, rtol=0, atol=0)


def test_a_last_layer_is_not_taken_for_one_of_those(tmp_path):
    source = make_model(tmp_path / "source", "deepseek")
    edit_json(source / "config.json", num_hidden_layers=2)
    assert "holds model.layers.2, which" in refusal("export", source, "--out", tmp_path / "out")


def test_kimi_loads_without_its_makers_code(tmp_path):
    rope = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 4.0, "mscale": 1.0, "mscale_all_dim": 0}
    source = make_model(tmp_path / "source", "deepseek", rope_parameters=rope)
    expected = logits(load_model(source), IDS)
    edit_json(source / "config.json", model_type="kimi_k2", auto_map={"AutoConfig": "configuration.Config"})
    keel("export", source, "--out", tmp_path / "out")
    assert AutoConfig.from_pretrained(tmp_path / "out", trust_remote_code=True).model_type == "deepseek_v3"
    assert distance(logits(load_model(tmp_path / "out"), IDS), expected) < 1e-6
    assert distance(keel_logits(source, IDS), expected) < 1e-4


@pytest.mark.parametrize("variant", [*MIXTURES, *WRAPPED_MIXTURES])
def test_auto_tokenizer_gives_the_ids_that_were_trained(tmp_path, variant):
    source = make_model(tmp_path / "source", variant)
    keel("export", source, "--out", tmp_path / "out")
    text = " ".join(documents(5)) + " 2026's e\u0301  end"
    expected = Tokenizer.from_file(str(source / "tokenizer.json")).encode(text).ids
    assert AutoTokenizer.from_pretrained(tmp_path / "out").encode(text) == expected


@pytest.mark.parametrize("variant", WRAPPED_MIXTURES)
def test_random_weights_give_a_wrappers_text_model(tmp_path, variant):
    source = make_model(tmp_path / "source", variant)
    run = Run(
        tmp_path,
        source,
        {"model.init": "random", "train.steps": 1, "optimizer.schedule": "linear"} | {"experts.balance": 0},
    )
    run.train()
    loss = step_loss(load_model(run.out / "final"), steps_of(run)[0])
    assert run.metrics("loss") == pytest.approx([loss.item()], rel=1e-5)


def test_a_missing_expert_is_named(tmp_path):
    source = make_model(tmp_path / "source", "qwen3-moe")
    lost = "model.layers.2.mlp.experts.4.up_proj.weight"
    store(source, {name: one for name, one in stored(source).items() if name != lost})
    assert f"{lost} is missing" in refusal("export", source, "--out", tmp_path / "out")


@pytest.mark.parametrize(
    ("variant", "targets"),
    [
        *((variant, None) for variant in [*MIXTURES, "qwen3.5-moe-vision"]),
        ("mixtral", ["w1", "w3"]),
        ("deepseek", ["down_proj", "gate", "kv_b_proj"]),
    ],
)
def test_an_adapter_reaches_the_experts_and_loads_in_peft(tmp_path, variant, targets):
    source = make_model(tmp_path / "source", variant)
    settings = {"lora.rank": 3, "lora.dropout": 0.1, "lora.targets": targets, "train.steps": 2}
    run = Run(tmp_path, source, settings)
    run.train()
    adapter = stored(run.out / "adapter")
    assert all(one.any() for one in adapter.values())
    assert any(".experts." in name for name in adapter)
    found = logits(load_adapter(run.out / "adapter", load_model(source)), IDS)
    assert distance(found, logits(load_model(source), IDS)) > 0.01
    assert distance(found, logits(load_model(run.out / "final"), IDS)) < 1e-4
    keel("export", run.out / "adapter", "--out", tmp_path / "merged")
    assert distance(found, logits(load_model(tmp_path / "merged"), IDS)) < 1e-4


STACKS = {"target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}


@pytest.mark.parametrize(
    ("variant", "keys"),
    [
        ("qwen3-moe", {"target_modules": "all-linear"}),
        ("gpt-oss", STACKS | {"target_modules": "all-linear"}),
        ("gemma4-moe", STACKS | {"target_modules": "all-linear"}),
        ("qwen3.5-moe", STACKS | {"target_modules": "all-linear"}),
        (
            "deepseek",
            {"target_modules": ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "down_proj"]},
        ),
    ],
)
def test_an_adapter_of_peft_trains_on_as_in_peft(tmp_path, variant, keys):
    source = make_model(tmp_path / "source", variant)
    model = make_adapter(tmp_path / "adapter", source, **keys)
    settings = {"train.steps": 1, "optimizer.eps": 1e3, "optimizer.lr": 1e3, "optimizer.weight_decay": 0}
    settings |= {"optimizer.clip": 0, "experts.balance": 0, "lora.dropout": 0}
    run = Run(tmp_path, tmp_path / "adapter", settings)
    run.train()
    loss = step_loss(model, steps_of(run)[0])
    loss.backward()
    assert run.metrics("loss") == pytest.approx([loss.item()], rel=1e-5)
    after = stored(run.out / "adapter")
    tensors = {name.replace(".default", ""): one for name, one in trained_tensors(model).items()}
    assert after.keys() == tensors.keys()
    for name, one in tensors.items():
        assert distance(after[name] - one, -one.grad / (1 + one.grad.abs() / 1e3)) < 1e-4, name
