"""Real weights of a family whose GELU llama.cpp only approximates."""

import pytest
import torch
from tokenizers import Tokenizer

from support import real_tokenizers
from support.llama_cpp import Loaded, export
from support.real_models import require_model
from support.reference import load_model


def test_pythia_keeps_its_ids_and_its_perplexity(tmp_path):
    folder = require_model("EleutherAI/pythia-70m")
    loaded = Loaded(export(folder, tmp_path / "model.gguf", "--dtype", "f32"))
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    texts = [*real_tokenizers.corpus_texts()[::150], "def f(x):\n    if x:\n" + " " * 30 + "y<|endoftext|>"]
    for text in texts:
        assert loaded.encode(text) == tokenizer.encode(text).ids, text[:200]

    ids = torch.tensor(tokenizer.encode(texts[0]).ids[:200])
    with torch.no_grad():
        expected = load_model(folder)(ids[None], labels=ids[None]).loss.item()
    logits = torch.from_numpy(loaded.logits(ids[:-1].tolist(), f32_cache=True))
    found = torch.nn.functional.cross_entropy(logits, ids[1:]).item()
    assert found == pytest.approx(expected, abs=5e-3)
