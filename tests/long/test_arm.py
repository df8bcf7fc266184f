"""Keel, cross-compiled for aarch64 and run under QEMU, against the build for this host."""

import os
import platform
import shlex
import shutil
import subprocess
import sys

import pytest

from support import programs
from support.programs import CACHE, ROOT, keel
from support.runs import Run

ARM = ROOT / "build-arm"
DEBIAN = CACHE / "arm" / "debian"
# The second has what Grace has: SVE2 with 128 bits, and bf16 products.
CPUS = {"neon": "neoverse-n1", "sve2": "max,sve128=on,sme=off,pauth=off"}
# An emulated program cannot start itself again, and a limit on its memory is ignored.
BEYOND_QEMU = ["ConsoleDeathTest.*", "SystemDeathTest.MemoryFollowsTheResourceLimit"]
TOO_SLOW = ["Checks.*", "CudaKernelsOnTheHost.*", "Description.*", "Tiled.EachVendorPassesTheChecks"]

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("apt-get"), reason="needs Debian on x86-64"
)


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    """A folder like a build's, whose programs are scripts that start the emulator."""
    subprocess.run([ROOT / "run", "build", "arm"], check=True)
    folder = tmp_path_factory.mktemp("arm")
    for name in ("keel", "keel-worker"):
        program = shutil.copy(ARM / name, folder / f"{name}.aarch64")
        command = shlex.join(map(str, [DEBIAN / "usr/bin/qemu-aarch64", "-L", DEBIAN, program]))
        (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture(params=CPUS)
def cpu(request, monkeypatch):
    monkeypatch.setenv("QEMU_CPU", CPUS[request.param])
    return request.param


@pytest.fixture
def on_both(emulated, cpu, tmp_path, monkeypatch):
    """Calls a function for this host's Keel and then for Arm's, each with a folder and a cache of its own."""

    def call(function):
        for name, build in (("host", programs.BUILD), (cpu, emulated)):
            monkeypatch.setattr(programs, "BUILD", build)
            monkeypatch.setenv("KEEL_CACHE", str(tmp_path / name / "cache"))
            (tmp_path / name).mkdir()
            yield function(tmp_path / name)

    return call


def test_the_unit_tests_pass(emulated, cpu, monkeypatch):
    monkeypatch.setenv("GTEST_FILTER", "-" + ":".join(BEYOND_QEMU + TOO_SLOW))
    # Only LibTorch computes differently on the second CPU.
    selection = ["--no-tests=error", "--tests-regex", "." if cpu == "neon" else "engine"]
    subprocess.run(["ctest", "--test-dir", ARM, "--output-on-failure", *selection], check=True)


def test_runs_stored_on_x86_pass_their_tests(emulated):
    file = ROOT / "tests" / "test_stored_runs.py"
    environment = os.environ | {"KEEL_BUILD": str(emulated), "QEMU_CPU": CPUS["neon"]}
    subprocess.run([sys.executable, "-m", "pytest", "-q", file], env=environment, check=True)


@pytest.mark.parametrize(
    "command",
    [
        "plan llama3-8b --cluster gh200 --devices 16 --seq-len 4096 --global-batch 64 --tokens 1T",
        "simulate --generate 2000 --cluster gh200 --devices 256 --mtbf-hours 500 --policy easy",
    ],
    ids=lambda command: command.split()[0],
)
def test_predictions_are_the_same_to_the_last_digit(on_both, command):
    host, arm = on_both(lambda _: programs.keel_json(*command.split()))
    assert host
    assert arm == host


def test_batches_random_weights_and_gguf_are_the_same(on_both, model):
    def start(folder):
        # A rate this low changes no weight.
        run = Run(folder, model, {"model.init": "random", "train.steps": 1, "optimizer.lr": 1e-30})
        run.train()
        keel("export", model, "--out", folder / "model.gguf", "--dtype", "q8_0")
        batches = programs.keel_json("batches", run.recipe, "--set", "train.steps=50")
        return batches, run.final_bytes(), (folder / "model.gguf").read_bytes()

    host, arm = on_both(start)
    assert len(host[0]) >= 50
    assert arm == host


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 1e-2)])
def test_training_follows_the_same_course(on_both, cpu, model, precision, tolerance):
    def train(folder):
        settings = {"train.precision": precision, "train.threads": 2, "train.dropout": 0.1}
        run = Run(folder, model, settings | {"optimizer.schedule": "cosine"})
        run.train()
        return run

    host, arm = on_both(train)
    device = arm.lines("events.jsonl")[0]["device"]
    assert "fused NEON kernels" in device
    assert ("emulated" in device) == (precision == "bf16" and cpu == "neon")
    assert len(arm.metrics()) == 5
    assert arm.metrics("lr") == host.metrics("lr")
    for key in ("loss", "grad_norm"):
        assert arm.metrics(key) == pytest.approx(host.metrics(key), rel=tolerance)
    if precision == "fp32":
        assert arm.status()["peak_tensor_bytes"] == host.status()["peak_tensor_bytes"]
