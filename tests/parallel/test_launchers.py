"""What reaches ranks on other hosts under each launcher, and what must not."""

import contextlib
import os
import resource
import shutil
import signal
import time
from pathlib import Path

import pytest

from support.hosts import two_hosts
from support.layouts import layout
from support.programs import BUILD, keel
from support.running import parent_of
from support.runs import Run, is_alive, wait_until

ENDLESS = {"train.steps": 10**7, "checkpoint.every": 10**7}
# Stands in for ssh and blaunch. It passes no variables on but blaunch's secret, and its end kills its task.
REMOTE_SHELL = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
shift
echo "$*" >> "$(dirname "$0")/command-lines"
echo "$KEEL_RANK_SECRET" >> "$(dirname "$0")/secrets"
[ "$(basename "$0")" = blaunch ] || unset KEEL_RANK_SECRET
setpriv --pdeathsig KILL nsenter --target "$SECOND" --net --uts env --ignore-environment --default-signal \\
  HOME="$HOME" PATH="$PATH" KEEL_RANK_SECRET="$KEEL_RANK_SECRET" OF_THIS_JOB="$OF_THIS_JOB" \\
  HIP_VISIBLE_DEVICES=7 sh -c "umask 077; $*"
exit $?
"""
SETTINGS = {
    "NCCL_SOCKET_IFNAME": "^lo,docker",
    "NCCL_DEBUG_FILE": "it's a $file\n",
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
}
OWN = {
    "NCCL_HOSTID": "first",
    "HF_TOKEN": "sesame",
    "TORCH_API_KEY": "sesame",
    "ROCR_VISIBLE_DEVICES": "GPU-1f",
}


def variables_of(pid):
    entries = Path(f"/proc/{pid}/environ").read_bytes().decode(errors="replace").split("\0")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def signal_job(mark, number):
    """Every process of Keel's on every host, as a scheduler does."""
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            if variables_of(pid).get("OF_THIS_JOB") == mark:
                os.kill(pid, number)


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ({}, {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}),
        ({"PYTORCH_ALLOC_CONF": "expandable_segments:False", "CUBLAS_WORKSPACE_CONFIG": ":4096:2:16:8"}, {}),
        (
            {"PYTORCH_HIP_ALLOC_CONF": "max_split_size_mb:512", "KEEL_SHARE_GPU": "1"},
            {"NCCL_HOSTID": "keel-rank-1"},
        ),
    ],
)
def test_a_worker_starts_with_the_libraries_settings_and_the_user_s_win(tmp_path, model, given, added):
    run = Run(tmp_path, model, ENDLESS | layout("d2"))
    with run.start(env=os.environ | given) as process:
        wait_until(lambda: run.metrics() or process.poll() is not None)
        found = variables_of(run.status()["ranks"][1]["pid"])
        keel("stop", run.out)
    starts = ("PYTORCH_", "CUBLAS_", "NCCL_HOSTID", "KEEL_SHARE_GPU")
    assert {name: value for name, value in found.items() if name.startswith(starts)} == given | added


@pytest.mark.parametrize("launcher", ["mpirun", "ssh", "lsf mpirun", "lsf blaunch", "lsf mpirun in a blank"])
def test_ranks_get_their_settings_and_outlive_the_signals_of_bkill(tmp_path, model, launcher):
    way = next(word for word in launcher.split() if word != "lsf")
    run = Run(tmp_path / "far", model, ENDLESS | layout("d2" if way == "mpirun" else "d1"))
    lists = {"CUDA_VISIBLE_DEVICES": "", "ZE_AFFINITY_MASK": "2,3", "HIP_VISIBLE_DEVICES": "1"}
    options = two_hosts(tmp_path, KEEL_LAUNCHER=way, **SETTINGS, **OWN, **lists)
    del options["env"]["PRTE_MCA_plm_ssh_agent"]
    for name in ("ssh", "blaunch"):
        (tmp_path / name).write_text(REMOTE_SHELL)
        (tmp_path / name).chmod(0o755)
    if "lsf" in launcher:
        options["env"] |= {"LSB_JOBID": "7", "LSB_MCPU_HOSTS": "first 1 10.7.0.2 1"}
    options["wrapper"] += ["env", f"OF_THIS_JOB={tmp_path}"]
    if "blank" in launcher:
        (tmp_path / "a b").mkdir()
        shutil.copy(BUILD / "keel", tmp_path / "a b")
        (tmp_path / "a b" / "keel-worker").symlink_to(BUILD / "keel-worker")
        options["wrapper"] += ["sh", "-c", 'shift; exec "$0" "$@"', tmp_path / "a b" / "keel"]
    process = run.start("--hosts", "10.7.0.1,10.7.0.2" if way == "mpirun" else "10.7.0.2", **options)
    try:
        wait_until(lambda: run.metrics() or process.poll() is not None)
        assert process.poll() is None, process.communicate()[1]
        far = run.status()["ranks"][-1]
        found = variables_of(far["pid"])
        assert far["host"] == "second" and SETTINGS.items() <= found.items()
        assert not OWN.keys() & found.keys()
        assert found["HIP_VISIBLE_DEVICES"] == "7"
        assert found.get("ZE_AFFINITY_MASK") == (None if "lsf" in launcher else "2,3")
        secrets = {found["KEEL_RANK_SECRET"], *(tmp_path / "secrets").read_text().split()} - {""}
        assert secrets and not any(one in (tmp_path / "command-lines").read_text() for one in secrets)

        # The supervisor is held, so that all signals come before the save.
        supervisor = int((run.out / ".lease").read_text().split()[1])
        os.kill(supervisor, signal.SIGSTOP)
        for number in (signal.SIGUSR2, signal.SIGINT, signal.SIGINT, signal.SIGTERM):
            signal_job(str(tmp_path), number)
            time.sleep(0.6)
        os.kill(supervisor, signal.SIGCONT)
        errors = process.communicate()[1]
    finally:
        signal_job(str(tmp_path), signal.SIGKILL)
    assert process.returncode == 75, errors
    assert run.status()["checkpoints"] == [len(run.metrics())], errors
    assert len({path.stat().st_mode for path in run.checkpoint(len(run.metrics())).iterdir()}) == 1


def test_a_lone_rank_whose_parent_freezes_is_replaced(tmp_path, model):
    run = Run(tmp_path, model, ENDLESS | {"recovery.hang_after": "2s"})
    with run.start() as process:
        try:
            wait_until(lambda: len(run.metrics()) > 20)
            worker = run.status()["ranks"][0]["pid"]
            parent = parent_of(worker)
            os.kill(parent, signal.SIGSTOP)
            wait_until(lambda: len(run.events("start")) == 2)
        finally:
            process.terminate()
    assert [(event["cause"], event["rank"]) for event in run.events("failure")] == [("lost", 0)]
    assert not is_alive(parent) and not is_alive(worker)


@pytest.mark.parametrize("command", ["export", "prepare", "train", "init"])
def test_a_limit_on_file_sizes_is_named_with_the_file(tmp_path, model, command):
    run = Run(tmp_path, model)
    keel("prepare", run.recipe)
    arguments, limit, status, name = {
        "export": ([model, "--out", tmp_path / "out"], 50_000, 1, "model.safetensors"),
        "prepare": ([model, run.corpus, "--out", tmp_path / "out"], 2_000, 2, ".keel-partial"),
        "train": ([run.recipe], 50_000, 1, str(run.out)),
        "init": ([tmp_path / "new.toml", "--data", run.corpus], 100, 1, "new.toml"),
    }[command]
    said = keel(
        command,
        *arguments,
        status=status,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    ).stderr
    assert name in said and f"{limit:,} bytes" in said and "ulimit -f" in said
