"""The cache remembers a large file's hash once the file has been still for ten seconds."""

import os
import time

from support.data_rules import Model, write_corpus, write_recipe
from support.programs import keel_json


def test_an_edit_that_keeps_the_size_and_the_time_is_noticed(tmp_path):
    model = Model(tmp_path / "model")
    before, after = "berna " * 200, "xqxqx " * 200
    path = write_corpus(tmp_path / "a.jsonl", [before] * 15_000)
    recipe = write_recipe(tmp_path, model, {"a": {}}, cache="cache")
    times = path.stat()
    for count, text in enumerate((before, after)):
        write_corpus(path, [text] * 15_000)
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
        for remembered in (count, count + 1):
            time.sleep(11 * (remembered - count))
            assert keel_json("prepare", recipe)[0]["tokens"] == len(model.encode([text])[0]) * 15_000
            assert len(list(tmp_path.glob("cache/data/hashes/*"))) == remembered
