"""What a release stored still opens, and what a later one stores is refused. See docs/formats.md.

The fixtures' text is made-up words. They record Keel's own output, so a fixture is never edited: a format
that changes gets a new version, and another fixture.
"""

import json
import re
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from support.data_rules import batches, snapshot
from support.exporter import Commands, Exporter
from support.judging import Comparison
from support.programs import ROOT, json_lines, keel, keel_json, refusal
from support.runs import edit_json, flip_bit

FIXTURES = ROOT / "tests" / "fixtures"
RUN = "run-whole-v1/run"
EXPORT = ["export", f"{RUN}@2", "--out", "exported"]
SCORE = ["compare", "--score", "comparison-v1/key.json", "comparison-v1/votes.json"]


@pytest.fixture
def stored(tmp_path):
    """A copy of all the fixtures, since some name others."""
    return shutil.copytree(FIXTURES, tmp_path / "stored", ignore=shutil.ignore_patterns("fuzz"))


def test_the_table_of_formats_has_every_fixture():
    listed = re.findall(r"\(\.\./tests/fixtures/([\w-]+)", (ROOT / "docs" / "formats.md").read_text())
    assert set(listed) == {folder.name for folder in FIXTURES.glob("*-v[0-9]*")}


@pytest.mark.parametrize(
    ("file", "command"),
    [
        (f"{RUN}/run.json", ["train", "run-whole-v1/recipe.toml"]),
        (f"{RUN}/run.json", ["report", RUN]),
        (f"{RUN}/run.json", EXPORT),
        (f"{RUN}/status.json", ["status", RUN]),
        (f"{RUN}/status.json", ["train", "run-whole-v1/recipe.toml"]),
        (f"{RUN}/about.json", ["report", RUN]),
        (f"{RUN}/lineage.json", EXPORT),
        (f"{RUN}/checkpoints/step-00000002/manifest.json", EXPORT),
        (f"{RUN}/snapshots/step-00000001/manifest.json", ["export", f"{RUN}@1", "--out", "exported"]),
        (
            "checkpoint-v2/run/checkpoints/step-00000002/manifest.json",
            ["export", "checkpoint-v2/run@2", "--out", "exported"],
        ),
        ("lora-v1/run/lora.json", ["export", "lora-v1/run@2", "--out", "exported"]),
        ("dialogues-v2/shards/00000-chat.keel.json", ["batches", "dialogues-v2/recipe.toml"]),
        ("comparison-v1/key.json", SCORE),
        (
            "exporter-v1/state.json",
            ["exporter", "--lsf", "--listen=127.0.0.1:0", "--state=exporter-v1/state.json"],
        ),
    ],
)
def test_a_newer_version_is_refused_and_nothing_is_changed(stored, tmp_path, file, command):
    edit_json(stored / file, version=99)

    def files():
        return {
            path: content for path, content in snapshot(stored).items() if not path.name.endswith(".lock")
        }

    before = files()
    said = refusal(*command, cwd=stored, env=Commands(tmp_path / "commands").env)
    assert f"{file.partition('/')[2]}: has format version 99" in said and "upgrade Keel" in said
    assert files() == before


def test_a_run_is_shown_and_continued(stored):
    run = stored / RUN
    [status] = keel_json("status", run)
    assert (status["state"], status["step"], status["checkpoints"], status["snapshots"]) == (
        "stopped",
        2,
        [2],
        [1],
    )
    assert (status["wall_seconds"], status["validation_loss"]) == pytest.approx((1.841384, 6.184365))
    keel("report", run)
    assert "gpt2, 1,596 parameters" in (run / "report.html").read_text()

    fresh = ["--set", "out=fresh"]
    for arguments in ([], fresh):
        keel("train", run.parent / "recipe.toml", *arguments)
    continued, whole = (
        json_lines((one / "metrics.jsonl").read_text()) for one in (run, run.parent / "fresh")
    )
    assert [line["loss"] for line in continued] == pytest.approx([line["loss"] for line in whole], rel=1e-5)
    # From lineage.json, and from the first attempt's events.
    card = (run / "final" / "README.md").read_text()
    assert "Random weights" in card and "485.1" in card


def test_a_checkpoint_of_six_ranks_is_continued_by_one(stored):
    folder = stored / "checkpoint-v2"
    assert "from the checkpoint of step 2" in keel("train", folder / "recipe.toml").stderr
    losses = [line["loss"] for line in json_lines((folder / "run" / "metrics.jsonl").read_text())]
    assert losses == pytest.approx(json.loads((folder / "losses.json").read_text()), rel=1e-5)


def test_a_damaged_checkpoint_of_version_1_is_refused(stored):
    flip_bit(stored / RUN / "checkpoints" / "step-00000002" / "weight-00000.safetensors", -1)
    assert "weight-00000.safetensors does not match its checksum" in refusal(*EXPORT, cwd=stored)


def test_a_snapshot_gives_the_weights_that_it_holds(stored):
    def values(file):
        return np.sort(np.concatenate([tensor.ravel() for tensor in load_file(stored / file).values()]))

    keel("export", f"{RUN}@1", "--out", "exported", cwd=stored)
    held = values(f"{RUN}/snapshots/step-00000001/weight-00000.safetensors")
    assert np.array_equal(values("exported/model.safetensors"), held)


def test_the_exporter_serves_a_published_status_and_counts_a_newer_one_as_broken(stored, tmp_path):
    edit_json(shutil.copytree(stored / RUN, stored / "run-whole-v1" / "later") / "published.json", version=99)
    with Exporter(tmp_path, "--runs", stored / "run-whole-v1") as exporter:
        page = exporter.fresh()
    assert page.by("keel_run_step", "run") == {"run": 2}
    assert page.by("keel_refused_run_files", "reason") == {"broken": 1}
    assert "upgrade Keel" in exporter.log.read_text()


@pytest.mark.parametrize("cache", ["cache-v1", "cache-v2"])
def test_a_cache_gives_the_batches_that_it_gave(stored, cache):
    """The fixture is what these two commands leave under data/ in an empty KEEL_CACHE."""
    env = {"KEEL_CACHE": str(stored / cache)}
    [case, *_] = json.loads((stored / "data-v1" / "batches.json").read_text())
    text = ["--set", "data.source.de.files=de.jsonl", *case["arguments"]]
    rows = batches(stored / "data-v1" / "recipe.toml", *text, env=env)
    assert [" ".join(map(str, row["input_ids"])) for row in rows] == case["input_ids"]
    rows = batches(
        stored / "dialogues-v2" / "recipe.toml", "--set", "data.source.chat.files=chat.jsonl", env=env
    )
    assert rows == json_lines((stored / "dialogues-v2" / "batches.jsonl").read_text())
    before, after = (snapshot(folder / cache / "data") for folder in (FIXTURES, stored))
    assert before.items() <= after.items()
    assert (before == after) == (cache == "cache-v2"), "only the current version's entries are found"


def test_a_branch_is_continued_from_its_job_s_snapshot(stored):
    folder = stored / "run-v2"
    expected = json_lines((folder / "batches.jsonl").read_text())
    assert batches(folder / "recipe.toml") == expected
    (folder / "recipe.toml").unlink()
    keel("train", folder / "recipe.toml", "--snapshot", input=(folder / "job.json").read_text())
    metrics = json_lines((folder / "run" / "metrics.jsonl").read_text())
    assert [line["step"] for line in metrics] == sorted({row["step"] for row in expected})


def test_a_batch_of_generated_text_is_read_as_answers(tmp_path):
    others = [{"prompt": prompt, "answer": "other"} for prompt in ("berna:", "grischun:")]
    comparison = Comparison(tmp_path, FIXTURES / "answers-v1" / "answers.jsonl", others)
    assert comparison.pairs() == [("berna:", "XX\ufffd", "other"), ("grischun:", "ber??", "other")]
