"""The real tokenizers against the `tokenizers` library. long/ has the whole corpus for each of them."""

import pytest

from support import real_tokenizers
from support import tokenizer_checks as checks
from support.programs import SHARED
from support.real_tokenizers import NAMES


def test_no_tokenizer_is_left_out():
    assert {file.parent.name for file in SHARED.glob("models/*/tokenizer.json")} <= set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_random_text_and_a_share_of_the_corpus(name, tmp_path):
    share = real_tokenizers.corpus_texts()[NAMES.index(name) :: 2 * len(NAMES)]
    checks.assert_same_on_random_input(real_tokenizers.folder_of(name, tmp_path), 1, 500, more_texts=share)
