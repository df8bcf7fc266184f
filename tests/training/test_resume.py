"""However a run is interrupted, the same command ends where an undisturbed run does."""

import os
import random
import shutil
import signal

import pytest

from support.data_rules import documents, snapshot, write_corpus
from support.programs import ROOT, keel, keel_json, refusal
from support.runs import Run, edit_json, flip_bit, is_alive, wait_until

SETTINGS = {
    "train.steps": 60,
    "train.global_batch": 16,
    "train.dropout": 0.1,
    "data.validation": 0.1,
    "optimizer.schedule": "cosine",
    "optimizer.warmup_steps": 3,
    "eval.every": 20,
    "checkpoint.every": 7,
    "checkpoint.keep": 2,
}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("undisturbed"), ROOT / "tests" / "fixtures" / "tiny-llama", SETTINGS)
    run.train()
    return run


@pytest.fixture
def run(tmp_path, model):
    return Run(tmp_path, model, SETTINGS)


def course(run):
    steps = [[line[key] for key in ("step", "loss", "grad_norm", "lr", "tokens")] for line in run.metrics()]
    return steps, {event["step"]: event["sources"] for event in run.events("eval")}, run.final_bytes()


@pytest.fixture
def endless(tmp_path, model):
    """A run in training that would not finish by itself, with its supervisor and its worker's pid."""
    run = Run(tmp_path / "endless", model, SETTINGS | {"train.steps": 10**7, "recovery.retries": 0})
    process = run.start()
    wait_until(lambda: len(run.metrics()) >= 9)
    yield run, process, run.status()["ranks"][0]["pid"]
    process.kill()
    process.wait()
    process.stderr.close()


def assert_continues_as_if_undisturbed(run, tmp_path):
    last = len(run.metrics()) + 3
    run.train("--stop-after", last)
    twin = Run(tmp_path / "twin", run.settings["model.from"], run.settings)
    twin.train("--stop-after", last)
    assert run.metrics("loss") == twin.metrics("loss")
    assert snapshot(run.checkpoint(last)) == snapshot(twin.checkpoint(last))


@pytest.mark.parametrize("how", ["ctrl-c", "ctrl-c with tee", "sigterm-to-all", "sigusr1", "keel stop"])
def test_a_clean_stop_saves_and_continues(endless, tmp_path, how):
    run, process, worker = endless
    assert run.status()["state"] == "running"
    if how == "keel stop":
        assert keel_json("stop", run.out)[0]["state"] == "stopped"
    elif how == "sigusr1":
        process.send_signal(signal.SIGUSR1)
    elif how.startswith("ctrl-c"):
        if "tee" in how:
            process.stderr.close()
        os.killpg(process.pid, signal.SIGINT)
    else:
        os.kill(worker, signal.SIGTERM)
        process.terminate()
    assert process.wait() == 75
    status = run.status()
    assert (status["state"], status["ranks"]) == ("stopped", [])
    assert status["checkpoints"][-1] == status["step"] == len(run.metrics())
    assert 0 < status["effective_time"] < 1
    assert_continues_as_if_undisturbed(run, tmp_path)


@pytest.mark.parametrize("victim", ["supervisor", "worker"])
def test_a_kill_leaves_no_process_and_continues(endless, tmp_path, victim):
    run, process, worker = endless
    os.kill(process.pid if victim == "supervisor" else worker, signal.SIGKILL)
    assert process.wait() == (1 if victim == "worker" else -signal.SIGKILL)
    wait_until(lambda: not is_alive(worker))
    assert run.status()["state"] == "failed"
    assert [(event["cause"], event["rank"]) for event in run.events("failure")] == [("crash", 0)] * (
        victim == "worker"
    )
    assert_continues_as_if_undisturbed(run, tmp_path)


def test_two_commands_cannot_share_a_folder(endless):
    run, process, _ = endless
    assert "another keel train" in refusal("train", run.recipe)
    assert process.poll() is None


def test_kills_at_random_moments(run, undisturbed):
    rng = random.Random(0)
    for _ in range(6):
        process = run.start("--set", "checkpoint.every=1")
        step = min(len(run.metrics()) + rng.randint(1, 12), 60)
        wait_until(lambda step=step: len(run.metrics()) >= step)
        process.kill()
        process.communicate()
    run.train()
    assert course(run) == course(undisturbed)
    assert [path.name for path in sorted((run.out / "checkpoints").iterdir())][-1] == "step-00000060"
    assert not list(run.out.rglob("*.staged"))


def test_what_may_change_on_resume(run, undisturbed):
    run.train("--stop-after", 20)
    assert run.status()["state"] == "stopped"
    assert not (run.out / "final").exists()
    run.train("--stop-after", 33, changes={"train.recompute": "full", "checkpoint.every": "1h"})
    run.train(changes={"train.recompute": "selective"})
    assert course(run) == course(undisturbed)
    assert len(run.events("eval")) == 4
    assert len(list((run.out / "logs").iterdir())) == 3


def test_another_micro_batch_keeps_samples_and_dropout_masks(run, undisturbed):
    run.train("--stop-after", 5)
    changes = {"train.micro_batch": 3, "train.threads": 2, "train.kernels": "portable"}
    assert "last bits will differ" in run.train("--stop-after", 10, changes=changes).stderr
    assert run.metrics("loss") == pytest.approx(undisturbed.metrics("loss")[:10], rel=1e-5)


def test_a_moved_run_needs_neither_its_model_nor_the_cache(tmp_path, model, undisturbed):
    Run(tmp_path / "first", "../model", SETTINGS).train("--stop-after", 9)
    (model / "model.safetensors").unlink()
    Run(tmp_path / "first", "../model", SETTINGS).train("--stop-after", 10)
    shutil.rmtree(model)
    (tmp_path / "first").rename(tmp_path / "second")
    run = Run(tmp_path / "second", "../model", SETTINGS)
    run.train(env={"KEEL_CACHE": str(tmp_path / "empty-cache")})
    assert course(run) == course(undisturbed)


def test_a_moved_model_is_known_by_content(run, model, undisturbed):
    run.train("--stop-after", 9)
    run.train(changes={"model.from": model.rename(model.with_name("elsewhere"))})
    assert course(run) == course(undisturbed)


def test_a_changed_recipe_is_refused_with_the_difference(run, model):
    run.train("--stop-after", 3)
    before = snapshot(run.out)

    message = run.train(changes={"optimizer.lr": 0.02, "seed": 2, "train.steps": 61}, status=2).stderr
    assert "optimizer.lr: was 0.01, is now 0.02" in message
    assert "seed: was 1, is now 2" in message
    assert "train.steps: was 60, is now 61" in message
    assert "other initial weights" in run.train(changes={"model.init": "random"}, status=2).stderr

    other = shutil.copytree(model, model.with_name("other"))
    flip_bit(other / "model.safetensors", -3)
    assert "other initial weights" in run.train(changes={"model.from": other}, status=2).stderr

    write_corpus(run.corpus, documents(120, seed=5))
    assert "would not continue" in run.train(status=2).stderr
    write_corpus(run.corpus, documents(120))
    edit_json(model / "config.json", rms_norm_eps=0.1)
    assert "another config.json" in run.train(status=2).stderr
    assert snapshot(run.out) == before


DAMAGE = {
    "flipped weight": lambda folder: flip_bit(folder / "weight-00000.safetensors", -100),
    "flipped moment": lambda folder: flip_bit(folder / "moment2-00000.safetensors", -5000),
    "flipped header": lambda folder: flip_bit(folder / "moment1-00000.safetensors", 50),
    "flipped manifest": lambda folder: flip_bit(folder / "manifest.json", 34),
    "unlisted file": lambda folder: (folder / "checksums.txt").write_text(("-" * 32 + "\n") * 3),
    "truncated": lambda folder: os.truncate(folder / "moment1-00000.safetensors", 20000),
    "missing": lambda folder: (folder / "weight-00000.safetensors").unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(run, undisturbed, damage):
    run.train("--stop-after", 52)
    DAMAGE[damage](run.checkpoint(52))
    with open(run.out / "metrics.jsonl", "a") as metrics:
        metrics.write('{"step": 53, "lo')
    message = run.train().stderr
    assert "step 52 is damaged" in message
    assert "from the checkpoint of step 49" in message
    assert course(run) == course(undisturbed)


def test_a_run_is_never_started_over_in_silence(run):
    run.train("--stop-after", 2)
    DAMAGE["flipped weight"](run.checkpoint(2))
    assert "no checkpoint" in run.train(status=2).stderr
    assert "checksum" in refusal("export", run.out, "--out", run.folder / "exported")
    edit_json(run.checkpoint(2) / "manifest.json", version=999)
    assert "upgrade Keel" in run.train(status=2).stderr
    shutil.rmtree(run.checkpoint(2))
    assert "starts over" in run.train().stderr
    shutil.rmtree(run.out / "checkpoints")
    keel("export", run.out, "--out", run.folder / "exported")
    shutil.rmtree(run.out / "final")
    assert "has finished" in run.train(status=2).stderr


def test_another_hosts_lease_keeps_the_folder_where_locks_do_not(run):
    run.train("--stop-after", 2)
    lease = run.out / ".lease"
    lease.write_text("elsewhere 1 1\n")
    assert run.status()["state"] == "running"
    process = run.start()
    wait_until(lambda: lease.touch() or process.poll() is not None)
    assert process.returncode == 2
    assert "from elsewhere" in process.communicate()[1]
    os.utime(lease, (1, 1))
    run.train("--stop-after", 3)
    assert not lease.exists()


def test_a_holder_whose_lease_was_taken_ends(endless):
    run, process, worker = endless
    (run.out / ".lease").write_text("elsewhere 1 1\n")
    assert process.wait() == 1
    wait_until(lambda: not is_alive(worker))


def test_a_finished_run_stays_as_it_is(undisturbed):
    before = snapshot(undisturbed.out)
    assert "finished already" in undisturbed.train().stdout
    assert "not running" in keel("stop", undisturbed.out).stdout
    assert snapshot(undisturbed.out) == before
    assert undisturbed.status()["checkpoints"] == [56, 60]
