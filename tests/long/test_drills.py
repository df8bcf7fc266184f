"""keel drill with each kind of fault. bench/recovery.py runs the long drill and measures it."""

import json

from support.layouts import layout
from support.programs import keel
from support.runs import Run, edit_json


def drill(tmp_path, model, text, faults, duration, every):
    edit_json(model / "config.json", hidden_size=128, intermediate_size=352, head_dim=32)
    settings = {"model.init": "random", "train.steps": 10**7, "data.seq_len": 256, "train.global_batch": 6}
    run = Run(tmp_path, model, settings | {"optimizer.lr": 1e-3} | layout(text))
    arguments = ["--faults", faults, "--duration", duration, "--every", every, "--json"]
    return json.loads(keel("drill", run.recipe, *arguments).stdout)


def test_kills_and_freezes(tmp_path, model):
    report = drill(tmp_path, model, "p2 d2 m1", "kill,freeze", "48s", "12s")
    assert {fault["kind"] for fault in report["faults"]} == {"kill", "freeze"}
    assert [fault["blamed"] for fault in report["faults"]] == [fault["rank"] for fault in report["faults"]]
    assert report["identical"]


def test_a_slow_rank_is_named(tmp_path, model):
    [fault] = drill(tmp_path, model, "d2", "slow", "18s", "14s")["faults"]
    assert (fault["cause"], fault["blamed"]) == ("straggler", fault["rank"])
