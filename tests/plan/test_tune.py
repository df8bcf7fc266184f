"""keel tune, --cluster local and parallel.auto, with real ranks on this machine."""

import json
import shlex
import tomllib

from support.programs import ROOT, keel, keel_json, refusal
from support.runs import Run

LAYOUT = [
    "tensor",
    "context",
    "pipeline",
    "data",
    "expert",
    "zero",
    "shard",
    "sequence",
    "schedule",
    "chunks",
]
# Any cluster ranks layouts, and a bundled one needs no measurement.
QUICK = ["--cluster", "a100", "--steps", 2]


def test_local_is_measured_and_can_be_saved(tmp_path, model):
    job = ["plan", model, "--devices", 2, "--seq-len", 48, "--global-batch", 4]
    measured = keel_json(
        *job, "--cluster", "local", "--device", "cpu", "--save-cluster", tmp_path / "here.toml"
    )
    assert {(line["tensor"], line["pipeline"], line["data"]) for line in measured} == {
        (2, 1, 1),
        (1, 2, 1),
        (1, 1, 2),
    }
    assert all(line["mfu"] is None and line["step_seconds"] > 0 for line in measured)
    assert keel_json(*job, "--cluster", tmp_path / "here.toml") == measured


def test_the_winner_is_written_into_a_copy_that_trains(tmp_path, model):
    run = Run(tmp_path, model)
    run.recipe.write_text("# Ours.\n" + run.recipe.read_text())
    before = run.recipe.read_text(), set(tmp_path.iterdir())
    trials = keel_json(
        "tune", run.recipe, *QUICK, "--devices", 2, "--candidates", 2, "--set", "optimizer.lr=0.5"
    )
    assert len(trials) == 2
    assert trials[0]["step_seconds"] <= trials[1]["step_seconds"]

    copy = tmp_path / "recipe.tuned.toml"
    assert trials[0]["recipe"] == str(copy)
    assert (run.recipe.read_text(), set(tmp_path.iterdir()) - {copy}) == before
    assert copy.read_text().startswith("# Ours.\n")
    tuned = tomllib.loads(copy.read_text())
    assert tuned["parallel"] == {key: trials[0][key] for key in LAYOUT}
    assert tuned["train"]["micro_batch"] == trials[0]["micro_batch"]
    keel("train", copy, "--stop-after", 1)
    assert run.metrics("lr") == [0.5]
    assert run.events("start")[0]["layout"].startswith("2 ranks")


def test_a_fault_of_the_recipe_is_passed_on_and_nothing_is_written(tmp_path, model):
    run = Run(tmp_path, model)
    run.corpus.write_text(json.dumps({"body": "x"}) + "\n")
    before = set(tmp_path.iterdir())
    assert 'no "text" field' in refusal("tune", run.recipe, *QUICK, "--candidates", 1)
    assert "another file" in refusal("tune", run.recipe, *QUICK, "--out", run.recipe)
    assert set(tmp_path.iterdir()) == before


def test_auto_trains_under_the_planners_first_choice_and_keeps_it(tmp_path, model):
    run = Run(tmp_path, model, {"parallel.auto": True, "parallel.devices": 2, "parallel.cluster": "a100"})
    job = [
        "plan",
        model,
        "--devices",
        2,
        "--seq-len",
        48,
        "--global-batch",
        4,
        "--precision",
        "fp32",
        "--top",
        1,
    ]
    (best,) = keel_json(*job, "--cluster", "a100")
    (axis,) = (axis for axis in ("tensor", "pipeline", "data") if best[axis] == 2)
    dry = run.train("--dry-run")
    assert f"2 ranks: {axis} 2" in dry.stdout + dry.stderr
    assert not run.out.exists()
    run.train("--stop-after", 1)
    (start,) = run.events("start")
    assert start["layout"].startswith(f"2 ranks: {axis} 2")
    assert start["micro_batch"] == best["micro_batch"]

    other = "pipeline" if axis == "tensor" else "tensor"
    run.train("--stop-after", 2, changes={f"parallel.{other}": 2})
    run.train("--stop-after", 3)
    layouts = [start["layout"] for start in run.events("start")]
    assert layouts[1].startswith(f"2 ranks: {other} 2")
    assert layouts[2] == layouts[1]


def test_auto_alone_measures_this_machine(tmp_path, model):
    run = Run(tmp_path, model, {"parallel.auto": True, "train.device": "cpu"})
    said = run.train("--stop-after", 1).stderr
    assert "the planner chose tensor 1, pipeline 1, data 1" in said
    assert "set parallel.devices to use more" in said
    assert run.metrics("step") == [1]


def submitted(tmp_path, shape, settings):
    """What the batch script of a run with parallel.auto sets. That needs only the model's config."""
    (tmp_path / "large").mkdir(exist_ok=True)
    config = ROOT / "src" / "plan" / "models" / f"{shape}.json"
    (tmp_path / "large" / "config.json").write_text(config.read_text())
    settings = {"parallel.auto": True, "parallel.cluster": "h100", "train.precision": "bf16"} | settings
    (line,) = keel_json("submit", Run(tmp_path, "large", settings).recipe, "--slurm", "--dry-run")
    words = shlex.split(line["script"].splitlines()[-1])
    return dict(word.split("=") for word in words if "=" in word)


def test_auto_fills_the_part_of_each_node_that_a_job_asks_for(tmp_path):
    job = {"data.seq_len": 8192, "train.global_batch": 1, "job.time": "1h"}
    whole = submitted(tmp_path, "llama3-8b", job | {"job.nodes": 1, "job.gpus_per_node": 8})
    assert (whole["parallel.tensor"], whole["parallel.auto"]) == ("8", "false")
    halves = submitted(tmp_path, "llama3-8b", job | {"job.nodes": 2, "job.gpus_per_node": 4})
    assert (halves["parallel.tensor"], halves["parallel.pipeline"]) == ("4", "2")


def test_auto_counts_only_an_adapters_state(tmp_path):
    job = {"job.nodes": 1, "job.gpus_per_node": 1, "job.time": "1h", "data.seq_len": 2048}
    assert submitted(tmp_path, "llama3-8b", job | {"lora.rank": 8})["train.recompute"] == "none"
    run = Run(tmp_path, "large", job | {"parallel.auto": True, "parallel.cluster": "h100"})
    assert "no layout fits" in refusal("submit", run.recipe, "--slurm", "--dry-run")


def test_a_set_key_replaces_its_rival_in_the_copy(tmp_path, model):
    run = Run(tmp_path, model, {"parallel.cluster": "a100"})
    run.recipe.write_text(run.recipe.read_text() + "\nweight = 1\n")
    keel("tune", run.recipe, "--candidates", 1, "--steps", 2, "--set", "data.source.text.repeat=2")
    (source,) = tomllib.loads((tmp_path / "recipe.tuned.toml").read_text())["data"]["source"]
    assert source == {"name": "text", "files": ["text.jsonl"], "repeat": 2}
