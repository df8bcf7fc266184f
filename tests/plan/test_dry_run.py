"""keel train --dry-run for a cluster that is not at hand."""

import json

import pytest

from support.programs import ROOT, keel_json, refusal
from support.runs import Run, flatten

GPT3 = ROOT / "examples" / "swiss" / "gpt3-175b.json"
LARGE = {
    "model.init": "random",
    "model.config": str(GPT3),
    "data.seq_len": 2048,
    "train.steps": None,
    "train.tokens": 300_000_000_000,
    "train.global_batch": 1536,
    "train.precision": "bf16",
    "train.device": "xpu",
    "train.recompute": "full",
    "parallel.cluster": "supermuc-ng2",
    "parallel.tensor": 8,
    "parallel.pipeline": 16,
    "parallel.data": 8,
}


def test_it_costs_the_recipe_s_own_layout_as_keel_plan_does(tmp_path, model):
    run = Run(tmp_path, model, LARGE | {"train.micro_batch": 2})
    result = run.train("--dry-run", "--json")
    # Brown et al. (2020), table D.1: 174,600M parameters and 3.14e23 FLOP, the latter without attention.
    assert "174,604,259,328 parameters" in result.stderr
    assert "3.2e+23 FLOP" in result.stderr
    flags = (
        "--cluster supermuc-ng2 --devices 1024 --seq-len 2048 --global-batch 1536 --tokens 300B --tensor 8"
    )
    flags += " --pipeline 16 --zero 1 --schedule 1f1b --micro-batch 2 --recompute full --sequence false"
    (planned,) = keel_json("plan", "gpt3-175b", *flags.split())
    costed = json.loads(result.stdout)["plan"]
    for field in ("step_seconds", "peak_memory_gib", "days", "device_hours", "energy_mwh"):
        assert costed[field] == pytest.approx(planned[field], rel=1e-3)
    assert not run.out.exists()


def test_a_layout_that_does_not_fit_there_is_refused(tmp_path, model):
    run = Run(tmp_path, model, LARGE)
    assert "no layout fits" in refusal("train", run.recipe, "--dry-run", *flatten({"parallel.pipeline": 1}))


def test_missing_weights_are_said_to_be_unchecked(tmp_path, model):
    (model / "model.safetensors").unlink()
    run = Run(tmp_path, model)
    run.train("--dry-run", status=2)
    assert "has no weights" in run.train("--dry-run", changes={"parallel.cluster": "h100"}).stderr


def test_another_shape_trains_and_resumes_with_the_model_s_tokenizer(tmp_path, model):
    config = json.loads((model / "config.json").read_text())
    shape = {"model_type": "gpt2", "n_layer": 1, "n_embd": 16, "n_head": 2, "n_positions": 48}
    (tmp_path / "shape.json").write_text(json.dumps(shape | {"vocab_size": config["vocab_size"]}))
    run = Run(tmp_path, model, {"model.config": "shape.json"})
    assert 'set init = "random"' in run.train(status=2).stderr
    run.train("--stop-after", 2, changes={"model.init": "random"})
    run.train(changes={"model.init": "random"})
    final = json.loads((run.out / "final" / "config.json").read_text())
    assert (final["n_embd"], final["eos_token_id"]) == (16, config["eos_token_id"])
