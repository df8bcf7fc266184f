"""Every code point through every component that depends on Unicode tables, against `tokenizers`."""

import unicodedata

import pytest
from tokenizers import normalizers

from support import tokenizer_checks as checks


@pytest.mark.parametrize("check", checks.CHARACTER_CHECKS)
def test_every_code_point(check, tmp_path):
    checks.assert_same_on_characters(tmp_path, check, range(0x110000))


def test_composing_what_a_newer_unicode_decomposes(tmp_path):
    characters = (chr(code) for code in range(0x110000) if unicodedata.decomposition(chr(code)))
    texts = [unicodedata.normalize("NFD", character) for character in characters]
    checks.assert_same_as_library(checks.save(checks.cut_revealing(None, normalizers.NFC()), tmp_path), texts)
