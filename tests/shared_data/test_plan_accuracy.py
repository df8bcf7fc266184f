"""keel plan --runs against the published runs, scored here and not by Keel."""

import csv
import statistics
import subprocess
import tomllib
from collections import defaultdict

import pytest

from support.programs import BUILD, ROOT, SHARED, keel_json

RUNS = SHARED / "runs" / "runs.csv"
MORE_RUNS = SHARED / "runs" / "more-runs.csv"


@pytest.fixture(scope="module")
def runs():
    with open(RUNS) as file:
        return list(zip(csv.DictReader(file), keel_json("plan", "--runs", RUNS), strict=True))


def errors(runs, column, keep=lambda row: True):
    return [abs(line[column] / float(row[column]) - 1) for row, line in runs if row[column] and keep(row)]


@pytest.mark.parametrize(
    ("sources", "most"),
    [
        ("selene21 mcore dgxc bridge", 0.05),
        ("vtrain_single", 0.06),
        ("vtrain_multi bloom", 0.12),
        ("nanotron", 0.15),
        ("mosaic fms titan", 0.05),
    ],
)
def test_mean_step_error(runs, sources, most):
    assert statistics.mean(errors(runs, "step_seconds", lambda row: row["source"] in sources.split())) < most


def test_median_errors(runs):
    assert statistics.median(errors(runs, "step_seconds", lambda row: row["source"] == "nanotron")) < 0.08
    assert statistics.median(errors(runs, "peak_memory_gib")) < 0.07


def test_out_of_memory(runs):
    assert statistics.mean(line["oom"] for row, line in runs if row["oom"] == "1") > 0.95
    assert statistics.mean(line["oom"] for row, line in runs if row["oom"] == "0") < 0.03


def test_the_first_choices_of_sweeps_on_up_to_384_gpus(runs):
    """docs/plan.md gives the figures with those on 512, where they are much worse."""
    sweeps = defaultdict(list)
    for row, line in runs:
        if row["notes"].startswith("sweep=") and row["step_seconds"] and int(row["gpus"]) < 512:
            sweeps[row["notes"].split(";")[0]].append((line["step_seconds"], float(row["step_seconds"])))
    measured = [
        [seconds for _, seconds in sorted(sweep, key=lambda pair: pair[0])] for sweep in sweeps.values()
    ]
    assert statistics.mean(seconds[0] / min(seconds) for seconds in measured) < 1.06
    assert statistics.mean(min(seconds[:3]) / min(seconds) for seconds in measured) < 1.02


def test_no_prediction_depends_on_labels_or_measurements(runs, tmp_path):
    hidden = [
        "id",
        "source",
        "model_name",
        "notes",
        "step_seconds",
        "tokens_per_second",
        "peak_memory_gib",
        "oom",
    ]
    with open(tmp_path / "blind.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, runs[0][0].keys())
        writer.writeheader()
        writer.writerows(row | dict.fromkeys(hidden, "") for row, _ in reversed(runs))
    for (_, line), blind in zip(
        reversed(runs), keel_json("plan", "--runs", tmp_path / "blind.csv"), strict=True
    ):
        assert all(line[key] == blind[key] for key in ("step_seconds", "peak_memory_gib", "oom"))


def test_the_bundled_terms_are_what_the_tool_fits(tmp_path):
    command = [BUILD / "keel-fit", RUNS, MORE_RUNS, tmp_path / "fitted.toml"]
    subprocess.run(command, check=True, capture_output=True)
    fitted = tomllib.loads((tmp_path / "fitted.toml").read_text())
    bundled = tomllib.loads((ROOT / "src" / "plan" / "cost" / "fitted.toml").read_text())
    for section in ("device", "network", "framework"):
        assert fitted[section].keys() == bundled[section].keys()
        for kind in fitted[section]:
            ours, theirs = (terms[section]["default"] | terms[section][kind] for terms in (fitted, bundled))
            assert ours == pytest.approx(theirs, rel=0.05), kind


def test_bundled_devices_have_the_published_figures():
    with open(SHARED / "runs" / "hardware.csv") as file:
        published = {row["name"]: row for row in csv.DictReader(file)}
    columns = {
        "tflops": "dense_bf16_tflops",
        "memory_gib": "hbm_gib",
        "memory_gb_per_s": "hbm_gb_per_s",
        "watts": "tdp_w",
    }
    for name in ("a100", "h100", "h200", "b200", "mi300x", "max1550"):
        device = tomllib.loads((ROOT / "src" / "hardware" / "clusters" / f"{name}.toml").read_text())[
            "device"
        ]
        for key, column in columns.items():
            assert device[key] == float(published[device["name"]][column]), (name, key)


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("llama2-7b", "llama2-7b"),
        ("llama3-70b", "llama3-70b"),
        ("llama3.1-8b", "llama3-8b"),
        ("llama3.2-1b", "llama3.2-1b"),
    ],
)
def test_bundled_shapes_plan_as_the_real_configs_do(folder, name):
    options = ["--cluster", "h100", "--devices", 32, "--seq-len", 2048, "--global-batch", 32, "--top", 3]
    assert keel_json("plan", SHARED / "models" / folder, *options) == keel_json("plan", name, *options)


@pytest.mark.parametrize(
    ("keep", "count", "most"),
    [
        (lambda row: row["config"], 51, 0.2),
        (lambda row: row["config"] and "300" not in row["accelerator"], 30, 0.12),
        (lambda row: row["accelerator"] == "GB300", 22, 0.12),
        (lambda row: row["accelerator"] == "Max1550-tile", 14, 0.1),
    ],
    ids=["experts", "experts on bundled devices", "GB300", "Max 1550"],
)
def test_the_median_error_on_newer_machines_and_models(keep, count, most):
    with open(MORE_RUNS) as file:
        pairs = zip(csv.DictReader(file), keel_json("plan", "--runs", MORE_RUNS), strict=True)
        found = [
            line["step_seconds"]
            * float(row["tokens_per_second"])
            / int(row["global_batch"])
            / int(row["seq_len"])
            for row, line in pairs
            if keep(row)
        ]
    assert len(found) == count
    assert statistics.median(abs(ratio - 1) for ratio in found) < most


def test_most_runs_lie_within_their_range(runs):
    inside = defaultdict(list)
    for row, line in runs:
        if row["step_seconds"]:
            inside[row["source"]].append(
                line["step_seconds_low"] <= float(row["step_seconds"]) <= line["step_seconds_high"]
            )
    assert 0.75 < statistics.mean(map(statistics.mean, inside.values())) < 0.97
