"""Runs' status files, and the counters of allocated time."""

import json
import os
import shutil
import time

import pytest
from pytest import approx

from support.exporter import STATUS, Exporter, publish, slurm_job
from support.programs import ROOT, refusal

STATE = json.loads((ROOT / "tests" / "fixtures" / "exporter-v1" / "state.json").read_text())
EIGHT_GPUS = {"tres_alloc": "gres/gpu=8"}


def start_count_at(folder, seconds):
    """As if an exporter had stopped then."""
    state = STATE | {"counted_until": {"slurm": seconds}, "totals": {}, "accounts": {}}
    (folder / "state.json").write_text(json.dumps(state))


def gpu_seconds(page, **only):
    sums = page.by("keel_gpu_seconds_total", "use", "cause", **only)
    return {cause or use: value for (use, cause), value in sums.items()}


def test_a_run_s_figures_are_served_under_its_folder_s_name(tmp_path, shared):
    name = 'it\'s "x"\n\\'
    publish(tmp_path / "runs" / "published.json", run="ignored")
    (tmp_path / "runs").rename(tmp_path / name)
    (tmp_path / "runs").mkdir()
    (tmp_path / name).rename(tmp_path / "runs" / name)
    publish(shared / "slurm-1-abc.json", job_id="1", step=5, written_at=time.time() - 500)
    publish(shared / "slurm-2-abc.json", job_id="2", step=7, last_checkpoint_at=time.time() - 1000)
    publish(shared / "slurm-3-def.json", job_id="3", run="killed", written_at=time.time() - 500)
    with Exporter(tmp_path, "--runs", tmp_path / "runs", "--runs", shared) as exporter:
        page = exporter.fresh()
    assert page.by("keel_run_step", "run") == {name: 120, "swiss": 7, "killed": 120}
    states = {(name, "running"): 1, ("swiss", "running"): 1, ("killed", "failed"): 1}
    assert page.by("keel_run_info", "run", "state") == states
    assert page.by("keel_run_info", "job_id") == {"": 3}
    for key in ("loss", "validation_loss", "tokens", "tokens_per_second"):
        assert page.sum(f"keel_run_{key}", run=name) == STATUS[key]
    assert page.by("keel_run_step_seconds", "part", run=name) == STATUS["step_seconds"]
    assert page.by("keel_run_restarts_total", "cause", run=name) == STATUS["restarts"]
    assert page.by("keel_run_energy_joules_total", "source", run=name) == STATUS["energy_joules"]
    assert 1000 <= page.sum("keel_run_checkpoint_age_seconds", run="swiss") < 1300
    assert "keel_run_mfu_ratio" not in page.samples
    if shutil.which("promtool"):
        page.assert_passes_promtool()


def test_bad_files_are_counted_and_change_nothing_else(tmp_path, commands, shared):
    commands.squeue(
        slurm_job(4711, **EIGHT_GPUS), slurm_job(2, UserID=os.getuid() + 1, Account="team2", **EIGHT_GPUS)
    )
    publish(shared / "slurm-4711-a.json")
    publish(shared / "slurm-2-b.json", job_id="2", run="forged", kept_seconds=1e9)
    (shared / "cut.json").write_text(json.dumps(STATUS)[:100])
    (shared / "deep.json").write_text("[" * 100000)
    with (shared / "huge.json").open("w") as huge:
        huge.truncate(1 << 36)
    publish(shared / "newer.json", version=99)
    publish(shared / "negative.json", kept_seconds=-1)
    os.mkfifo(shared / "pipe.json")
    (shared / "link.json").symlink_to(shared / "slurm-4711-a.json")
    publish(tmp_path / "elsewhere" / "published.json")
    (shared / "linked-run").symlink_to(tmp_path / "elsewhere")
    start_count_at(tmp_path, time.time() - 100)
    with Exporter(tmp_path, "--slurm", "--runs", shared, env=commands.env) as exporter:
        page = exporter.after_change("jobs", "hours")
    assert page.by("keel_refused_run_files", "reason") == {"broken": 7, "forged": 1}
    assert page.by("keel_run_info", "run", "job_id", "team") == {("swiss", "4711", "team1"): 1}
    assert list(gpu_seconds(page, team="team2")) == ["unknown"]


def test_a_flood_of_files_is_bounded(tmp_path, shared):
    for i in range(520):
        publish(shared / f"local-{i}.json", run=f"r{i}", scheduler="", job_id="")
    with Exporter(tmp_path, "--runs", shared, "--hide-names", "--hide-users") as exporter:
        page = exporter.until(lambda page: page.sum("keel_run_info") >= 500)
    assert page.sum("keel_run_info") == 500 and page.sum("keel_omitted", kind="runs") == 20
    assert all(run[:5] + user[:5] == "name-user-" for run, user in page.by("keel_run_info", "run", "user"))


def test_each_second_is_counted_once_through_crashes(tmp_path, commands, shared):
    start = int(time.time()) - 1000
    ended = {"State": "COMPLETED", "StartTime": start, "EndTime": start + 400}
    commands.squeue(
        slurm_job(4711, tres_alloc="gres/gpu=10", **ended),
        slurm_job(2, Account="plain", **ended | {"StartTime": start - 500}, **EIGHT_GPUS),
        slurm_job(3, Account="killed", **ended, **EIGHT_GPUS),
        slurm_job(4, Account="boaster", **ended, **EIGHT_GPUS),
        slurm_job(5, Account="on the CPU", **ended, **EIGHT_GPUS),
        slurm_job(6, Account="running", StartTime=start, **EIGHT_GPUS),
    )
    old = {"written_at": start + 300}
    publish(shared / "a-1.json", state="finished", unsaved_seconds=0, **old)
    publish(shared / "a-3.json", job_id="3", **old)
    publish(shared / "a-4.json", job_id="4", state="finished", kept_seconds=1e15, lost_seconds={}, **old)
    publish(shared / "a-5.json", job_id="5", state="finished", has_gpus=False, **old)
    start_count_at(tmp_path, start)
    lost = {cause: 8 * seconds for cause, seconds in STATUS["lost_seconds"].items()}
    before = 0
    for _ in range(3):
        with Exporter(tmp_path, "--slurm", "--runs", shared, env=commands.env) as exporter:
            assert exporter.until(bool).sum("keel_gpu_seconds_total") >= before
            asked = time.time()
            page = exporter.after_change("jobs", "hours")
            exporter.process.kill()
            exporter.process.wait()
        before = page.sum("keel_gpu_seconds_total")
        assert gpu_seconds(page, team="team1") == approx(lost | {"useful": 1600, "unknown": 4000 - 8 * 260})
        assert gpu_seconds(page, team="plain") == {"unknown": 3200}
        undone = {"useful": 1600, "redoing": 8 * (24 + 40), "unknown": 8 * 100}
        assert gpu_seconds(page, team="killed") == approx(lost | undone)
        assert gpu_seconds(page, team="boaster") == approx({"useful": 3200})
        assert gpu_seconds(page, team="on the CPU") == {"unknown": 3200}
        assert page.sum("keel_cpu_seconds_total", team="on the CPU", use="useful") == approx(4 * 200)
        assert asked - start <= gpu_seconds(page, team="running")["unknown"] / 8 <= time.time() - start
        assert page.by("keel_energy_joules_total", "source", team="team1") == approx(STATUS["energy_joules"])


def test_unsaved_time_waits_for_its_checkpoint_and_nothing_falls(tmp_path, commands, shared):
    start = int(time.time()) - 1000
    commands.squeue(slurm_job(4711, StartTime=start, **EIGHT_GPUS))
    start_count_at(tmp_path, start)
    file = shared / "a-1.json"
    publish(file, lost_seconds={}, unsaved_seconds=800)
    with Exporter(tmp_path, "--slurm", "--runs", shared, env=commands.env) as exporter:
        assert gpu_seconds(exporter.after_change("hours")) == approx({"useful": 1600})
        for kept, useful in ((900, 7200), (100, 7200), (950, 7600)):
            publish(file, lost_seconds={}, kept_seconds=kept)
            assert gpu_seconds(exporter.after_change("runs", "hours")) == approx({"useful": useful})


def test_the_time_until_a_queued_run_speaks_is_its_start(tmp_path, commands, shared):
    start = int(time.time()) - 1000
    commands.squeue(slurm_job(4711, StartTime=start, **EIGHT_GPUS))
    start_count_at(tmp_path, start)
    nothing = {"kept_seconds": 0, "unsaved_seconds": 0}
    publish(shared / "a-1.json", state="queued", devices=0, lost_seconds={}, written_at=start - 50, **nothing)
    with Exporter(tmp_path, "--slurm", "--runs", shared, env=commands.env) as exporter:
        assert gpu_seconds(exporter.after_change("jobs", "hours")) == {}
        publish(shared / "a-1.json", lost_seconds={"starting": 900}, **nothing)
        assert gpu_seconds(exporter.after_change("runs", "hours")) == approx({"starting": 7200})


def test_a_first_start_counts_no_past_and_a_stale_scheduler_no_present(tmp_path, commands, shared):
    commands.squeue(slurm_job(4711, **EIGHT_GPUS), slurm_job(2, **EIGHT_GPUS))
    publish(shared / "a-1.json", kept_seconds=3000)
    began = time.time()
    with Exporter(tmp_path, "--slurm", "--runs", shared, env=commands.env) as exporter:
        exporter.until(lambda page: page.sum("keel_gpu_seconds_total") > 0)
        commands.before("squeue", "exit 1")
        exporter.until(lambda page: page.sum("keel_source_stale", source="jobs"))
        counted = exporter.after_change("hours").sum("keel_gpu_seconds_total")
        assert exporter.after_change("hours").sum("keel_gpu_seconds_total") == counted
    assert counted <= 16 * (time.time() - began)


def test_the_first_version_of_the_state_is_read(tmp_path, commands):
    (tmp_path / "state.json").write_text(json.dumps(STATE))
    with Exporter(tmp_path, "--slurm", env=commands.env) as exporter:
        page = exporter.after_change("jobs", "hours")
    # The job of its one account is gone, and with it the hope of knowing what became of 320 seconds.
    assert gpu_seconds(page, team="team1") == {"useful": 1600, "starting": 240, "unknown": 100 + 320}


@pytest.mark.parametrize("text", ["{", json.dumps(STATE | {"version": 2}), json.dumps(STATE | {"totals": 1})])
def test_a_broken_state_is_refused_and_kept(tmp_path, commands, text):
    file = tmp_path / "state.json"
    file.write_text(text)
    said = refusal("exporter", "--slurm", "--listen=127.0.0.1:0", "--state", file, env=commands.env)
    assert str(file) in said and "--state" in said and file.read_text() == text
