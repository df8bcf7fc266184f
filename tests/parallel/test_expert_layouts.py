"""Expert parallelism changes no result, with any other axis and however unevenly the tokens go."""

import os
import resource

import pytest
from safetensors.torch import load_file, save_file

from support.layouts import SETTINGS, STRICT, OneProcess, assert_lora_matches, layout, train_lora
from support.reference import ReferenceRun, assert_tensors_agree, changes_of
from support.runs import Run
from support.small_models import make_model


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    return OneProcess(tmp_path_factory)


@pytest.mark.parametrize(
    ("model", "text"),
    [
        ("mixtral", "t2 d4 e4 z1 sequence m1"),
        ("mixtral", "d8 e2 z2"),
        ("qwen3-moe", "p2 d4 e2 z3 c2 zero-bubble m1 selective"),
        ("olmoe", "d3 e3 z0 m2 full"),
        ("qwen3.5-moe", "t2 d2 e2 z3 m2 portable staged"),
        ("gemma4-moe", "t2 p2 d2 e2 z2 sequence m2 full"),
        ("gpt-oss", "t4 d2 z3 selective"),
        ("deepseek", "t2 p2 d2 e2 z1 c2 interleaved sequence m1"),
        ("deepseek-lite", "t2 d4 e2 z0 m1"),
        ("deepseek", "x2 d3 e3 z2 m2 gloo"),
        ("gpt-oss", "t2 x3 sequence m7 full"),
        ("olmoe", "d6 e2 s3 z3 m1"),
    ],
)
def test_a_layout_matches_one_process(one, tmp_path, model, text):
    one.assert_matches(one.train(tmp_path, model, layout(text)), model)


@pytest.mark.parametrize(
    ("model", "text"),
    [
        ("deepseek", "t2 d4 e2 z3 sequence"),
        ("gpt-oss", "p2 d3 e3 zero-bubble m1"),
        ("mixtral", "x2 d4 s2 z3"),
    ],
)
def test_lora_under_a_layout_matches_one_process(tmp_path, model, text):
    assert_lora_matches(train_lora(tmp_path, model, text), train_lora(tmp_path, model, ""))


@pytest.mark.parametrize("model", ["deepseek", "gpt-oss"])
def test_each_layout_resumes_the_checkpoint_of_another(one, tmp_path, model):
    run = Run(tmp_path, one.model(model), SETTINGS)
    for step, text in enumerate(["d4 e4 z1", "t2 d3 z3", "x2", "p2 d4 e2 s2 z2"], 1):
        run.train("--stop-after", step, changes=layout(text), env=STRICT)
    run.train(changes=layout("t3 d2 e2" if model == "deepseek" else "d5 e5"), env=STRICT)
    one.assert_matches(run, model)


def one_sided(folder, **keys):
    """Its routers send every token to the last expert alone."""
    make_model(folder, "gpt-oss", **{"num_local_experts": 8, "num_experts_per_tok": 1} | keys)
    tensors = load_file(folder / "model.safetensors")
    for name, tensor in tensors.items():
        if name.endswith("router.bias"):
            tensor[-1] = 100
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize("text", ["", "d4 e4 z3 full", "t2 p2 d2 e2 sequence zero-bubble m1"])
def test_a_router_that_sends_everything_to_one_expert(tmp_path, text):
    run = Run(tmp_path, one_sided(tmp_path / "model"), {"experts.balance": 0} | layout(text))
    run.train(env=STRICT)
    expected = ReferenceRun(run)
    assert run.metrics("expert_load") == [8] * 5
    assert run.metrics("loss") == pytest.approx(expected.losses, rel=1e-5)
    assert run.metrics("grad_norm") == pytest.approx(expected.norms, rel=1e-5)
    # A lone expert's weight is 1 whatever its score, so the router has no gradient but rounding.
    found, wanted = (
        {name: change for name, change in changes.items() if "router.bias" not in name}
        for changes in (changes_of(run, expected.initial), expected.changes)
    )
    assert_tensors_agree(found, wanted, 3e-4)


@pytest.mark.skipif("KEEL_SANITIZED" in os.environ, reason="a sanitizer reserves terabytes of addresses")
def test_running_out_of_memory_under_imbalance_says_so(tmp_path):
    """The last rank's experts take 4 GiB in the first layer, and a quarter of that is planned for."""
    model = one_sided(tmp_path / "model", intermediate_size=16384, hidden_size=8, num_hidden_layers=1)
    settings = {"data.seq_len": 256, "train.global_batch": 128, "train.steps": 1} | layout("d8 e8 m16")
    run = Run(tmp_path, model, settings, ["a b c " * 20000])
    limit = 4 * 2**30
    said = run.train(
        status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    ).stderr
    assert "sent this rank's experts 8.0 times their even share" in said
    assert len(run.events("failure")) == 1


@pytest.mark.parametrize("text", ["", "d2 e2 z3 selective", "t2 p2 sequence m1"])
def test_the_ledger_is_near_the_peak_of_a_rank_that_gets_twice_its_share(tmp_path, text):
    model = one_sided(tmp_path / "model", hidden_size=128, intermediate_size=256, num_hidden_layers=4)
    run = Run(tmp_path, model, {"train.steps": 2, "data.seq_len": 256} | layout(text), ["a b c " * 4000])
    run.train()
    planned = run.events("start")[0]["planned_tensor_bytes"]
    assert planned[-1] == pytest.approx(run.status()["peak_tensor_bytes"][-1], rel=0.05)
