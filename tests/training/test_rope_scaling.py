"""A recipe's model.rope_scaling, against transformers and PEFT."""

import pytest

from support.adapters import load_adapter, logits
from support.reference import distance, load_model, step_loss, steps_of
from support.runs import Run
from support.small_models import make_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

IDS = [7, 330, 40, 222, 5, 310, 41, 9, 100, 3]
LORA = {"lora.rank": 4, "lora.alpha": 6}


def rope_of(model):
    parameters = model.config.get_text_config().rope_parameters
    return parameters.get("full_attention", parameters)


@pytest.mark.parametrize(
    ("variant", "keys", "context"),
    [
        ("llama2", {"rope_type": "yarn", "factor": 4.0}, 1024),
        ("llama2", {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 32}, 256),
        ("llama3", {"type": "linear", "factor": 8.0}, 512),
        ("neox", {"rope_type": "linear", "factor": 2.0, "rope_theta": 40.0}, 512),
        ("apertus", {"rope_type": "default", "rope_theta": 90.0, "max_position_embeddings": 300}, 300),
        ("gemma3", {"rope_type": "yarn", "factor": 8.0}, 512),
        ("olmo3", {"rope_type": "linear", "factor": 2.0, "rope_theta": 40.0}, 128),
        ("ministral3", {"rope_type": "linear", "factor": 2.0}, 32),
        ("qwen3.5", {"rope_type": "yarn", "factor": 4.0, "rope_theta": 5.0}, 1024),
        ("qwen2.5-vision", {"rope_type": "yarn", "factor": 4.0}, 1024),
        ("qwen2", {"rope_type": "default", "rope_theta": 1e6, "max_position_embeddings": 999}, 999),
    ],
)
def test_a_recipe_scales_rope_and_the_export_records_it(tmp_path, variant, keys, context):
    base = make_model(tmp_path / "base", variant)
    settings = {f"model.rope_scaling.{key}": value for key, value in keys.items()}
    # The only step's rate is 0, so the export is the model that computed the loss.
    settings |= {"train.steps": 1, "optimizer.schedule": "linear", "data.isolate_documents": False}
    run = Run(tmp_path, base, settings | (LORA if "type" in keys else {}))
    run.train()
    model = load_model(run.out / "final")
    assert model.config.get_text_config().max_position_embeddings == context
    recorded = rope_of(model)
    assert recorded["rope_type"] == keys.get("rope_type", keys.get("type"))
    assert recorded.get("factor") == keys.get("factor")
    assert recorded["rope_theta"] == keys.get("rope_theta", rope_of(load_model(base))["rope_theta"])
    rows = steps_of(run)[0]
    assert run.metrics("loss") == pytest.approx([step_loss(model, rows).item()], rel=1e-5)
    assert run.metrics("loss") != pytest.approx([step_loss(load_model(base), rows).item()], rel=1e-4)
    if "type" in keys:
        assert distance(logits(load_adapter(run.out / "adapter"), IDS), logits(model, IDS)) < 1e-4


@pytest.mark.parametrize("variant", ["deepseek", "gpt-oss"])
def test_the_yarn_that_a_model_has_already_changes_nothing(tmp_path, variant):
    base = make_model(tmp_path / "base", variant)
    settings = {"model.rope_scaling.rope_type": "yarn", "model.rope_scaling.factor": 4.0}
    run = Run(
        tmp_path, base, settings | {"train.steps": 1, "optimizer.schedule": "linear", "experts.balance": 0}
    )
    run.train()
    assert distance(logits(load_model(run.out / "final"), IDS), logits(load_model(base), IDS)) < 1e-6
