"""Ids and decoded text of the whole corpus, random text and very long words, against `tokenizers`."""

import random
import string

import pytest

from support import real_tokenizers
from support import tokenizer_checks as checks


@pytest.mark.parametrize("name", real_tokenizers.NAMES)
def test_everything(name, tmp_path):
    rng = random.Random(2)
    long_words = [
        "".join(rng.choices(letters, k=1_000_000)) for letters in [string.ascii_lowercase, "a", "中文字"]
    ]
    texts = real_tokenizers.corpus_texts() + long_words
    checks.assert_same_on_random_input(real_tokenizers.folder_of(name, tmp_path), 2, 5000, more_texts=texts)
