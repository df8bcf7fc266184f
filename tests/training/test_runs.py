"""What a run shows and leaves, and the commands that use it."""

import json
import math
import os
import pty
import shutil

import pytest

from support.data_rules import documents, write_corpus
from support.programs import ROOT, keel, keel_json, refusal
from support.runs import Run, edit_json


def test_the_folder_and_what_is_shown(tmp_path, model):
    settings = {"data.validation": 0.2, "eval.every": 4, "train.steps": 10, "optimizer.schedule": "linear"}
    run = Run(tmp_path, model, settings | {"optimizer.warmup_steps": 2, "checkpoint.every": 4})
    result = run.train()
    assert all(words in result.stderr for words in ("epochs", "tokens/s", "left", "step 0: validation"))
    assert "\x1b" not in result.stderr
    assert "perplexity at step 0" in result.stdout
    assert "step 8: validation" in (run.out / "logs" / "attempt-001.log").read_text()

    assert run.metrics("step") == list(range(1, 11))
    assert run.metrics("lr") == pytest.approx([0.005, *(0.01 * left / 8 for left in range(8, -1, -1))])
    rows = keel_json("batches", run.recipe, "--steps", 10)
    assert run.metrics("tokens") == [
        sum(row["tokens"] for row in rows if row["step"] <= step) for step in range(1, 11)
    ]
    assert run.metrics("mfu") == [None] * 10
    assert [event["step"] for event in run.events("checkpoint")] == [4, 8, 10]
    assert [event["kind"] for event in run.lines("events.jsonl")[:: len(run.lines("events.jsonl")) - 1]] == [
        "start",
        "finish",
    ]
    assert {"state": "finished", "step": 10, "restarts": 0}.items() <= run.status().items()
    assert "finished" in keel("status", run.out).stdout

    losses = {event["step"]: event["sources"][0]["loss"] for event in run.events("eval")}
    assert list(losses) == [0, 4, 8, 10]
    assert losses[10] < losses[0]
    for name, step in ((model, 0), (f"{run.out}@4", 4), (run.out, 10), (run.out / "final", 10)):
        [line] = keel_json("eval", name, run.out / "validation" / "text.jsonl", "--seq-len", 48)
        assert line["loss"] == pytest.approx(losses[step], rel=1e-6)
    assert "use 4, 8 or 10" in refusal("eval", f"{run.out}@5", run.corpus)

    (tmp_path / "exported").mkdir()
    folder_itself = (tmp_path / "exported").stat().st_ino
    keel("export", run.out, "--out", ".", cwd=tmp_path / "exported")
    assert (tmp_path / "exported").stat().st_ino == folder_itself
    assert sorted(os.listdir(tmp_path / "exported")) == sorted(os.listdir(run.out / "final"))
    assert (tmp_path / "exported" / "model.safetensors").read_bytes() == run.final_bytes()
    assert "not a new or empty folder" in refusal("export", run.out, "--out", tmp_path / "exported")

    (run.out / "final" / "README.md").write_text("mine")
    run.train(changes={"export.dtype": "bfloat16"})
    assert (run.out / "final-earlier-1" / "README.md").read_text() == "mine"
    assert json.loads((run.out / "final" / "config.json").read_text())["torch_dtype"] == "bfloat16"
    assert len(run.metrics()) == 10


def test_a_terminal_gets_a_bar(tmp_path, model):
    screen, terminal = pty.openpty()
    process = Run(tmp_path, model).start(stderr=terminal, env=os.environ | {"TERM": "xterm"})
    assert process.wait() == 0
    os.set_blocking(screen, False)
    shown = os.read(screen, 1 << 16).decode()
    assert "\r\x1b[Ktraining [" in shown
    assert "tokens/s" in shown


def test_a_run_in_epochs_trains_on_every_token_once(tmp_path, model):
    run = Run(
        tmp_path, model, {"train.steps": None, "train.epochs": 1, "train.global_batch": 7}, documents(25)
    )
    run.train()
    ids = keel("tokenize", model, run.corpus).stdout.splitlines()
    assert run.metrics("tokens")[-1] == sum(len(json.loads(line)) + 1 for line in ids)


def test_a_dry_run_changes_nothing(tmp_path, model):
    run = Run(tmp_path, model)
    assert "5 of 4 x 48 tokens" in run.train("--dry-run").stdout
    assert not run.out.exists()


def test_a_run_can_start_from_another_runs_checkpoint(tmp_path, model):
    parent = Run(tmp_path / "parent", model, {"data.validation": 0.2})
    parent.train()
    child = Run(tmp_path / "child", "../parent/run@5", {"data.validation": 0.2, "model.init": "weights"})
    child.train()
    assert child.events("eval")[0]["loss"] == parent.events("eval")[-1]["loss"]


def test_files_of_one_name_are_told_apart(tmp_path, model):
    for language in ("de", "fr"):
        write_corpus(tmp_path / language / "test.jsonl", documents(3))
    lines = keel_json("eval", model, "de/test.jsonl", "fr/test.jsonl", cwd=tmp_path)
    assert [line["name"] for line in lines] == ["de/test.jsonl", "fr/test.jsonl"]


def test_a_models_own_code_draws_a_warning(model):
    edit_json(model / "config.json", auto_map={"AutoModelForCausalLM": "mine.Model"})
    assert "auto_map" in keel("generate", model, "--prompt", "a", "--max-tokens", 1).stderr


def test_dropout_acts_in_training_only_and_follows_the_seed(tmp_path, model):
    def first_losses(name, rate):
        run = Run(tmp_path / name, model, {"train.dropout": rate, "data.validation": 0.2, "train.steps": 1})
        run.train()
        return run.metrics("loss")[0], run.events("eval")[0]["loss"]

    plain, dropped = first_losses("plain", 0.0), first_losses("dropped", 0.3)
    assert plain[0] != pytest.approx(dropped[0], rel=1e-4)
    assert plain[1] == dropped[1]
    assert first_losses("again", 0.3) == dropped


def test_bf16_tracks_fp32(tmp_path, model):
    runs = [
        Run(tmp_path / name, model, {"train.precision": name, "train.steps": 200, "optimizer.lr": 2e-3})
        for name in ("fp32", "bf16")
    ]
    for run in runs:
        run.train()
    exact, mixed = (run.metrics("loss") for run in runs)
    assert exact[-1] < exact[0] - 2
    assert mixed != exact
    assert mixed == pytest.approx(exact, rel=0.03)


def test_divergence_is_a_failure_that_saves_nothing_bad(tmp_path, model):
    run = Run(tmp_path, model, {"optimizer.lr": 1.0, "optimizer.weight_decay": 1000.0, "train.steps": 50})
    assert "diverged" in run.train(status=1).stderr
    assert all(math.isfinite(line["loss"]) for line in run.metrics() if "skipped" not in line)
    assert [event["cause"] for event in run.events("failure")] == ["spike", "diverged"]
    assert run.status()["state"] == "failed"
    assert not (run.out / "final").exists()


def test_sampling_follows_the_seed_and_streams_the_same_text(model):
    def sample(*arguments):
        return keel_json("generate", model, "--prompt", "berna", "--max-tokens", 30, *arguments)[0]

    first = sample("--seed", 1)
    assert sample("--seed", 1) == first != sample("--seed", 2)
    assert sample("--top-k", 1) == sample("--top-p", 0) == sample("--temperature", 0) != first
    shown = keel("generate", model, "--prompt", "berna", "--max-tokens", 30, "--seed", 1).stdout
    escaped = "".join(
        f"\\x{ord(c):02x}" if (c < " " and c not in "\n\t") or c == "\x7f" else c for c in first["text"]
    )
    assert shown == f"berna{escaped}\n"

    edit_json(model / "generation_config.json", eos_token_id=[1, first["ids"][3]])
    assert sample("--seed", 1)["ids"] == first["ids"][: first["ids"].index(first["ids"][3]) + 1]


def test_a_run_folder_of_format_1_opens_and_continues(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "run-v1", tmp_path / "stored")
    expected = json.loads((folder / "losses.json").read_text())
    assert keel_json("status", folder / "run")[0]["step"] == 2
    keel("train", folder / "recipe.toml")
    found = [json.loads(line)["loss"] for line in (folder / "run" / "metrics.jsonl").read_text().splitlines()]
    assert found == pytest.approx(expected, rel=1e-5)
