"""keel submit against stand-ins for LSF's commands, which answer as IBM's manuals and real captures do."""

import json
import os
import signal

import pytest

from support.layouts import layout
from support.programs import SHARED, keel, keel_json, refusal
from support.runs import Run, wait_until
from support.stand_in_commands import StandInCommands

# bjobs answers from a file named after the field.
STAND_IN = """
case $name in
  bsub) umask > "$here/umask"; cat > "$here/script"; cat "$here/bsub-says" ;;
  bjobs) cat "$here/$3" ;;
  brequeue) [ ! -e "$here/no-requeue" ] || { echo "Job <$1>: User permission denied" >&2; exit 255; } ;;
esac
"""
JOB = {"job.queue": "gpu", "job.account": "a b", "job.time": "23h59m30s"}


@pytest.fixture
def lsf(tmp_path, monkeypatch):
    job = {"LSB_JOBID": "7", "LSB_MCPU_HOSTS": f"launch 1 {os.uname().nodename} 4 "}
    lsf = StandInCommands(
        tmp_path / "lsf", monkeypatch, ("bsub", "bjobs", "bkill", "brequeue"), STAND_IN, job
    )
    lsf.say("bsub-says", "Job <7> is submitted to queue <gpu>.")
    lsf.say("stat", "PEND")
    lsf.say("time_left", "23:58 L")
    return lsf


def test_the_directives(tmp_path, model):
    job = {"job.gpus_per_node": 8, "job.spares": 1, "job.name": "x[1-9]", "job.options": ["-x"]}
    job["job.memory"] = "64G"
    run = Run(tmp_path, model, JOB | job | layout("t2 d8"))
    script = keel("submit", run.recipe, "--lsf", "--dry-run").stdout
    assert [line[6:] for line in script.splitlines() if line.startswith("#BSUB ")] == [
        '-J "x_1-9_"',
        "-n 24",
        '-R "span[ptile=8] affinity[core(4)] rusage[mem=64GB/host]"',
        "-o keel-%J.log",
        '-gpu "num=8:j_exclusive=yes"',
        '-P "a b"',
        '-q "gpu"',
        "-W 24:00",
        "-r",
        "-x",
    ]
    assert not run.out.exists()
    assert "raise job.nodes" in refusal("submit", run.recipe, "--lsf", "--set", "job.nodes=1")
    assert "--slurm and --lsf" in refusal("submit", run.recipe)


def test_a_job_is_queued_and_runs_whatever_its_paths_hold(tmp_path, model, lsf):
    if SHARED.is_dir():
        lsf.say("bsub-says", (SHARED / "lsf" / "dtu" / "bsub-esub.txt").read_text())
    run = Run(tmp_path / """it's "a" $(touch x) `y`""", model, JOB | {"job.setup": "echo set up > setup"})
    [answer] = keel_json("submit", run.recipe, "--lsf", "--set", "out=r u'n")
    assert answer == {"job_id": "25811003" if SHARED.is_dir() else "7"}
    run.out = run.folder / "r u'n"
    assert run.status()["state"] == "queued"
    # LSF copies the script into the job's output.
    assert (lsf.folder / "umask").read_text() == "0077\n"
    assert "already job" in refusal("submit", run.recipe, "--lsf", "--set", "out=r u'n")
    lsf.run_job()
    assert run.status()["state"] == "finished"
    assert sorted(os.listdir(run.folder)) == ["r u'n", "recipe.toml", "setup", "text.jsonl"]


def test_bad_data_is_found_before_the_job_is_queued(tmp_path, model, lsf):
    run = Run(tmp_path, model)
    run.corpus.write_text("{")
    assert "text.jsonl:1" in refusal("submit", run.recipe, "--lsf")
    assert not (lsf.folder / "calls").exists()


@pytest.mark.parametrize(
    ("number", "may_requeue", "state", "calls"),
    [
        (signal.SIGUSR2, True, "queued", ["brequeue 7"]),
        (signal.SIGUSR1, False, "queued", ["brequeue 7", "bsub -w ended(7)"]),
        (signal.SIGINT, True, "stopped", []),
    ],
    ids=["run limit", "requeueing forbidden", "bkill"],
)
def test_only_a_time_limit_leads_to_another_job(tmp_path, model, lsf, number, may_requeue, state, calls):
    run = Run(tmp_path, model, {"train.steps": 10**7})
    keel("submit", run.recipe, "--lsf")
    if not may_requeue:
        lsf.say("no-requeue", "")
    job = lsf.start_job()
    wait_until(run.metrics)
    job.send_signal(number)
    lsf.finish(job, 75)
    assert lsf.calls("brequeue") + lsf.calls("bsub -") == calls
    status = run.status()
    assert (status["state"], status["checkpoints"][-1]) == (state, status["step"])


def test_a_job_that_is_killed_while_it_saves_for_the_time_limit_stays_ended(tmp_path, model, lsf):
    run = Run(tmp_path, model, {"train.steps": 10**7})
    keel("submit", run.recipe, "--lsf")
    job = lsf.start_job()
    wait_until(run.metrics)
    for number in (signal.SIGSTOP, signal.SIGUSR2, signal.SIGTERM, signal.SIGCONT):
        job.send_signal(number)
    lsf.finish(job, 75)
    assert lsf.calls("brequeue") == []


def test_a_job_on_a_listed_host_is_followed_by_one_that_avoids_it(tmp_path, model, lsf):
    run = Run(tmp_path, model, {"recovery.exclude": "drained"})
    (tmp_path / "drained").write_text(os.uname().nodename)
    keel("submit", run.recipe, "--lsf")
    term = f"hname!='{os.uname().nodename}'"
    for selection in (term, f"{term} && {term}"):
        lsf.run_job(status=75)
        assert f'-R "select[{selection}] span[ptile=1]' in (lsf.folder / "script").read_text()


def test_a_stopped_or_cancelled_job_stays_ended(tmp_path, model, lsf):
    run = Run(tmp_path, model)
    keel("submit", run.recipe, "--lsf")
    lsf.say("stat", "EXIT")
    assert run.status()["state"] == "stopped"
    keel("submit", run.recipe, "--lsf")
    lsf.say("stat", "PEND")
    assert json.loads(keel("stop", run.out, "--json").stdout)["state"] == "stopped"
    assert lsf.calls("bkill") == ["bkill 7"]
    lsf.run_job(status=75)
    assert run.metrics() == []
