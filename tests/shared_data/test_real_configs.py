"""The planner counts the parameters of published configs as transformers does."""

import json

import pytest
import torch
from transformers import AutoConfig

from support.programs import SHARED, keel_json, refusal
from support.reference import text_parameters
from support.small_models import VARIANTS, WRAPPED, auto_class

JOB = ("--cluster", "h100", "--devices", 64, "--seq-len", 1024, "--global-batch", 64, "--top", 1)
FAMILIES = sorted({variant[0] for variant in (VARIANTS | WRAPPED).values()} - {"granitemoehybrid"})


def counted(folder):
    config = AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        return sum(one.numel() for one in text_parameters(auto_class(config).from_config(config)).values())


def planned(folder):
    return keel_json("plan", folder, *JOB)[0]["parameters"]


@pytest.mark.parametrize("name", ["apertus-70b", "gemma3-27b", "granite4-8b", "phi3-mini", "qwen3.5-27b"])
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


@pytest.mark.parametrize(
    ("name", "words"),
    [("gemma4-26b-a4b", "text_config.num_experts = 128"), ("deepseek-v3", "CONTRIBUTING.md")],
)
def test_what_is_not_supported_is_named(name, words):
    assert words in refusal("plan", SHARED / "models" / name, *JOB)
