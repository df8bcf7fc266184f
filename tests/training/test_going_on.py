"""Runs with stages, runs whose length is raised, and branches that warm up again."""

import json
import os
import re
import shutil
import signal

import pytest

from support.data_rules import batches, documents, snapshot, write_corpus
from support.layouts import layout
from support.programs import BUILD, ROOT
from support.running import Running, assert_as_if_undisturbed
from support.runs import Run, flatten, wait_until

MODEL = ROOT / "tests" / "fixtures" / "tiny-llama"
SECOND = {"data.source.1.name": "rm", "data.source.1.files": "rm.jsonl"}
WSD = {"optimizer.schedule": "wsd", "optimizer.decay_steps": 3, "optimizer.warmup_steps": 2}


def stage(step, **weights):
    return {"data.stage.0.from_step": step, "data.stage.0.weights": weights}


class Pair(Run):
    """On two small sources. Its `keys` are given with --set."""

    def __init__(self, folder, keys=None, model=MODEL):
        settings = {"train.dropout": 0.1, "checkpoint.every": 2, "checkpoint.keep": 9}
        super().__init__(folder, model, settings, documents(14))
        write_corpus(folder / "rm.jsonl", documents(6, seed=1))
        self.keys = SECOND | (keys or {})

    def train(self, *arguments, changes=None, **options):
        return super().train(*arguments, changes=self.keys | (changes or {}), **options)

    def batches(self, changes=None):
        return batches(self.recipe, *flatten(self.keys | (changes or {})))

    def course(self):
        return [
            self.metrics(key) for key in ("step", "loss", "grad_norm", "lr", "tokens")
        ], self.final_bytes()

    def card(self):
        return (self.out / "final" / "README.md").read_text()


def mixture_in(card):
    return re.search(r"The data mixture.*\n\n((?:    .*\n)+)", card)[1]


def sequences(rows):
    return [(row["source"], row["input_ids"]) for row in rows if row["tokens"]]


def test_stages_survive_a_stop_a_branch_and_another_layout(tmp_path):
    keys = stage(4, text=1, rm=3) | {"train.steps": 8}
    whole, parts = Pair(tmp_path / "whole", keys), Pair(tmp_path / "parts", keys)
    assert "from step 4" in whole.train("--dry-run").stdout
    rows = whole.batches()
    whole.train()
    assert whole.metrics("tokens") == [sum(row["tokens"] for row in rows[: 4 * step]) for step in range(1, 9)]
    assert 'data.stage.0 = {"from_step":4,"weights":{"rm":3.0,"text":1.0}}' in whole.card()
    assert "from step 4" in mixture_in(whole.card())

    parts.train("--stop-after", 3)
    assert "data.stage: was" in parts.train(changes=stage(5, rm=1), status=2).stderr
    parts.train()
    assert parts.course() == whole.course()
    for step in (2, 3, 6):
        assert Pair(tmp_path / f"at{step}", keys, f"{parts.out}@{step}").batches() == rows[4 * step :]

    spread = Pair(tmp_path / "spread", keys | {"parallel.data": 2, "train.micro_batch": 1})
    spread.train()
    assert spread.metrics("loss") == pytest.approx(whole.metrics("loss"), rel=1e-4)


@pytest.mark.parametrize(
    ("short", "stop", "long"),
    [
        ({"train.steps": 4}, None, {"train.steps": 9}),
        ({"train.tokens": 700}, None, {"train.tokens": 1500}),
        ({"train.epochs": 1}, 3, {"train.epochs": 2}),
        ({"train.epochs": 1, "data.temperature": 2}, 3, {"train.epochs": 1.5}),
        (WSD | {"train.steps": 7}, 4, {"train.steps": 12, "optimizer.decay_steps": 5}),
        (WSD | stage(5, rm=1) | {"train.steps": 7}, 4, stage(8, text=1, rm=3) | {"train.steps": 10}),
        (stage(3, text=1, rm=2) | {"train.steps": 4}, None, {"train.steps": 7}),
    ],
    ids=["steps", "tokens", "epochs", "temperature", "wsd", "moved stage", "within a stage"],
)
def test_a_lengthened_run_is_the_run_that_was_as_long_from_its_start(tmp_path, short, stop, long):
    run, whole = Pair(tmp_path / "a", short), Pair(tmp_path / "b", short | long)
    run.train(*(["--stop-after", stop] if stop else []))
    assert run.batches(long) == whole.batches()
    assert "lengthening the run" in run.train(changes=long).stderr
    whole.train()
    assert run.course() == whole.course()
    assert mixture_in(run.card()) == mixture_in(whole.card())
    records = [json.loads((one.out / "run.json").read_text()) for one in (run, whole)]
    assert records[0] == records[1]


@pytest.mark.parametrize(
    "keys",
    [layout("t2 p2 m2"), layout("d2 z3 m1") | {"lora.rank": 2}, layout("x2") | {"train.freeze": ["*.0.*"]}],
    ids=["tensor and pipeline", "ZeRO and LoRA", "context and freezing"],
)
def test_a_run_goes_on_under_any_layout(tmp_path, keys):
    keys = keys | stage(5, text=1, rm=3)
    run, whole = (
        Pair(tmp_path / "a", keys | {"train.steps": 3}),
        Pair(tmp_path / "b", keys | {"train.steps": 7}),
    )
    run.train()
    run.train(changes={"train.steps": 7})
    whole.train()
    assert run.course() == whole.course()


@pytest.mark.parametrize("is_supervisor", [False, True], ids=["rank", "supervisor"])
def test_a_failure_after_going_on_leaves_no_trace(tmp_path, is_supervisor):
    run = Run(tmp_path, MODEL, {"train.dropout": 0.1, "checkpoint.every": 5, "train.steps": 10**7})
    run.train(changes={"train.steps": 3})
    with Running(run) as running:
        [rank] = running.pids_of_attempt(2)
        if not is_supervisor:
            os.kill(rank, signal.SIGKILL)
            running.pids_of_attempt(3)
            running.stop()
    if is_supervisor:
        run.train("--stop-after", len(run.metrics()) + 3)
    assert [event.get("lengthened_from") for event in run.events("start")] == [None, 3, None]
    assert [folder.name for folder in run.out.glob("final*")] == ["final-step-3"]
    assert_as_if_undisturbed(run)


def test_a_run_stays_finished_if_going_on_is_stopped_before_its_ranks_are_up(tmp_path):
    run = Run(tmp_path, MODEL, {"train.steps": 2})
    run.train()
    shutil.copy(BUILD / "keel", tmp_path)
    worker = tmp_path / "keel-worker"
    worker.write_text('#!/bin/sh\ntouch "$0.started"\nexec sleep 600\n')
    worker.chmod(0o755)
    process = run.start(
        "--set", "train.steps=4", wrapper=["sh", "-c", 'shift; exec "$0" "$@"', tmp_path / "keel"]
    )
    wait_until((tmp_path / "keel-worker.started").exists)
    process.terminate()
    assert process.wait() == 75
    assert [run.status()[key] for key in ("state", "step", "steps")] == ["finished", 2, 2]
    assert "finished already" in run.train().stdout


def test_the_earlier_exports_are_kept_and_nothing_is_stale(tmp_path):
    run = Pair(tmp_path, {"lora.rank": 2, "data.source.text.validation_documents": 2})
    run.train()
    (run.out / "final" / "notes.txt").write_text("mine")
    before = snapshot(run.out)
    exports = [snapshot(run.out / name) for name in ("final", "adapter")]
    assert "from 5 to 9 steps" in run.train("--dry-run", changes={"train.steps": 9}).stderr
    assert snapshot(run.out) == before

    assert "final-step-5" in run.train("--stop-after", 7, changes={"train.steps": 9}).stderr
    assert [snapshot(run.out / f"{name}-step-5") for name in ("final", "adapter")] == exports
    assert not (run.out / "final").exists() and not (run.out / "adapter").exists()
    assert [run.status()[key] for key in ("state", "step", "steps")] == ["stopped", 7, 9]
    assert "train.steps: was 9, is now 5" in run.train(status=2).stderr

    run.train(changes={"train.steps": 9})
    assert "9 of 9 planned steps" in run.card()
    assert "# Lengthened after step 5; the run had been planned for 5 steps" in run.card()
    assert [event.get("lengthened_from") for event in run.events("start")] == [None, 5, None]
    assert run.events("eval")[-1]["step"] == 9 and (run.out / "adapter").exists()
    assert "finished already" in run.train(changes={"train.steps": 9}).stdout


def test_further_epochs_go_on_after_the_empty_sequences(tmp_path):
    count = len(sequences(Pair(tmp_path / "b", {"train.epochs": 1}).batches()))
    batch = next(size for size in range(4, 99) if count % size)
    keys = {"train.global_batch": batch}
    run = Pair(tmp_path / "a", keys | {"train.epochs": 1})
    fed = run.batches()
    assert fed[-1]["tokens"] == 0
    run.train()
    for epochs in (2, 3):
        changes = keys | {"train.epochs": epochs}
        rows = run.batches(changes)
        assert rows[: len(fed)] == fed
        assert sequences(rows) == sequences(Pair(tmp_path / "b", changes).batches())
        run.train("--stop-after", fed[-1]["step"] + 1, changes=changes)
        assert run.batches(changes) == rows
        run.train(changes=changes)
        fed = rows
    steps = range(1, fed[-1]["step"] + 1)
    assert run.metrics("tokens") == [sum(row["tokens"] for row in fed[: batch * step]) for step in steps]
    step = (steps[-1] - 1) // 2 * 2
    assert Pair(tmp_path / "c", changes, f"{run.out}@{step}").batches() == fed[batch * step :]


def test_any_longer_run_has_each_source_s_sequences_in_their_order(tmp_path):
    run = Pair(tmp_path / "a", {"train.epochs": 0.6})
    fed = run.batches()
    run.train()
    for epochs in (0.7, 1, 1.35, 4.2):
        rows = run.batches({"train.epochs": epochs})
        whole = Pair(tmp_path / "b", {"train.epochs": epochs}).batches()
        assert rows[: len(fed)] == fed
        assert sorted(sequences(rows), key=lambda one: one[0]) == sorted(
            sequences(whole), key=lambda one: one[0]
        )


def test_what_would_have_changed_the_steps_so_far_is_refused(tmp_path):
    run = Pair(tmp_path, stage(3, rm=1) | {"train.steps": 6})
    run.train("--stop-after", 4)
    before = snapshot(run.out)
    longer = {"train.steps": 9}
    for changes, message in [
        ({"train.steps": 5}, "train.steps: was 6, is now 5"),
        (longer | stage(4, rm=1), "data.stage: was"),
        (longer | {"optimizer.lr": 0.5}, "optimizer.lr: was"),
        (longer | {"data.source.rm.repeat": 2}, "data.source.rm.repeat: was"),
    ]:
        assert message in run.train(changes=changes, status=2).stderr
    assert snapshot(run.out) == before

    run.train()
    shutil.rmtree(run.out / "checkpoints")
    assert f'model.from = "{run.out}"' in run.train(changes=longer, status=2).stderr
    assert (run.out / "final").exists()


def test_after_its_decay_the_error_gives_the_branch_that_is_the_longer_run(tmp_path):
    run, longer = Pair(tmp_path / "a", WSD | {"train.steps": 8}), WSD | {"train.steps": 11}
    run.train()
    before = snapshot(run.out)
    said = run.train(changes=longer, status=2).stderr
    assert "other learning rates from step 6 on" in said and snapshot(run.out) == before
    assert re.findall(r'model.from = "(.*?)"', said) == [f"{run.out}@4", f"{run.out}@8"]
    branch, whole = Pair(tmp_path / "b", longer, f"{run.out}@4"), Pair(tmp_path / "c", longer)
    assert "warning" not in branch.train().stderr
    whole.train()
    assert branch.final_bytes() == whole.final_bytes()


def test_a_branch_warms_up_again(tmp_path):
    keys = {"optimizer.schedule": "linear", "optimizer.warmup_steps": 2, "checkpoint.keep": 1}
    run, longer = Pair(tmp_path / "a", keys | {"train.steps": 4}), keys | {"train.steps": 10}
    run.train()
    said = run.train(changes=longer, status=2).stderr
    assert f'model.from = "{run.out}@4" and optimizer.warmup_from_step = 5' in said

    branch = Pair(tmp_path / "b", longer, f"{run.out}@4")
    assert "the learning rate jumps from 0 at" in branch.train("--dry-run").stderr
    assert "set it to 5" in branch.train(changes={"optimizer.warmup_from_step": 6}, status=2).stderr
    branch.keys["optimizer.warmup_from_step"] = 5
    assert "warning" not in branch.train("--stop-after", 5).stderr
    branch.train()
    assert branch.metrics("lr") == pytest.approx([0.005, 0.01, 0.0075, 0.005, 0.0025, 0])
    assert "optimizer.warmup_from_step = 5" in branch.card()
