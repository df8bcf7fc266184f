"""Wrong arithmetic is put down to its rank, and a bad batch is skipped."""

import json
import subprocess
from pathlib import Path

import pytest

from support.hosts import two_hosts
from support.layouts import layout, smooth_model
from support.programs import BUILD, json_lines, keel, keel_json
from support.runs import Run, poison

ONE_FAULT = ["--duration", "3.5s", "--every", "2.4s"]


def drill(run, faults, *arguments, status=0):
    return json.loads(
        keel("drill", run.recipe, "--faults", faults, *arguments, "--json", status=status).stdout
    )


@pytest.fixture
def replicas(tmp_path, model):
    return Run(tmp_path, model, layout("d3 z0") | {"train.steps": 10**7, "checkpoint.every": 3})


def test_a_flipped_weight_is_outvoted(replicas):
    report = drill(replicas, "flip", *ONE_FAULT)
    [fault] = report["faults"]
    assert (fault["cause"], fault["blamed"], report["identical"]) == ("corruption", fault["rank"], True)
    assert not replicas.out.exists()


def test_a_step_that_gives_another_answer_when_replayed_blames_its_rank(tmp_path, model):
    # Every step is the same, and this seed flips the highest bit of an exponent.
    settings = {"train.steps": 10**7, "optimizer.lr": 0.0, "data.seq_len": 8, "checkpoint.every": 4}
    run = Run(tmp_path, model, layout("d3 z1") | settings | {"recovery.verify": "off"}, ["berna"])
    report = drill(run, "glitch", *ONE_FAULT, "--seed", 39)
    [fault] = report["faults"]
    assert (fault["cause"], fault["blamed"], report["identical"]) == ("corruption", fault["rank"], True)


@pytest.mark.parametrize("text", ["d1", "d1 bf16", "d1 portable", "t2 p2"])
def test_a_flip_in_a_share_that_no_other_rank_holds_reaches_no_checkpoint(tmp_path, model, text):
    run = Run(tmp_path, model, layout(text) | {"train.steps": 10**7, "checkpoint.every": 3})
    report = drill(run, "flip", *ONE_FAULT)
    [fault] = report["faults"]
    assert (fault["cause"], fault["blamed"], report["identical"]) == ("corruption", fault["rank"], True)


def events_of(report, kind):
    events = json_lines((Path(report["run"]) / "events.jsonl").read_text())
    return [event for event in events if event["kind"] == kind]


@pytest.mark.parametrize(("text", "verify"), [("d2 z3", "sample"), ("p2 bf16", "sample"), ("t2", "all")])
def test_a_flaky_device_is_named_and_the_run_goes_on(tmp_path, model, text, verify):
    run = Run(tmp_path, model, layout(text) | {"train.steps": 120, "recovery.verify": verify})
    report = drill(run, "flaky", "--every", "0.01s")
    [fault] = report["faults"]
    assert (fault["cause"], fault["blamed"], report["restarts"]) == ("corruption", fault["rank"], 0)
    assert fault["detection_steps"] <= 50
    assert {(event["rank"], event["action"]) for event in events_of(report, "failure")} == {
        (fault["rank"], "continue")
    }
    assert events_of(report, "false_alarm") == []
    assert report["identical"] or verify == "sample"


def test_a_flaky_device_that_misses_the_known_answer_once_does_not_end_the_run(tmp_path, model):
    """Each checkpoint asks for it, so about four of these are spoiled."""
    run = Run(tmp_path, model, {"train.steps": 400, "train.global_batch": 1, "checkpoint.every": 1})
    report = drill(run, "flaky", "--every", "0.01s", "--no-compare")
    assert (report["step"], report["restarts"]) == (400, 0)


def test_a_flaky_device_gives_way_to_a_spare(tmp_path, model):
    run = Run(tmp_path, model, {"train.steps": 120, "recovery.verify": "all"})
    options = two_hosts(tmp_path)
    command = [BUILD / "keel", "drill", run.recipe, "--faults", "flaky", "--every", "0.01s", "--json"]
    command = [*options.pop("wrapper"), *command, "--hosts", "10.7.0.2:1,10.7.0.1:1"]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout)
    assert [event["action"] for event in events_of(report, "failure")] == ["continue", "exclude"]
    assert [event["hosts"] for event in events_of(report, "start")] == [["second"], ["first"]]
    assert report["identical"]


@pytest.mark.parametrize(
    ("name", "text"), [("deepseek", "d2 e2 bf16"), ("gpt2", "t2 z0"), ("qwen3.5", "bf16")]
)
def test_checks_change_no_bit_and_raise_no_alarm(tmp_path, name, text):
    model = smooth_model(tmp_path / "model", name)
    runs = [Run(tmp_path / mode, model, layout(text) | {"recovery.verify": mode}) for mode in ("off", "all")]
    for run in runs:
        run.train()
        assert run.events("failure") == run.events("false_alarm") == []
    assert runs[0].final_bytes() == runs[1].final_bytes()


def test_a_damaged_checkpoint_is_found_at_the_restart(replicas):
    report = drill(
        replicas, "damage", "--duration", "7s", "--every", "4.8s", "--set", "checkpoint.every=0.5s"
    )
    assert [fault["detected"] for fault in report["faults"]] == [True]
    assert report["identical"]


def test_a_device_that_fails_the_known_answer_is_named_and_not_used_again(replicas):
    report = drill(replicas, "break", "--duration", "9s", "--every", "1s", status=1)
    assert report["faults"][0]["blamed"] == report["faults"][0]["rank"]


def test_a_drill_refuses_what_it_cannot_do(replicas):
    assert "kill, freeze" in keel("drill", replicas.recipe, "--faults", "melt", status=2).stderr
    assert "not a time" in keel("drill", replicas.recipe, "--every", "5", status=2).stderr
    assert "not empty" in keel("drill", replicas.recipe, "--out", replicas.folder, status=2).stderr


@pytest.fixture
def rare(tmp_path, model):
    """Nearly all its text is one word, so that the model is sure of it when the other comes."""
    settings = {"train.steps": None, "train.epochs": 1, "train.global_batch": 1, "data.seq_len": 16}
    texts = ["a " * 1200, "ZQ#7~XJ%9^KW&3|VY@5<" * 2, "a " * 1200]
    return Run(tmp_path, model, settings | {"checkpoint.every": 50, "seed": 2}, texts)


def test_a_finite_spike_that_repeats_is_trained_like_any_step(rare):
    rare.train()
    losses = rare.metrics("loss")
    assert any(loss > 3 * max(losses[i : i + 32]) + 3 for i, loss in enumerate(losses[32:]))
    assert rare.events("skip") == rare.events("failure") == []
    assert rare.status()["skipped_steps"] == 0
    rare.train(changes={"out": "unguarded", "recovery.skip_spikes": False})
    assert (rare.folder / "unguarded" / "final" / "model.safetensors").read_bytes() == rare.final_bytes()


@pytest.fixture
def poisoned(rare, model):
    poison(model, "Q")
    return rare


def test_a_batch_that_is_twice_not_finite_is_skipped_and_counted(poisoned):
    result = poisoned.train()
    assert "is skipped" in result.stderr
    skipped = [event["step"] for event in poisoned.events("skip")]
    assert skipped == [line["step"] for line in poisoned.metrics() if line.get("skipped")]
    rows = keel_json("batches", poisoned.recipe)
    assert all(len(set(rows[step - 1]["input_ids"])) > 3 for step in skipped)
    assert poisoned.events("failure") == []
    manifest = json.loads((poisoned.checkpoint(len(rows)) / "manifest.json").read_text())
    assert manifest["skipped_steps"] == skipped
    assert poisoned.status()["skipped_steps"] == len(skipped) > 0
    assert f"Skipped {len(skipped)} step" in result.stdout
    assert f"Skipped {len(skipped)} step" in poisoned.train().stdout
    assert "skipped steps" in keel("status", poisoned.out).stdout

    # The same batches are skipped after a stop, and skipping one changes no weight.
    again = Run(
        poisoned.folder / "again", poisoned.settings["model.from"], poisoned.settings | {"train.steps": None}
    )
    again.corpus.write_bytes(poisoned.corpus.read_bytes())
    for step in (skipped[0] - 1, skipped[0]):
        again.train("--stop-after", step)
    before, after = (again.checkpoint(skipped[0] - back) / "weight-00000.safetensors" for back in (1, 0))
    assert before.read_bytes() == after.read_bytes()
    again.train()
    assert again.final_bytes() == poisoned.final_bytes()


def test_skipping_can_be_turned_off(poisoned):
    assert "diverged" in poisoned.train(changes={"recovery.skip_spikes": False}, status=1).stderr
    assert poisoned.events("skip") == []
