"""The names that scripts rely on. tests/fixtures/interface.txt lists them for good."""

import json
import re

import pytest

from support.exporter import Commands, Exporter, publish, slurm_job, slurm_node
from support.programs import ROOT, json_lines, keel, keel_json
from support.runs import Run

FROZEN = ROOT / "tests" / "fixtures" / "interface.txt"


def check(kind, names):
    frozen = {line for line in FROZEN.read_text().splitlines() if line.startswith(f"{kind} ")}
    found = {f"{kind} {name}" for name in names}
    gone, new = ("\n".join(sorted(some)) for some in (frozen - found, found - frozen))
    assert not gone, f"these are gone, and users may rely on them:\n{gone}"
    assert not new, f"add these to {FROZEN.name}:\n{new}"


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
    found = [f"{name} {field}" for name, value in printed.items() for field in fields(value)]
    # Its members are the meters that the machine has.
    check("json", [name for name in found if "energy_joules." not in name])


def test_metric_names_and_labels(tmp_path):
    commands = Commands(tmp_path / "commands")
    gpus = {"tres_alloc": "cpu=4,gres/gpu=1"}
    waiting = {"State": "PENDING", "Reason": "Resources", "NodeList": ""}
    commands.squeue(slurm_job(4711, **gpus, EndTime=2**31), slurm_job(2, **gpus, **waiting))
    commands.sinfo(slurm_node("n1", Gres="gpu:2", GresUsed="gpu:1(IDX:0)"))
    detail = {"job_id": 4711, "job_state": "RUNNING", "nodes": "n1", "gres_detail": ["gpu:1(IDX:0)"]}
    commands.write("squeue-json", json.dumps({"jobs": [detail]}))
    commands.write("scontrol-partition", "PartitionName=main AllowGroups=ALL State=UP\n")
    commands.write(
        "scontrol-reservation", "ReservationName=r StartTime=1 EndTime=2 NodeCnt=1 TRES=cpu=8 State=ACTIVE\n"
    )
    commands.write("sshare-all", " team1||0.25|0.75|\n  team1|user1|1.0|1.0|0.125\n")
    publish(tmp_path / "status" / "run.json", mfu=0.4)
    with Exporter(tmp_path, "--slurm", "--runs", tmp_path / "status", env=commands.env) as exporter:
        page = exporter.after_change(
            "nodes", "queues", "reservations", "fair_share", "jobs", "gpus", "runs", "hours"
        )
    labels = {(name, key) for name, series in page.samples.items() for pairs in series for key, _ in pairs}
    check("metric", [*page.samples, *(f"{name} {key}" for name, key in labels)])
