"""A real corpus and real tokenizers, from files to batches."""

from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer

from support.data_rules import Model, batches, held_out, pack, unpadded, write_recipe
from support.programs import SHARED, json_lines


@pytest.mark.parametrize(("name", "eos"), [("qwen3", 151645), ("mistral-v0.1", 2)])
def test_an_epoch_and_its_validation_set_are_the_whole_corpus(tmp_path, name, eos):
    folder = SHARED / "models" / name
    model = SimpleNamespace(
        folder=folder, tokenizer=Tokenizer.from_file(str(folder / "tokenizer.json")), eos=eos
    )
    files = {"rm": SHARED / "corpus" / "rm.jsonl", "news": SHARED / "news" / "fr.jsonl"}
    sources = {source: {"files": [path]} for source, path in files.items()}
    recipe = write_recipe(tmp_path, model, sources, seq_len=512, validation=0.1)
    held = held_out(recipe, tmp_path / "cache")
    rows = batches(recipe, env={"KEEL_CACHE": str(tmp_path / "cache")})
    for source, path in files.items():
        texts = [record["text"] for record in json_lines(path.read_text("utf-8"))]
        assert held[source] == [text for text in texts if text in held[source]]
        kept = [text for text in texts if text not in held[source]]
        assert unpadded(rows, source) == pack(Model.encode(model, kept), 512)
