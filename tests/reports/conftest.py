"""Run folders that a test writes itself, so that it knows every figure in them."""

import json
import math
import shutil

import pytest

from support.browser import browser, chromium  # noqa: F401
from support.programs import ROOT

START = 1_800_000_000


def json_lines(lines):
    return "".join(json.dumps(line) + "\n" for line in lines)


@pytest.fixture
def written_run(tmp_path):
    """Makes a stopped run of the first format with these steps' losses, and these events after its start.

    An event is its kind, its seconds since the start, its step and any more fields.
    """

    def write(name, losses, events=(), batch=2, **status):
        run = shutil.copytree(ROOT / "tests" / "fixtures" / "run-v1" / "run", tmp_path / name)
        line = '{{"step":{0},"loss":{1},"grad_norm":1,"lr":0.1,"tokens":{2},"step_seconds":2,'
        line += '"tokens_per_second":{3},"mfu":0.4,"compute_seconds":1.5,"bubble_seconds":0.25}}\n'
        with open(run / "metrics.jsonl", "w") as metrics:
            metrics.writelines(
                line.format(step, "null" if math.isnan(loss) else loss, 8 * batch * step, 4 * batch)
                for step, loss in enumerate(losses, 1)
            )
        (run / "events.jsonl").write_text(
            json_lines(
                {"time": START + seconds, "kind": kind, "step": step, **(more[0] if more else {})}
                for kind, seconds, step, *more in [("start", 0, 0), *events]
            )
        )
        record = json.loads((run / "run.json").read_text())
        record["settings"]["train.global_batch"] = batch
        (run / "run.json").write_text(json.dumps(record | {"steps": len(losses) + 1}))
        (run / "status.json").write_text(json.dumps(json.loads((run / "status.json").read_text()) | status))
        return run

    return write
