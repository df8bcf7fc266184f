"""keel plan on mixtures of experts."""

import json

import pytest

from support.programs import keel, keel_json, refusal
from support.runs import Run, edit_json

CONFIG = {
    "model_type": "mixtral",
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 2048,
    "num_hidden_layers": 8,
    "num_attention_heads": 32,
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
}
EXPERT = 3 * 4096 * 2048


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    job = ["--cluster", "h100", "--devices", 32, "--seq-len", 4096, "--global-batch", 64]
    return ["plan", tmp_path, *job]


def test_the_search_tries_expert_degrees_and_counts_active_parameters(plan):
    lines = keel_json(*plan)
    assert {line["expert"] for line in lines} == {1, 2, 4, 8, 16, 32}
    assert all(line["data"] % line["expert"] == 0 for line in lines)
    best = lines[0]
    assert best["parameters"] - best["active_parameters"] == 8 * 28 * EXPERT
    flops = 6 * (best["active_parameters"] - 32000 * 4096) + 12 * 8 * 4096 * 4096
    assert best["mfu"] == pytest.approx(flops * best["tokens_per_second"] / (32 * 989e12), rel=1e-3)
    assert f"--set parallel.expert={best['expert']}" in keel(*plan).stdout


def test_an_all_to_all_costs_by_where_its_ranks_lie(plan):
    fixed = ["--data", 32, "--zero", 1, "--micro-batch", 1, "--recompute", "none", "--all"]
    lines = {line["expert"]: line for line in keel_json(*plan, *fixed)}
    seconds = {degree: line["seconds"]["expert"] for degree, line in lines.items()}
    assert seconds[1] == 0
    # Within a node the share that leaves a rank grows from 3/4 to 7/8. Beyond it, NICs are far slower.
    assert seconds[8] / seconds[4] == pytest.approx(7 / 6, rel=0.05)
    assert seconds[16] > 3 * seconds[8]
    saved = lines[1]["memory_gib"]["weights"] - lines[8]["memory_gib"]["weights"]
    assert saved * 2**30 == pytest.approx(8 * 28 * EXPERT * 2, rel=1e-3)


def test_a_degree_that_cannot_be_is_refused(plan):
    assert "must divide the data degree" in refusal(*plan, "--expert", 3)
    assert "has no experts" in refusal("plan", "llama3-8b", *plan[2:], "--expert", 2)


def test_a_table_of_runs_names_a_config(plan, tmp_path):
    table = tmp_path / "runs.csv"
    header = (
        "config,seq_len,accelerator,gpus,tp,pp,ep,zero_stage,micro_batch,global_batch,recompute,framework\n"
    )
    table.write_text(header + "config.json,4096,H100,32,1,1,8,1,1,64,none,keel\n")
    fixed = ["--data", 32, "--expert", 8, "--zero", 1, "--micro-batch", 1, "--recompute", "none"]
    [found], [expected] = keel_json("plan", "--runs", table), keel_json(*plan, *fixed)
    assert found["peak_memory_gib"] == pytest.approx(expected["peak_memory_gib"], rel=1e-3)
    for row, words in [
        ("lost.json,4096,H100,32,1,1,8,1,1,64,none,keel", "runs.csv:2: its config"),
        ("config.json,4096,H100,32,2,1,32,1,1,64,none,keel", "ep = 32 does not divide"),
        ("config.json,4096,H100,64,1,1,64,1,1,64,none,nemo", "ep = 64 is more than"),
    ]:
        table.write_text(header + row)
        assert words in refusal("plan", "--runs", table)
    table.write_text(header + "config.json,4096,H100,32,2,1,32,1,1,64,none,nemo")
    assert keel_json("plan", "--runs", table)[0]["step_seconds"] > 0


def test_a_recipe_trains_under_the_planners_choice(tmp_path, model):
    edit_json(model / "config.json", model_type="mixtral", num_local_experts=4)
    auto = {"parallel.auto": True, "parallel.devices": 2, "parallel.cluster": "h100", "parallel.expert": 2}
    run = Run(tmp_path, model, {"model.init": "random", "train.steps": 1} | auto)
    assert keel_json("train", run.recipe, "--dry-run")[0]["plan"]["expert"] == 2
    assert "data 2" in run.train().stderr
    assert "expert 2" in json.loads((run.out / "run.json").read_text())["layout"]
