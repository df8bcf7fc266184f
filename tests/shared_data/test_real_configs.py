"""The planner counts the parameters of published configs as transformers does."""

import json

import pytest
import torch
from transformers import AutoConfig

from support.programs import SHARED, keel_json, refusal
from support.reference import text_parameters
from support.small_models import MIXTURES, VARIANTS, WRAPPED, WRAPPED_MIXTURES, auto_class

JOB = ("--cluster", "h100", "--devices", 512, "--seq-len", 1024, "--global-batch", 512, "--top", 1)
SMALL = VARIANTS | WRAPPED | MIXTURES | WRAPPED_MIXTURES
FAMILIES = sorted({variant[0] for variant in SMALL.values()} - {"granitemoehybrid"})


def counted(folder):
    config = AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        return sum(one.numel() for one in text_parameters(auto_class(config).from_config(config)).values())


def planned(folder):
    return keel_json("plan", folder, *JOB)[0]["parameters"]


@pytest.mark.parametrize(
    "name", ["apertus-70b", "gemma3-27b", "granite4-8b", "phi3-mini", "qwen3.5-27b", "qwen3.5-35b-a3b"]
)
def test_published_configs_quantized_or_not(tmp_path, name):
    folder = SHARED / "models" / name
    config = json.loads((folder / "config.json").read_text())
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"quantization_config": {"quant_method": "fp8"}})
    )
    assert planned(folder) == planned(tmp_path) == counted(folder)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_default_configs_of_transformers(tmp_path, family):
    AutoConfig.for_model(family).save_pretrained(tmp_path)
    assert planned(tmp_path) == counted(tmp_path)


# The billions of active parameters that their makers state; gpt-oss's leave out the embedding's 0.6.
@pytest.mark.parametrize(
    ("name", "active"),
    [
        ("mixtral-8x7b", 12.9),
        ("qwen3-30b-a3b", 3.3),
        ("deepseek-v3", 37),
        ("gpt-oss-20b", 3.6 + 0.6),
        ("gemma4-26b-a4b", 3.8),
    ],
)
def test_published_mixtures(name, active):
    [best] = keel_json("plan", SHARED / "models" / name, *JOB)
    assert best["parameters"] == counted(SHARED / "models" / name)
    assert best["active_parameters"] / 1e9 == pytest.approx(active, rel=0.02)


def test_what_is_not_supported_is_named(tmp_path):
    AutoConfig.for_model("jamba").save_pretrained(tmp_path)
    assert "CONTRIBUTING.md" in refusal("plan", tmp_path, *JOB)
