"""Snapshots along a run, and new runs that branch from its checkpoints."""

import json
import shutil

import pytest

from support.programs import keel, keel_json, refusal
from support.runs import Run

SETTINGS = {"train.steps": 8, "train.dropout": 0.1, "checkpoint.every": 3, "checkpoint.keep": 2}


@pytest.fixture
def parent(tmp_path, model):
    run = Run(tmp_path / "parent", model, SETTINGS | {"checkpoint.snapshot_every": 2})
    run.train("--stop-after", 6)
    return run


def test_a_branch_with_the_same_recipe_is_the_same_run(tmp_path, parent):
    branch = Run(tmp_path / "branch", "../parent/run@4", SETTINGS)
    branch.train("--stop-after", 5)
    parent.train()
    record = json.loads((branch.out / "run.json").read_text())["parent"]
    assert (record["run"], record["step"]) == (str(parent.out), 4)
    expected = parent.final_bytes(), parent.metrics()[4:]
    shutil.rmtree(parent.out)
    branch.train()
    assert branch.final_bytes() == expected[0]
    for key in ("step", "loss", "tokens"):
        assert branch.metrics(key) == [line[key] for line in expected[1]]


def test_a_branch_with_another_rate_and_batch_goes_on_where_its_parent_was(tmp_path, parent):
    branch = Run(
        tmp_path / "branch", "../parent/run@4", SETTINGS | {"train.global_batch": 2, "optimizer.lr": 1e-3}
    )
    fed = keel_json("batches", branch.recipe)
    assert [row["step"] for row in fed] == [5, 5, 6, 6, 7, 7, 8, 8]
    assert [row["input_ids"] for row in fed] == [
        row["input_ids"] for row in keel_json("batches", parent.recipe)[16:24]
    ]
    branch.train()
    assert branch.metrics("lr") == [1e-3] * 4
    assert branch.metrics("tokens")[-1] == parent.metrics("tokens")[5]


def test_a_branch_must_have_steps_left(tmp_path, parent):
    branch = Run(tmp_path / "branch", "../parent/run@6", {"train.steps": 5})
    assert 'model.init = "weights"' in branch.train(status=2).stderr


def test_snapshots_outlive_their_checkpoints_and_hold_only_weights(tmp_path, parent, model):
    status = parent.status()
    assert (status["checkpoints"], status["snapshots"]) == ([4, 6], [2, 4, 6])
    kept = parent.out / "snapshots" / "step-00000002"
    assert sorted(file.name for file in kept.iterdir()) == [
        "checksums.txt",
        "manifest.json",
        "weight-00000.safetensors",
    ]
    keel("export", f"{parent.out}@2", "--out", tmp_path / "exported")
    short = Run(tmp_path / "short", model, SETTINGS | {"train.steps": 2})
    short.train()
    assert (tmp_path / "exported" / "model.safetensors").read_bytes() == short.final_bytes()
    assert "no optimizer state" in refusal(
        "train", Run(tmp_path / "branch", "../parent/run@2", SETTINGS).recipe
    )
