"""The names that scripts rely on. tests/fixtures/interface.txt lists them for good."""

import re

import pytest

from support.exporter import Commands, Exporter, publish, slurm_job, slurm_node
from support.programs import ROOT, json_lines, keel, keel_json
from support.runs import Run

FROZEN = ROOT / "tests" / "fixtures" / "interface.txt"


def check(kind, names):
    frozen = {line for line in FROZEN.read_text().splitlines() if line.startswith(f"{kind} ")}
    found = {f"{kind} {name}" for name in names}
    assert not frozen - found, "these are gone, and users may rely on them:\n" + "\n".join(
        sorted(frozen - found)
    )
    assert not found - frozen, f"add these to {FROZEN.name}:\n" + "\n".join(sorted(found - frozen))


def completions(*words):
    return keel("complete", *words).stdout.split()


def fields(value, path=""):
    """The dotted paths of all the members, through lists."""
    if isinstance(value, list):
        return {name for item in value for name in fields(item, path)}
    if not isinstance(value, dict):
        return set()
    return {name for key, item in value.items() for name in {path + key} | fields(item, f"{path}{key}.")}


def test_commands_and_flags():
    check("flag", [f"{command} {flag}" for command in completions("") for flag in completions(command, "--")])


def test_recipe_keys():
    check("key", completions("train", "--set", ""))


@pytest.mark.parametrize("command", ["init", "train", "plan", "simulate", "compare"])
def test_completion_misses_no_flag_of_the_help(command):
    listed = re.findall(r"(?m)^ +(?:-\w, +)?(--[\w-]+)", keel(command, "--help").stdout)
    assert set(completions(command, "--")) == set(listed)


def test_each_command_s_help_has_an_example_with_flags_that_exist():
    for command in completions(""):
        example = keel(command, "--help").stdout.partition("Example: ")[2]
        assert f"keel {command}" in example
        assert set(re.findall(r"--[\w-]+", example)) <= set(completions(command, "--"))


def test_json_fields(tmp_path, model):
    run = Run(tmp_path, model, {"data.validation": 0.2, "checkpoint.every": 2})
    final, votes = run.out / "final", ROOT / "tests" / "fixtures" / "comparison-v1"
    shape = ["--devices", 8, "--seq-len", 2048, "--global-batch", 64, "--tokens", "1B", "--top", 1]
    (tmp_path / "prompts.jsonl").write_text('{"prompt": "a"}\n')
    prompts = ["--prompts", tmp_path / "prompts.jsonl", "--max-tokens", 2]
    calls = {
        "init": ["init", tmp_path / "new.toml"],
        "prepare": ["prepare", model, run.corpus, "--out", tmp_path / "shards"],
        "prepare-recipe": ["prepare", run.recipe],
        "batches": ["batches", run.recipe],
        "train-dry-run": ["train", run.recipe, "--dry-run", "--set", "parallel.cluster=h100"],
        "tune": ["tune", run.recipe, "--candidates", 1, "--steps", 2, "--cluster", "h100", "--devices", 1],
        "submit": ["submit", run.recipe, "--slurm", "--dry-run"],
        "train": ["train", run.recipe],
        "status": ["status", run.out],
        "stop": ["stop", run.out],
        "report": ["report", run.out],
        "eval": ["eval", model, run.corpus, "--model", final],
        "generate": ["generate", final, "--prompt", "a", "--max-tokens", 2],
        "generate-prompts": ["generate", final, *prompts],
        "compare": ["compare", model, final, *prompts, "--out", tmp_path / "page.html"],
        "compare-score": ["compare", "--score", votes / "key.json", votes / "votes.json"],
        "export": ["export", run.out, "--out", tmp_path / "exported"],
        "plan": ["plan", "llama2-7b", "--cluster", "a100", *shape],
        "simulate": ["simulate", "--generate", 50, "--devices", 64, "--policy", "easy"],
        "doctor": ["doctor"],
    }
    printed = {name: keel_json(*call) for name, call in calls.items()}
    printed["metrics.jsonl"] = run.metrics()
    for event in json_lines((run.out / "events.jsonl").read_text()):
        if event["kind"] in ("start", "checkpoint", "eval", "finish"):
            printed[f"events.jsonl:{event['kind']}"] = event
    check("json", [f"{name} {field}" for name, value in printed.items() for field in fields(value)])


def test_metric_names_and_labels(tmp_path):
    commands = Commands(tmp_path / "commands")
    gpus = {"tres_alloc": "cpu=4,gres/gpu=1"}
    waiting = {"State": "PENDING", "Reason": "Resources", "NodeList": ""}
    commands.squeue(slurm_job(1, **gpus), slurm_job(2, **gpus, **waiting))
    commands.sinfo(slurm_node("n1", Gres="gpu:2", GresUsed="gpu:1(IDX:0)"))
    publish(tmp_path / "status" / "run.json")
    with Exporter(tmp_path, "--slurm", "--runs", tmp_path / "status", env=commands.env) as exporter:
        page = exporter.after_change("slurm_jobs", "runs")
    labels = {(name, key) for name, series in page.samples.items() for pairs in series for key, _ in pairs}
    check("metric", [*page.samples, *(f"{name} {key}" for name, key in labels)])
