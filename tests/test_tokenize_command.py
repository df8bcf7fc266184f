"""`keel tokenize` as a user runs it."""

import json
import os
import subprocess
import sys

import pytest
import sentencepiece
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

from support import tokenizer_checks as checks
from support.data_rules import write_corpus
from support.programs import json_lines, keel, refusal

TEXTS = ["Grüezi mitenand, wie geht es?", "", "Il fait beau à Genève.\n", " ", "Buna saira 2024 😀"]


def tokenize(*arguments):
    return json_lines(keel("tokenize", *arguments).stdout)


def ids_of(library, texts):
    return [encoding.ids for encoding in library.encode_batch_fast(texts)]


@pytest.fixture
def library(tmp_path):
    """Saved in tmp_path. Its alphabet is only that of TEXTS."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.train_from_iterator(TEXTS, trainers.BpeTrainer(special_tokens=["<s>"], show_progress=False))
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    checks.save(tokenizer, tmp_path)
    return tokenizer


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "corpus.jsonl", TEXTS)


def test_prints_a_line_for_every_document_even_an_empty_one(library, corpus, tmp_path):
    assert tokenize(tmp_path, corpus) == tokenize(tmp_path, corpus, "--json") == ids_of(library, TEXTS)
    library.post_processor = processors.ByteLevel()
    assert tokenize(checks.save(library, tmp_path), corpus)[1] == []


def test_order_does_not_depend_on_threads(library, tmp_path):
    texts = [f"{TEXTS[index % 5]} {index:b}" * 10 for index in range(4000)]
    corpus = write_corpus(tmp_path / "large.jsonl", texts)
    expected = ids_of(library, texts)
    assert tokenize(tmp_path, corpus, "--threads", 1) == expected
    assert tokenize(tmp_path, corpus, "--threads", 5) == expected


def test_takes_the_corpus_flags(library, tmp_path):
    (tmp_path / "news.csv").write_text("body,lang\nwie geht,de\nbeau,fr\n")
    found = tokenize(tmp_path, tmp_path / "news.csv", "--field", "body", "--filter", "lang=fr")
    assert found == ids_of(library, ["beau"])


def test_reports_lost_bytes_and_special_tokens(library, tmp_path):
    result = keel("tokenize", tmp_path, write_corpus(tmp_path / "odd.jsonl", ["wie<s>QQQ"]))
    assert json_lines(result.stdout) == ids_of(library, ["wie<s>QQQ"])
    assert "3 bytes that the vocabulary cannot encode" in result.stderr
    assert "1 special-token string" in result.stderr


def test_ignores_saved_truncation_and_padding_and_says_so(library, corpus, tmp_path):
    whole = ids_of(library, TEXTS)
    library.enable_truncation(3)
    library.enable_padding(length=3)
    result = keel("tokenize", checks.save(library, tmp_path), corpus)
    assert json_lines(result.stdout) == whole
    assert "truncation is ignored" in result.stderr
    assert "padding is ignored" in result.stderr


def test_numbers_added_tokens_as_the_library_does_and_says_so(library, tmp_path):
    file = json.loads(library.to_str())
    file["added_tokens"].append({**file["added_tokens"][0], "content": "<far>", "id": 5000})
    (tmp_path / "tokenizer.json").write_text(json.dumps(file))
    result = keel("tokenize", tmp_path, write_corpus(tmp_path / "far.jsonl", ["<far>"]))
    assert json_lines(result.stdout) == ids_of(checks.load(tmp_path), ["<far>"])
    assert "listed with the id 5000" in result.stderr


def test_refuses_a_broken_line_and_a_missing_tokenizer(library, corpus, tmp_path):
    corpus.write_text('{"text": "wie"}\n{"text": \n')
    assert "corpus.jsonl:2:" in refusal("tokenize", tmp_path, corpus)
    (tmp_path / "tokenizer.json").unlink()
    assert "has no tokenizer.json" in refusal("tokenize", tmp_path, corpus)


def convert_as_told(folder, corpus):
    """Runs the command in the refusal, less its `pip install`, and then tokenizes."""
    command = refusal("tokenize", folder, corpus).split(" && ", 1)[1]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    subprocess.run(command, shell=True, check=True, env={**os.environ, "PATH": path})
    return tokenize(folder, corpus)


def test_the_command_that_converts_vocab_and_merges_works(library, corpus, tmp_path):
    folder = tmp_path / "it's $old"
    folder.mkdir()
    library.model.save(str(folder))
    (folder / "config.json").write_text('{"model_type": "gpt2"}')
    assert convert_as_told(folder, corpus) == [ids[1:] for ids in ids_of(library, TEXTS)]


def test_the_command_that_converts_sentencepiece_works(tmp_path):
    folder = tmp_path / "old"
    folder.mkdir()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS[:3]),
        model_prefix=folder / "tokenizer",
        model_type="bpe",
        vocab_size=300,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    texts = [text for text in TEXTS if text.strip()]
    expected = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")).encode(texts)
    assert convert_as_told(folder, write_corpus(tmp_path / "corpus.jsonl", texts)) == expected
