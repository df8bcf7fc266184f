"""The real tokenizers on the whole corpus and on random text, against the `tokenizers` library."""

import json

import pytest

from support import real_tokenizers
from support import tokenizer_checks as checks
from support.programs import SHARED, keel


@pytest.fixture(scope="module", params=real_tokenizers.NAMES)
def folder(request, tmp_path_factory):
    return real_tokenizers.folder_of(request.param, tmp_path_factory.mktemp("tokenizer"))


def test_no_tokenizer_is_left_out():
    assert {file.parent.name for file in SHARED.glob("models/*/tokenizer.json")} <= set(real_tokenizers.NAMES)


def test_ids_of_the_whole_corpus(folder):
    lines = keel("tokenize", folder, SHARED / "corpus").stdout.splitlines()
    encodings = checks.load(folder).encode_batch_fast(real_tokenizers.corpus_texts())
    for number, (line, encoding) in enumerate(zip(lines, encodings, strict=True)):
        assert checks.first_difference(json.loads(line), encoding.ids) is None, f"document {number}"


def test_ids_and_decoded_text_of_random_input(folder):
    checks.assert_same_on_random_input(folder, 1, 500, more_texts=real_tokenizers.corpus_texts()[::100])
