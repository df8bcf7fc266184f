"""What version 1 stored still opens, and still gives the batches that it gave then.

The fixture's text is made-up words. batches.json is a record of Keel's own output: if it stops matching,
a run that is resumed after an upgrade would be fed other data, so the code is what has to change.
"""

import json
import shutil

import pytest

from support.data_rules import batches, snapshot
from support.programs import ROOT, keel, refusal

FIXTURE = ROOT / "tests" / "fixtures" / "data-v1"


@pytest.mark.parametrize("files", ["shards", "de.jsonl"])
def test_the_order_of_samples_never_changes(files):
    for case in json.loads((FIXTURE / "batches.json").read_text()):
        rows = batches(FIXTURE / "recipe.toml", "--set", f"data.source.de.files={files}", *case["arguments"])
        assert [" ".join(map(str, row["input_ids"])) for row in rows] == case["input_ids"]


def test_stored_shards_are_what_the_same_text_gives_today(tmp_path):
    keel("prepare", FIXTURE, FIXTURE / "de.jsonl", "--out", tmp_path)
    stored, made = snapshot(FIXTURE / "shards"), snapshot(tmp_path)
    assert stored.keys() == made.keys()
    assert all(made[name] == content for name, content in stored.items() if name.suffix != ".json")


@pytest.mark.parametrize("name", ["keel-shards.json", "00000-de.keel.json"])
def test_a_newer_version_asks_for_an_upgrade(tmp_path, name):
    path = shutil.copytree(FIXTURE, tmp_path / "copy") / "shards" / name
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 3}))
    assert "upgrade Keel" in refusal("batches", tmp_path / "copy" / "recipe.toml")
