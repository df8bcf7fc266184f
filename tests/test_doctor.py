"""keel doctor on the CPU, and on a GPU where there is one."""

import json
import subprocess

import pytest

from support.hosts import two_hosts
from support.layouts import layout
from support.programs import BUILD, keel, keel_json
from support.runs import Run


def test_a_sound_machine():
    [report] = keel_json("doctor", "--device", "cpu")
    assert report["ok"] is True
    names = {check["name"] for check in report["checks"] if check["ok"]}
    assert {
        "install",
        "attention, bf16",
        "AdamW, fp32",
        "training, fp32",
        "known answer, bf16",
        "collectives",
    } <= names
    assert sorted(device["rank"] for device in report["devices"]) == [0, 1]
    assert report["devices"][0]["gflops"] <= report["devices"][1]["gflops"]


def test_links_between_hosts_are_timed(tmp_path):
    options = two_hosts(tmp_path)
    arguments = [
        "doctor",
        "--device",
        "cpu",
        "--kernels",
        "portable",
        "--hosts",
        "10.7.0.1,10.7.0.2",
        "--json",
    ]
    output = subprocess.check_output([*options.pop("wrapper"), BUILD / "keel", *arguments], **options)
    [link] = json.loads(output)["links"]
    assert (link["hosts"], link["kind"]) == (["first", "second"], "between hosts")


def test_a_broken_launcher_fails_it(tmp_path):
    result = keel("doctor", "--device", "cpu", env={"KEEL_MPIRUN": str(tmp_path / "no-mpirun")}, status=1)
    assert "FAILED launch" in result.stdout


@pytest.fixture(scope="module")
def gpus():
    result = subprocess.run(
        [BUILD / "keel", "doctor", "--device", "cuda", "--json"], capture_output=True, check=False
    )
    if result.returncode == 2:
        pytest.skip("there is no CUDA device, or this build cannot use one")
    assert result.returncode == 0, result.stdout
    return len(json.loads(result.stdout)["devices"])


@pytest.mark.parametrize(
    "text", ["d1", "d1 bf16", "t2 sequence", "p2 zero-bubble m1", "d2 z3 m1", "d2 z1 staged"]
)
def test_gpus_train_as_the_cpu_does(gpus, tmp_path, model, text):
    if "2" in text and gpus < 2:
        pytest.skip("this needs two GPUs")
    settings = {"train.dropout": 0.1, "checkpoint.every": 2}
    cpu = Run(tmp_path / "cpu", model, settings | {"train.device": "cpu"})
    gpu = Run(tmp_path / "gpu", model, settings | {"train.device": "cuda"} | layout(text))
    cpu.train()
    gpu.train("--stop-after", 3)
    gpu.train()
    for key in ("loss", "grad_norm"):
        assert gpu.metrics(key) == pytest.approx(cpu.metrics(key), rel=3e-2 if "bf16" in text else 1e-4)
