"""keel eval's documents, intervals and differences, against transformers and SciPy."""

import json
import math

import numpy as np
import pytest
from scipy.stats import bootstrap
from tokenizers import Tokenizer

from support.data_rules import documents, write_corpus
from support.judging import TEMPLATE, changed_model
from support.programs import json_lines, keel, keel_json, refusal
from support.reference import load_model, loss_sum, score
from support.runs import edit_json

LANGUAGES = ["de", "rm"]


def encode(model, text):
    return Tokenizer.from_file(str(model / "tokenizer.json")).encode(text).ids


def columns(rows):
    return np.array([[row["loss"] * row["tokens"], row["tokens"], row["bytes"]] for row in rows]).T


def perplexity(losses, tokens, _sizes, axis=-1):
    return np.exp(losses.sum(axis) / tokens.sum(axis))


def bits_per_byte(losses, _tokens, sizes, axis=-1):
    return losses.sum(axis) / math.log(2) / sizes.sum(axis)


def assert_interval(found, statistic, samples):
    expected = bootstrap(
        samples, statistic, paired=True, method="percentile", n_resamples=20000, rng=np.random.default_rng(0)
    ).confidence_interval
    assert found == pytest.approx(list(expected), abs=0.04 * (expected.high - expected.low))


def test_two_models_by_language(tmp_path, model):
    other = changed_model(model, tmp_path / "other")
    # Short ones are packed together, and the long ones take several windows.
    texts = documents(70) + documents(2, seed=1, longest=400)
    records = [{"text": text, "lang": LANGUAGES[i % 2]} for i, text in enumerate(texts)]
    files = [
        write_corpus(tmp_path / "a.jsonl", records[:25]),
        write_corpus(tmp_path / "b.jsonl", records[25:]),
    ]
    each = tmp_path / "each.jsonl"
    flags = ["--model", other, "--split-by", "lang", "--seq-len", 90, "--per-document", each]
    lines = keel_json("eval", model, *files, *flags)
    assert [(line["model"], line["name"]) for line in lines] == [
        (str(folder), language) for folder in (model, other) for language in LANGUAGES
    ]

    rows = json_lines(each.read_text())
    assert len(rows) == 2 * len(texts)
    reference = load_model(other)
    for row in rows[len(texts) :]:
        record = records[row["line"] - 1 + 25 * row["file"].endswith("b.jsonl")]
        total, labels = score(reference, [[*encode(model, record["text"]), 1]], 90)
        assert (row["name"], row["tokens"], row["bytes"]) == (
            record["lang"],
            labels,
            len(record["text"].encode()),
        )
        assert row["loss"] == pytest.approx(total / labels, rel=1e-5)

    def of(line):
        return columns([row for row in rows if (row["model"], row["name"]) == (line["model"], line["name"])])

    for base, line in zip(lines[:2], lines[2:], strict=True):
        assert "difference" not in base
        assert line["difference"]["same_tokens"]
        for figure in (perplexity, bits_per_byte):
            name = figure.__name__
            assert line[name] == pytest.approx(figure(*of(line)))
            assert_interval(line[f"{name}_interval"], figure, of(line))
            assert line["difference"][name] == pytest.approx(line[name] - base[name])
            assert_interval(
                line["difference"][f"{name}_interval"],
                lambda *both, axis, figure=figure: figure(*both[:3], axis) - figure(*both[3:], axis),
                [*of(line), *of(base)],
            )


def test_a_model_does_not_differ_from_itself_and_the_seed_fixes_the_interval(tmp_path, model):
    files = [
        write_corpus(tmp_path / "de.jsonl", documents(9)),
        write_corpus(tmp_path / "one.jsonl", ["berna"]),
    ]
    first, single, again, _ = keel_json("eval", model, *files, "--model", model)
    assert again["difference"]["bits_per_byte_interval"] == [0, 0]
    assert again["perplexity_interval"] == first["perplexity_interval"]
    assert single["perplexity_interval"] is None
    [reseeded] = keel_json("eval", model, files[0], "--seed", 1)
    assert reseeded["perplexity"] == first["perplexity"]
    assert reseeded["perplexity_interval"] != first["perplexity_interval"]


def test_across_tokenizers_only_bits_per_byte_is_compared(tmp_path, model):
    other = changed_model(model, tmp_path / "other")
    description = json.loads((other / "tokenizer.json").read_text())
    edit_json(other / "tokenizer.json", model=description["model"] | {"merges": []})
    table = keel("eval", model, write_corpus(tmp_path / "de.jsonl", documents(5)), "--model", other).stdout
    *_, row, remark = table.split("\n\n")[2].splitlines()
    assert row.split()[:3] == ["de", "-", "-"]
    assert row.endswith("worse")
    assert "only bits per byte" in remark
    assert "too narrow" in table


def test_another_eos_does_not_keep_perplexities_apart(tmp_path, model):
    other = changed_model(model, tmp_path / "other")
    edit_json(other / "config.json", eos_token_id=0)
    base, line = keel_json("eval", model, write_corpus(tmp_path / "de.jsonl", documents(5)), "--model", other)
    assert line["difference"]["perplexity"] == pytest.approx(line["perplexity"] - base["perplexity"])


def test_of_a_dialogue_only_the_answers_count(tmp_path, model):
    chat = changed_model(
        model, tmp_path / "chat", template=TEMPLATE.replace("}}: {{", "}}:\n{{").replace("t:{", "t:\n{")
    )
    turns = [documents(2 + 2 * (i % 2), seed=i, longest=8) for i in range(6)]
    roles = ["user", "assistant"] * 2
    records = [
        {
            "lang": LANGUAGES[i // 3],
            "messages": [{"role": r, "content": c} for r, c in zip(roles, one, strict=False)],
        }
        for i, one in enumerate(turns)
    ]
    each = tmp_path / "each.jsonl"
    corpus = write_corpus(tmp_path / "chat.jsonl", records)
    keel("eval", chat, corpus, "--format", "chat", "--split-by", "lang", "--per-document", each)
    reference = load_model(chat)
    for record, row in zip(records, json_lines(each.read_text()), strict=True):
        ids, labels = [], []
        for message in record["messages"]:
            header, body = encode(chat, f"{message['role']}:\n"), [*encode(chat, message["content"]), 1]
            ids += header + body
            labels += [-100] * len(header) + (body if message["role"] == "assistant" else [-100] * len(body))
        assert (row["name"], row["tokens"]) == (record["lang"], sum(label != -100 for label in labels))
        assert row["loss"] * row["tokens"] == pytest.approx(
            loss_sum(reference, ids[:-1], labels[1:]).item(), rel=1e-5
        )


def test_bad_input(tmp_path, model):
    corpus = write_corpus(tmp_path / "de.jsonl", documents(3))
    before = corpus.read_bytes()
    assert "with --model" in refusal("eval", model, model, corpus)
    assert "one of the files" in refusal("eval", model, corpus, "--per-document", corpus)
    assert 'de.jsonl:1: no "lang" field' in refusal("eval", model, corpus, "--split-by", "lang")
    assert corpus.read_bytes() == before
