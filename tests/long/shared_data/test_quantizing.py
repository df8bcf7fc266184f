"""A real model in llama.cpp, and what Q8_0 costs it. With -s, prints the figures of docs/export.md."""

import re

import pytest

from support import llama_cpp
from support.data_rules import write_corpus
from support.programs import SHARED, json_lines, keel_json
from support.real_models import require_model

MODEL = "HuggingFaceTB/SmolLM2-135M"


def llama_perplexity(file, text):
    output = llama_cpp.run("llama-perplexity", file, "-f", text, "-c", 512, "-b", 512, "--no-warmup")
    return float(re.search(rb"Final estimate: PPL = ([\d.]+)", output.stdout + output.stderr)[1])


def test_greedy_text_and_the_cost_of_q8_0(tmp_path):
    require_model(MODEL)
    half = llama_cpp.export(MODEL, tmp_path / "f16.gguf")
    prompt = "The Swiss Confederation is"
    [answer] = keel_json("generate", MODEL, "--prompt", prompt, "--temperature", 0, "--max-tokens", 40)
    assert llama_cpp.complete(half, prompt, 40).decode() == answer["text"]

    files = sorted(SHARED.glob("corpus/*.jsonl"))
    texts = [json_lines(file.read_text())[10]["text"][:2000] for file in files]
    corpus = write_corpus(tmp_path / "sample.jsonl", texts)
    (tmp_path / "sample.txt").write_text("\n\n".join(texts))
    quantized = tmp_path / "q8_0.gguf"
    [result] = keel_json(
        "export", MODEL, "--out", quantized, "--dtype", "q8_0", "--eval", corpus, "--seq-len", 512
    )
    [ours] = result["eval"]
    theirs = [llama_perplexity(file, tmp_path / "sample.txt") for file in (half, quantized)]
    print(ours, theirs, half.stat().st_size, quantized.stat().st_size)
    cost = ours["perplexity_after"] / ours["perplexity_before"]
    assert cost != 1 and cost == pytest.approx(1, abs=0.01)
    assert theirs[1] / theirs[0] == pytest.approx(cost, abs=0.01)
