"""Starting, watching and losing ranks, and what they report."""

import json
import os
import signal
from pathlib import Path

import pytest

from support.data_rules import snapshot
from support.hosts import two_hosts
from support.layouts import layout
from support.programs import keel
from support.running import parent_of
from support.runs import Run, edit_json, is_alive, wait_until


@pytest.fixture
def endless(tmp_path, model):
    run = Run(
        tmp_path, model, {"train.steps": 10**7, "checkpoint.every": 5, "recovery.retries": 0} | layout("p2")
    )
    process = run.start()
    wait_until(lambda: len(run.metrics()) > 5 or process.poll() is not None)
    pids = [rank["pid"] for rank in run.status()["ranks"]]
    environment = dict(
        entry.split("=", 1) for entry in Path(f"/proc/{pids[0]}/environ").read_text().split("\0") if entry
    )
    yield run, process, pids, Path(environment["OMPI_MCA_btl_sm_backing_directory"])
    process.kill()
    process.communicate()
    wait_until(lambda: not any(map(is_alive, pids)))


def test_ctrl_c_saves_and_the_run_goes_on_bit_for_bit(endless, tmp_path):
    run, process, pids, scratch = endless
    if len(os.sched_getaffinity(0)) > 1:
        assert not os.sched_getaffinity(pids[0]) & os.sched_getaffinity(pids[1])
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 75
    assert not scratch.exists()
    last = run.status()["checkpoints"][-1] + 2
    run.train("--stop-after", last)
    twin = Run(tmp_path / "twin", run.settings["model.from"], run.settings)
    twin.train("--stop-after", last)
    assert (run.checkpoint(last) / "manifest.json").read_text() == (
        twin.checkpoint(last) / "manifest.json"
    ).read_text()


def test_a_dead_rank_is_named_and_ends_the_others(endless):
    run, process, pids, scratch = endless
    os.kill(pids[1], signal.SIGSEGV)
    assert process.wait() == 1
    assert "rank 1 on" in process.stderr.read()
    [failure] = run.events("failure")
    assert (failure["cause"], failure["rank"]) == ("crash", 1)
    assert not is_alive(pids[0])
    assert not scratch.exists()


def test_sigterm_to_every_process_still_saves(endless):
    run, process, pids, _ = endless
    family = {process.pid}
    for pid in pids:
        while pid != process.pid:
            family.add(pid)
            pid = parent_of(pid)
    # The supervisor hears of it last, as on a slow step.
    for pid in family - {process.pid}:
        os.kill(pid, signal.SIGTERM)
    steps = len(run.metrics())
    wait_until(lambda: len(run.metrics()) > steps + 200 or process.poll() is not None)
    process.terminate()
    assert process.wait() == 75
    assert run.status()["checkpoints"][-1] == len(run.metrics())


def test_ranks_train_and_save_while_their_supervisor_is_suspended(tmp_path, model):
    settings = {"train.steps": 10**7, "train.global_batch": 64, "checkpoint.every": 90} | layout("p2 d2")
    run, twin = (Run(tmp_path / name, model, settings) for name in ("run", "twin"))
    process = run.start()
    try:
        wait_until(run.metrics)
        process.send_signal(signal.SIGSTOP)
        staged = "checkpoints/.step-00000090.*.staged/*.safetensors"
        wait_until(lambda: len(list(run.out.glob(staged))) == 3 * 4)
        # A checkpoint gets its name only after the metrics of its steps.
        assert len(run.metrics()) < 90
        assert not run.checkpoint(90).exists()
        process.terminate()
        process.send_signal(signal.SIGCONT)
        assert process.wait() == 75
    finally:
        process.kill()
        process.communicate()
    last = len(run.metrics())
    assert run.metrics("step") == list(range(1, last + 1))
    assert run.events("failure") == []
    # Each rank wrote its part of the same step.
    twin.train("--stop-after", last)
    for step in (90, last):
        assert snapshot(run.checkpoint(step)) == snapshot(twin.checkpoint(step))


def test_ranks_end_with_their_supervisor(endless):
    _, process, pids, scratch = endless
    process.kill()
    wait_until(lambda: not any(map(is_alive, pids)) and not scratch.exists())


def test_gloo_listens_only_on_loopback_while_all_ranks_are_here(tmp_path, model):
    run = Run(tmp_path, model, {"train.steps": 10**7} | layout("d2 gloo"))
    # The first host has a name that stands for no address, and an address on a network.
    process = run.start(**two_hosts(tmp_path, KEEL_LAUNCHER="ssh"))
    try:
        wait_until(lambda: run.metrics() or process.poll() is not None)
        table = Path(f"/proc/{run.status()['ranks'][0]['pid']}/net/tcp").read_text().splitlines()[1:]
        listening = [line.split()[1].split(":")[0] for line in table if line.split()[3] == "0A"]
        # Two ranks and the keeper, and for a moment the supervisor, as standby ranks join it.
        assert listening in (["0100007F"] * 3, ["0100007F"] * 4)
    finally:
        keel("stop", run.out)
        process.communicate()


def test_one_rank_needs_no_mpi_and_a_broken_launcher_is_reported(tmp_path, model):
    broken = {"KEEL_MPIRUN": str(tmp_path / "no-mpirun")}
    assert "no-mpirun" in Run(tmp_path / "two", model, layout("d2")).train(env=broken, status=1).stderr
    Run(tmp_path / "one", model).train(env=broken)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("t3", "parallel.tensor = 3 does not divide the model's 4 attention heads; use 1, 2 or 4"),
        ("p5", "set parallel.pipeline to at most 4"),
        ("p2 c3 interleaved", "set parallel.chunks to at most 2"),
        ("p2 c2", "needs parallel.schedule"),
        ("d4 s3", "parallel.shard = 3 must divide parallel.data = 4; use 1, 2 or 4"),
        ("s2", "parallel.shard = 2 must divide parallel.data = 1; use 1"),
        ("d1024 x1025", "makes more than 1,048,576 ranks"),
    ],
)
def test_a_layout_that_cannot_work_is_refused(tmp_path, model, text, words):
    run = Run(tmp_path, model, layout(text))
    assert words in run.train(status=2).stderr
    assert not run.out.exists()


def test_times_add_up_and_the_trace_has_every_pass(tmp_path, model):
    run = Run(tmp_path, model, layout("p2 d2 m1 zero-bubble"))
    run.train("--trace", 2)
    for line in run.metrics():
        parts = [line[key + "_seconds"] for key in ("compute", "communication", "bubble")]
        assert min(parts) > 0
        assert sum(parts) < line["step_seconds"]
        assert 0 < line["data_communication_seconds"] < line["communication_seconds"]
    events = json.loads((run.out / "trace.json").read_text())["traceEvents"]
    assert [event["args"]["name"] for event in events if event["ph"] == "M"] == [
        f"rank {i}" for i in range(4)
    ]
    passes = [event for event in events if ", stage" in event["name"]]
    assert len(passes) == 2 * 4 * 2 * 3  # steps, ranks, micro-batches, kinds
    assert min(event["ts"] for event in passes) >= 0
    assert 0 < sum(event["dur"] for event in passes) < 4e6 * sum(run.metrics("step_seconds")[:2])


@pytest.mark.parametrize(
    "text",
    [
        "m2",
        "m2 selective",
        "m2 full",
        "d2 z0 m1",
        "d2 z1 m1 full",
        "d2 z2 m1",
        "d3 z3 m1 full",
        "t2 sequence m2",
        "t2 d2 z3 m1 selective",
        "p2 d2 z2 zero-bubble m1",
        "p2 c2 interleaved m1",
        "d4 z1 m2",
        "d4 s2 z3 m1",
        "x2 z3 m1",
        "d2 z1 m1 gloo",
        "t2 x4 m1 sequence full",
        "m2 bf16",
        "d2 z1 m1 bf16",
        "d2 z3 m1 bf16",
    ],
)
def test_the_memory_ledger_is_near_each_ranks_peak(tmp_path, model, text):
    shape = {
        "hidden_size": 128,
        "intermediate_size": 352,
        "num_hidden_layers": 6,
        "head_dim": 32,
        "vocab_size": 1024,
    }
    edit_json(model / "config.json", **shape)
    run = Run(
        tmp_path,
        model,
        {"model.init": "random", "train.steps": 2, "data.seq_len": 256, "train.global_batch": 6}
        | layout(text)
        | (
            {"data.seq_len": 2048, "data.isolate_documents": False, "train.global_batch": 1}
            if "x" in text
            else {}
        ),
    )
    run.train()
    peaks = run.status()["peak_tensor_bytes"]
    # Which context rank fetches the most keys depends on the documents, so each is planned as the fullest.
    expected = [max(peaks)] * len(peaks) if "x" in text else peaks
    assert run.events("start")[0]["planned_tensor_bytes"] == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(("library", "launcher"), [("", "mpirun"), ("gloo", "ssh")])
def test_two_hosts_over_tcp(tmp_path, model, library, launcher):
    (tmp_path / "hosts").write_text("10.7.0.1 slots=2\n10.7.0.2 slots=2\n")
    spread, together = (
        Run(tmp_path / name, model, layout(f"t2 d2 z2 {library}")) for name in ("spread", "together")
    )
    process = spread.start("--hosts", "hosts", **two_hosts(tmp_path, KEEL_LAUNCHER=launcher))
    message = process.communicate()[1]
    assert process.returncode == 0, message
    assert spread.events("start")[0]["hosts"] == ["first", "second"]
    received_bytes = int((tmp_path / "traffic").read_text().split()[1])
    assert received_bytes > 5 * (model / "model.safetensors").stat().st_size / 2
    together.train()
    assert spread.final_bytes() == together.final_bytes()


def test_a_tensor_group_spans_the_hosts_of_an_nvlink_domain(tmp_path, model):
    settings = layout("t2 gloo") | {"parallel.cluster": "gb300"}
    spread, together = (Run(tmp_path / name, model, settings) for name in ("spread", "together"))
    process = spread.start("--hosts", "10.7.0.1:1,10.7.0.2:1", **two_hosts(tmp_path, KEEL_LAUNCHER="ssh"))
    message = process.communicate()[1]
    assert process.returncode == 0, message
    assert spread.events("start")[0]["hosts"] == ["first", "second"]
    together.train()
    assert spread.final_bytes() == together.final_bytes()


def test_a_build_without_mpi_reaches_another_host_by_ssh(tmp_path, model):
    run = Run(tmp_path / "it's far", model)
    process = run.start("--hosts", "10.7.0.2", **two_hosts(tmp_path, KEEL_LAUNCHER="ssh"))
    message = process.communicate()[1]
    assert process.returncode == 0, message
    assert run.events("start")[0]["hosts"] == ["second"]


def test_a_mistyped_host_file_is_not_taken_for_a_host(tmp_path, model):
    assert "no file host.txt" in Run(tmp_path, model).train("--hosts", "host.txt", status=2).stderr
