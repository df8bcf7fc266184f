"""The main job, on a real model and real text."""

import pytest
from tokenizers import Tokenizer

from support.programs import SHARED, json_lines, keel
from support.real_models import require_model
from support.reference import load_model, score

MODEL = "HuggingFaceTB/SmolLM2-135M"
LANGUAGES = ["de", "fr", "it", "rm"]
RECIPE = f"""
out = "run"
seed = 1
model.from = "{MODEL}"
train = {{ steps = 24, global_batch = 4 }}
optimizer = {{ lr = 1e-4, warmup_steps = 3 }}
[data]
seq_len = 512
temperature = 4.0
"""


def test_perplexity_falls_in_every_language_and_transformers_agrees(tmp_path):
    require_model(MODEL)
    source = '[[data.source]]\nname = "{0}"\nfiles = ["{1}/{0}.jsonl"]\nvalidation_documents = 3\n'
    (tmp_path / "swiss.toml").write_text(
        RECIPE + "".join(source.format(name, SHARED / "corpus") for name in LANGUAGES)
    )
    result = keel("train", tmp_path / "swiss.toml", "--set", "export.dtype=float32")
    print(result.stdout)
    assert "fused" in result.stderr

    run = tmp_path / "run"
    events = json_lines((run / "events.jsonl").read_text())
    before, after = (
        {s["name"]: s["loss"] for s in event["sources"]} for event in events if event["kind"] == "eval"
    )
    assert [name for name in LANGUAGES if after[name] < before[name]] == LANGUAGES

    model, tokenizer = load_model(run / "final"), Tokenizer.from_file(str(run / "final" / "tokenizer.json"))
    held_out = json_lines((run / "validation" / "rm.jsonl").read_text())
    total, labels = score(model, [[*tokenizer.encode(line["text"]).ids, 0] for line in held_out], 512)
    assert after["rm"] == pytest.approx(total / labels, rel=1e-5)
