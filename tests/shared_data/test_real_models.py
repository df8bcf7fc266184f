"""Pretrained weights give transformers' perplexity and greedy text."""

import pytest
from tokenizers import Tokenizer

from support.data_rules import write_corpus
from support.programs import SHARED, json_lines, keel_json
from support.real_models import require_model
from support.reference import greedy, load_model, score


@pytest.mark.parametrize(
    "name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-70m"]
)
def test_perplexity_and_greedy_text(tmp_path, name):
    folder = require_model(name)
    model, tokenizer = load_model(folder), Tokenizer.from_file(f"{folder}/tokenizer.json")

    corpora = (json_lines((SHARED / "corpus" / f"{language}.jsonl").read_text()) for language in ("en", "rm"))
    texts = [corpus[7]["text"][:1200] for corpus in corpora]
    total, labels = score(
        model, [[*tokenizer.encode(text).ids, model.config.eos_token_id] for text in texts], 300
    )
    [line] = keel_json("eval", name, write_corpus(tmp_path / "text.jsonl", texts), "--seq-len", 300)
    assert line["tokens"] == labels
    assert line["loss"] == pytest.approx(total / labels, rel=1e-5)

    prompt = "The four languages of Switzerland are"
    expected = greedy(model, tokenizer.encode(prompt).ids, 24)
    [found] = keel_json("generate", name, "--prompt", prompt, "--max-tokens", 24, "--temperature", 0)
    assert (found["ids"], found["text"]) == (expected, tokenizer.decode(expected))
