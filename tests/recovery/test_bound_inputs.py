"""A run trains on the model and the data that it began with, or ends and says what changed."""

import json
import os
import shutil
import signal

import pytest
from safetensors.numpy import load_file, save_file

from support.data_rules import documents, snapshot, write_corpus
from support.programs import keel, refusal
from support.runs import Run, edit_json, flip_bit, wait_until

ENDLESS = {"train.steps": 10**7, "checkpoint.every": 10**7}


def change_one_weight(model):
    """In the middle of a matrix, where no sample of its corners would see it."""
    tensors = load_file(model / "model.safetensors")
    tensors["model.embed_tokens.weight"][150, 20] += 1
    save_file(tensors, model / "changed")
    (model / "changed").replace(model / "model.safetensors")


def restart_after(run, change, *arguments):
    """Changes something while the worker stands still, and kills it. Returns the supervisor."""
    process = run.start(*arguments)
    wait_until(lambda: len(run.metrics()) >= 7)
    worker = run.status()["ranks"][0]["pid"]
    os.kill(worker, signal.SIGSTOP)
    change()
    os.kill(worker, signal.SIGKILL)
    return process


def ending(process):
    said = process.communicate()[1]
    assert process.returncode == 1, said
    return said


def stop_after_restart(run, process):
    wait_until(lambda: len(run.events("start")) == 2 or process.poll() is not None)
    # A run that is stopped before its first step has nothing to save.
    steps = len(run.metrics())
    wait_until(lambda: len(run.metrics()) > steps or process.poll() is not None)
    process.terminate()
    said = process.communicate()[1]
    assert process.returncode == 75, said


@pytest.mark.parametrize("settings", [{}, {"lora.rank": 2}, {"lora.rank": 2, "checkpoint.every": 3}])
def test_a_restart_refuses_a_model_that_has_changed(tmp_path, model, settings):
    run = Run(tmp_path, model, ENDLESS | settings)
    original = (model / "model.safetensors").read_bytes()
    assert "no longer" in ending(restart_after(run, lambda: change_one_weight(model)))
    assert len(run.events("start")) == 1
    assert "other initial weights" in run.train(status=2).stderr
    (model / "model.safetensors").write_bytes(original)
    run.train("--stop-after", 1)


def test_a_lora_run_is_not_merged_into_another_base(tmp_path, model):
    run = Run(tmp_path, model, {"lora.rank": 2})
    run.train("--stop-after", 2)
    change_one_weight(model)
    assert "no longer holds the weights" in refusal("export", run.out, "--out", tmp_path / "merged")


def test_a_restart_from_a_checkpoint_needs_nothing_of_the_model(tmp_path, model):
    run = Run(tmp_path, model, ENDLESS | {"checkpoint.every": 3})
    process = restart_after(run, lambda: edit_json(model / "config.json", rms_norm_eps=0.5))
    stop_after_restart(run, process)
    edit_json(model / "config.json", rms_norm_eps=1e-6)
    last = len(run.metrics()) + 1
    run.train("--stop-after", last)
    twin = Run(tmp_path / "twin", model, run.settings | ENDLESS)
    twin.train("--stop-after", last)
    assert run.metrics("loss") == twin.metrics("loss")


def test_the_recipe_s_eos_outlasts_a_restart_and_reaches_the_export(tmp_path, model):
    run = Run(tmp_path, model, ENDLESS | {"data.eos": "<s>"})
    stop_after_restart(run, restart_after(run, lambda: None))
    keel("export", run.out, "--out", tmp_path / "exported")
    eos = json.loads((tmp_path / "exported" / "config.json").read_text())["eos_token_id"]
    assert eos == [
        json.loads((model / "tokenizer.json").read_text())["model"]["vocab"][t] for t in ("<s>", "</s>")
    ]


class Sharded(Run):
    def __init__(self, folder, model, settings):
        super().__init__(folder, model, settings)
        self.model = model
        self.recipe.write_text(self.recipe.read_text().replace("text.jsonl", "shards"))
        self.prepare(documents(120))

    def prepare(self, texts):
        corpus = write_corpus(self.corpus, texts)
        keel("prepare", self.model, corpus, "--out", self.folder / "shards", "--overwrite")


def test_a_restart_refuses_other_shards_of_the_same_size(tmp_path, model):
    run = Sharded(tmp_path, model, ENDLESS | {"recovery.hang_after": "10m"})
    said = ending(restart_after(run, lambda: run.prepare(documents(120)[::-1])))
    assert "the data has changed under the run" in said and "data.source.text: was" in said


def test_steps_on_shards_that_have_changed_are_not_saved(tmp_path, model):
    run = Sharded(tmp_path, model, ENDLESS)
    process = run.start()
    wait_until(run.metrics)
    run.prepare(documents(120)[::-1])
    process.terminate()
    process.communicate()
    assert run.status()["checkpoints"] == []


def test_a_restart_makes_an_emptied_cache_again(tmp_path, model):
    run = Run(tmp_path, model, ENDLESS | {"data.cache": "cache"})
    stop_after_restart(run, restart_after(run, lambda: shutil.rmtree(tmp_path / "cache")))


@pytest.mark.parametrize(
    ("start", "settings"),
    [("@3", {}), ("", {}), ("@3", {"model.init": "weights"}), ("@3", {"lora.rank": 2})],
)
def test_a_run_outlives_the_checkpoint_that_it_started_from(tmp_path, model, start, settings):
    parent = Run(tmp_path / "parent", model)
    parent.train("--stop-after", 3)
    twin = Run(tmp_path / "twin", f"../parent/run{start}", ENDLESS | settings)
    twin.train("--stop-after", 6)
    run = Run(tmp_path / "child", f"../parent/run{start}", ENDLESS | settings)
    process = restart_after(run, lambda: shutil.rmtree(parent.out))
    wait_until(lambda: len(run.events("start")) == 2 or process.poll() is not None)
    process.kill()
    process.communicate()
    assert len(run.events("start")) == 2
    run.train("--stop-after", 6)
    assert run.metrics("loss") == twin.metrics("loss")
    assert not (run.out / "start").exists()
    records = [json.loads((one.out / "run.json").read_text()) for one in (run, twin)]
    assert records[0] == records[1]
    assert (run.out / "lineage.json").read_text() == (twin.out / "lineage.json").read_text()


def test_the_parent_may_prune_while_a_branch_is_tokenized(tmp_path, model):
    parent = Run(tmp_path / "parent", model)
    parent.train("--stop-after", 3)
    settings = {"data.cache": "cache"}
    twin, run = (Run(tmp_path / name, "../parent/run@3", settings) for name in ("twin", "child"))
    twin.train()
    # Whoever holds the lease of a shard is taken to be making it.
    [shard] = twin.folder.glob("cache/data/tokens/*.bin")
    lease = run.folder / shard.relative_to(twin.folder).with_suffix(".lease")
    lease.parent.mkdir(parents=True)
    lease.write_text("elsewhere 1 0 0\n")
    process = run.start()
    wait_until(lambda: (run.out / "start").exists() or process.poll() is not None)
    shutil.rmtree(parent.checkpoint(3))
    lease.unlink()
    said = process.communicate()[1]
    assert process.returncode == 0, said
    assert run.final_bytes() == twin.final_bytes()


def test_a_branch_that_is_refused_leaves_nothing(tmp_path, model):
    Run(tmp_path / "parent", model).train("--stop-after", 3)
    run = Run(tmp_path / "child", "../parent/run@3", {"train.steps": 2, "out": "runs/a"})
    assert "has ended by then" in run.train(status=2).stderr
    assert not (run.folder / "runs").exists()


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "generation_config.json"])
def test_a_flipped_bit_in_the_models_files_is_repaired_or_refused(tmp_path, model, name):
    run = Run(tmp_path, model)
    run.train("--stop-after", 2)
    file = run.out / "model-files" / name
    original = file.read_bytes()
    flip_bit(file, original.rindex(b"1"))
    assert f"{name} is not as it was" in refusal("export", run.out, "--out", tmp_path / "exported")
    model.rename(tmp_path / "away")
    before = snapshot(run.out)
    assert f"{name} is not as it was" in run.train(status=2).stderr
    assert snapshot(run.out) == before
    (tmp_path / "away").rename(model)
    assert "copied again" in run.train().stderr
    assert file.read_bytes() == original


def test_a_branch_repairs_its_files_from_its_parent(tmp_path, model):
    Run(tmp_path / "parent", model).train("--stop-after", 2)
    run = Run(tmp_path / "child", "../parent/run@2")
    run.train("--stop-after", 3)
    flip_bit(run.out / "model-files" / "tokenizer.json", 900)
    assert "copied again" in run.train().stderr
    assert (run.out / "final" / "tokenizer.json").read_bytes() == (model / "tokenizer.json").read_bytes()


@pytest.mark.parametrize("damage", [lambda file: file.write_text(""), lambda file: flip_bit(file, 50)])
def test_a_damaged_list_of_checksums_is_made_again(tmp_path, model, damage):
    run = Run(tmp_path, model)
    run.train("--stop-after", 2)
    file = run.out / "model-files" / "checksums.json"
    original = file.read_bytes()
    damage(file)
    assert "checksums.json is damaged" in run.train().stderr
    assert file.read_bytes() == original


LOSSES = {
    "no weights": lambda out: (out / "final" / "model.safetensors").unlink(),
    "cut weights": lambda out: os.truncate(out / "final" / "model.safetensors", 50000),
    "no tokenizer": lambda out: (out / "final" / "tokenizer.json").unlink(),
    "empty config": lambda out: os.truncate(out / "final" / "config.json", 0),
    "no adapter": lambda out: (out / "adapter" / "adapter_model.safetensors").unlink(),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_an_export_that_is_not_whole_is_made_again(tmp_path, model, loss):
    run = Run(tmp_path, model, {"lora.rank": 2})
    run.train()
    expected = run.final_bytes()
    LOSSES[loss](run.out)
    assert "exported again" in run.train().stderr
    assert run.final_bytes() == expected
    assert "finished already" in run.train().stdout
    shutil.rmtree(run.out / "checkpoints")
    LOSSES[loss](run.out)
    assert "checkpoints are gone" in run.train(status=2).stderr


@pytest.mark.parametrize("text", ["", "\0" * 300, "{}", '{"version": 1, "step": "x"}'])
def test_a_damaged_status_loses_only_the_times(tmp_path, model, text):
    run = Run(tmp_path, model)
    run.train("--stop-after", 2)
    (run.out / "status.json").write_text(text)
    assert [run.status()[key] for key in ("state", "step", "steps")] == ["stopped", 2, 5]
    assert "status.json is damaged" in run.train().stderr
    (run.out / "status.json").write_text(text)
    assert "finished already" in run.train().stdout


def test_no_other_file_that_a_power_cut_emptied_keeps_a_run_from_finishing(tmp_path, model):
    run = Run(tmp_path, model)
    run.train("--stop-after", 2)
    for name in ("about.json", "published.json", "events.jsonl", "metrics.jsonl", "lineage.json"):
        (run.out / name).write_text("")
    run.train()
    assert run.metrics("step") == [3, 4, 5]


def test_a_damaged_version_is_told_from_a_newer_one(tmp_path, model):
    run = Run(tmp_path, model, {"checkpoint.every": 1})
    run.train("--stop-after", 3)
    manifest = run.checkpoint(3) / "manifest.json"
    sound = manifest.read_text()
    edit_json(manifest, version=3, checksum="of the newer format")
    assert "upgrade Keel" in run.train(status=2).stderr
    manifest.write_text(sound.replace('"version":2', '"version":3'))
    assert "from the checkpoint of step 2" in run.train().stderr
