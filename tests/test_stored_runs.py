"""A run that version 1 began goes on with the batches that it was being fed, which its fixture records."""

import json
import shutil

import pytest

from support.data_rules import batches, snapshot
from support.programs import ROOT, json_lines, keel, refusal


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests" / "fixtures" / "run-mixed-v1", tmp_path / "stored")


def recorded(stored, name):
    return json_lines((stored / name).read_text())


@pytest.mark.parametrize(
    ("recipe", "run", "fed"), [("recipe", "run", "batches"), ("branch", "branch", "branch")]
)
def test_it_continues_on_the_same_batches(stored, recipe, run, fed):
    recipe, expected = stored / f"{recipe}.toml", recorded(stored, f"{fed}.jsonl")
    assert batches(recipe) == expected
    keel("train", recipe, "--stop-after", 4)
    record = json.loads((stored / run / "run.json").read_text())
    assert (record["version"], record["settings"]["train.precision"]) == (2, "fp32")
    assert batches(recipe) == expected
    keel("train", recipe)
    metrics = recorded(stored, f"{run}/metrics.jsonl")
    assert metrics[-1]["step"] == expected[-1]["step"]
    later = [row["tokens"] for row in expected if row["step"] > metrics[0]["step"]]
    assert metrics[-1]["tokens"] - metrics[0]["tokens"] == sum(later)


def test_a_new_run_reads_the_same_files_by_todays_rules(stored):
    assert "special_tokens" in refusal(
        "batches", stored / "recipe.toml", "--set", "out=fresh", "--threads", 1
    )


def test_it_is_still_bound_to_its_text(stored):
    (stored / "text" / "1-utf8.jsonl").write_text('{"text": "berna"}\n')
    assert "data.source.text: was" in refusal("train", stored / "recipe.toml")


def test_misread_data_that_has_left_the_cache_leaves_a_branch_to_make(stored):
    shutil.rmtree(stored / "cache")
    before = snapshot(stored / "run")
    said = refusal("train", stored / "recipe.toml")
    assert "misread" in said and f'model.from = "{stored / "run"}@2"' in said
    assert {path: data for path, data in snapshot(stored / "run").items() if path.name != ".lock"} == before
    keel("export", f"{stored / 'run'}@2", "--out", stored / "exported")
    keys = ["out=fixed", "model.from=run@2", "model.init=pretrained", "data.source.text.files=new.jsonl"]
    keel("train", stored / "recipe.toml", *(word for key in keys for word in ("--set", key)))


def test_a_branch_of_it_goes_on_in_a_source_where_it_was(stored):
    """The parent's dialogues are not at hand, though their number of sequences decided its order."""
    decoded = [("1-utf8", "utf-8"), ("2-windows", "cp1252"), ("3-wide", "utf-16-be")]
    text = "".join((stored / "text" / f"{name}.jsonl").read_text(encoding) for name, encoding in decoded)
    (stored / "text.jsonl").write_text(text, "utf-8")
    recipe = (stored / "branch.toml").read_text().replace('["text"]', '["text.jsonl"]')
    (stored / "later.toml").write_text(recipe.replace('"branch"', '"later"'))
    rows = batches(stored / "later.toml", "--set", "data.special_tokens=tokens")
    parents = recorded(stored, "batches.jsonl")
    expected = [row["input_ids"] for row in parents if row["source"] == "text" and row["step"] > 2]
    assert [row["input_ids"] for row in rows if row["source"] == "text"][: len(expected)] == expected


def test_a_lora_run_is_bound_to_all_of_its_base_from_its_next_start(tmp_path):
    fixtures = shutil.copytree(
        ROOT / "tests" / "fixtures", tmp_path / "all", ignore=shutil.ignore_patterns("fuzz")
    )
    keel("train", fixtures / "lora-v1" / "recipe.toml", "--stop-after", 3)
    assert "weights_checksum" in json.loads((fixtures / "lora-v1" / "run" / "lora.json").read_text())["base"]


def assert_it_goes_on_as_it_would_have(stored, tolerance=1e-5):
    """The fixture has the losses of the same run without a stop."""
    keel("train", stored / "recipe.toml")
    losses = [line["loss"] for line in recorded(stored, "run/metrics.jsonl")]
    assert losses == pytest.approx(json.loads((stored / "losses.json").read_text()), rel=tolerance)


def test_a_branch_starts_from_its_own_copy_of_a_deleted_parent(tmp_path):
    stored = shutil.copytree(ROOT / "tests" / "fixtures" / "branch-v2", tmp_path / "stored")
    assert_it_goes_on_as_it_would_have(stored)
    assert not (stored / "run" / "start").exists()


def test_a_run_with_experts_goes_on_as_it_would_have(tmp_path):
    """Its fixture has no model but the run's own files."""
    stored = shutil.copytree(ROOT / "tests" / "fixtures" / "experts-v2", tmp_path / "stored")
    assert_it_goes_on_as_it_would_have(stored)
    assert b"mlp.experts.gate_up_proj" in (stored / "run" / "final" / "model.safetensors").read_bytes()


def test_a_lengthened_run_with_stages_goes_on_as_it_would_have(tmp_path):
    stored = shutil.copytree(ROOT / "tests" / "fixtures" / "stages-v2", tmp_path / "stored")
    assert len(json.loads((stored / "run" / "run.json").read_text())["start"]["later"]) > 1
    assert batches(stored / "recipe.toml") == recorded(stored, "batches.jsonl")
    assert_it_goes_on_as_it_would_have(stored)


def test_a_run_on_pairs_with_frozen_tensors_goes_on_as_it_would_have(tmp_path):
    """Without its model, it could not score the pairs again."""
    stored = shutil.copytree(ROOT / "tests" / "fixtures" / "preference-v1", tmp_path / "stored")
    assert_it_goes_on_as_it_would_have(stored, 1e-4)
