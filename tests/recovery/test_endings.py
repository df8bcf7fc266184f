"""Runs that end for a reason that no restart cures, and what they record of it."""

import json
import resource

from support.programs import keel, refusal
from support.runs import Run


def test_a_failed_export_is_recorded_as_such_and_not_as_a_kill(tmp_path, model):
    run = Run(tmp_path, model, {"train.steps": 2, "recovery.hook": "cat > heard.json"})
    run.train()
    half_of_the_export = len(run.final_bytes()) // 4
    changes = {"export.dtype": "bfloat16"}
    run.train(
        changes=changes,
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (half_of_the_export,) * 2),
    )
    assert run.status()["state"] == "failed"
    assert json.loads((tmp_path / "heard.json").read_text())["cause"] == "disk_full"
    run.train(changes=changes)
    assert [(event["cause"], event["action"]) for event in run.events("failure")] == [("disk_full", "stop")]
    assert len(run.events("finish")) == 2
    keel("report", run.out)
    page = (run.out / "report.html").read_text()
    assert "disk_full" in page and "was killed" not in page


def test_more_ranks_than_this_machine_could_start_are_refused_before_any_is(tmp_path, model):
    run = Run(tmp_path, model, {"parallel.data": 2**20})
    assert "1,048,576 ranks need" in run.train(status=2, env={"KEEL_MPIRUN": "/bin/false"}).stderr
    assert not run.out.exists()


def test_a_drill_drops_no_fault_for_a_missing_comma(tmp_path, model):
    run = Run(tmp_path, model)
    for faults in ("kill:3 freeze:1", "kill freeze", "kill:3x"):
        assert "a list such as kill:3,freeze:1" in refusal("drill", run.recipe, "--faults", faults)
