"""Writes src/text/tokenizer/unicode_classes.inc by asking `tokenizers` about every code point.

The library draws on five sets of Unicode tables of different ages, so no one version of the standard gives
its answers. Run this with the reference Python after moving to a new release of the library.
"""

import itertools
from collections.abc import Callable
from pathlib import Path

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

OUT = Path(__file__).resolve().parents[1] / "src/text/tokenizer/unicode_classes.inc"
CODE_POINTS = 0x110000
CHARACTERS = [chr(code) for code in range(CODE_POINTS) if not 0xD800 <= code < 0xE000]
BLOCKS = [CHARACTERS[start : start + 4096] for start in range(0, len(CHARACTERS), 4096)]
RUNS_A_LINE = 10
# The one mark of the highest combining class: canonical order moves every other mark before it.
LAST_MARK = "\u0345"


def removed_by(keep: Callable[[str], str]) -> set[str]:
    return {c for block in BLOCKS for c in set(block) - set(keep("".join(block)))}


def matched_by(pattern: str) -> set[str]:
    return removed_by(normalizers.Replace(Regex(pattern), "").normalize_str)


def dropped_by(splitter: pre_tokenizers.PreTokenizer) -> set[str]:
    return removed_by(lambda text: "".join(piece for piece, _ in splitter.pre_tokenize_str(text)))


def piece_ends(splitter: pre_tokenizers.PreTokenizer, frame: str, length: int) -> set[str]:
    """The last character of each piece of `length` characters, with every character set in `frame`."""
    texts = ("".join(frame.format(c) for c in block) for block in BLOCKS)
    return {
        piece[-1] for text in texts for piece, _ in splitter.pre_tokenize_str(text) if len(piece) == length
    }


def changes(normalizer: normalizers.Normalizer, prefix: str = "") -> dict[str, str]:
    """What each character becomes after `prefix`, where that is something else."""
    found: dict[str, str] = {}
    for block in BLOCKS:
        some = [c for c in block if c != "\0"]
        results = normalizer.normalize_str("\0".join(prefix + c for c in some)).split("\0")
        found |= {c: result for c, result in zip(some, results, strict=True) if result != prefix + c}
    return found


def normalization_classes() -> tuple[set[str], set[str]]:
    """The characters that any normal form involves, and those that can make a text differ from its NFC."""
    decomposed = changes(normalizers.NFD())
    not_composed = set(changes(normalizers.NFC()))
    reordered = changes(normalizers.NFD(), LAST_MARK)
    marks = {LAST_MARK} | {c for c, result in reordered.items() if not result.startswith(LAST_MARK)}
    composing = {part for c, parts in decomposed.items() if c not in not_composed for part in parts[1:]}
    involved = marks | set(changes(normalizers.NFKD())) | set("".join(decomposed.values()))
    return involved, not_composed | marks | composing


def classes() -> list[set[str]]:
    """In the order of the bits in unicode.h."""
    letters, numbers, spaces = matched_by(r"\p{L}"), matched_by(r"\p{N}"), matched_by(r"\s")
    numerics = piece_ends(pre_tokenizers.Digits(individual_digits=True), "aa{}aa", 1)
    words = piece_ends(pre_tokenizers.Whitespace(), "a{} ", 2)
    # The splitters rely on these.
    assert spaces == dropped_by(pre_tokenizers.WhitespaceSplit()) == dropped_by(pre_tokenizers.Whitespace())
    assert numbers <= numerics and not numerics & letters
    punctuation = dropped_by(pre_tokenizers.Punctuation("removed"))
    return [letters, numbers, spaces, numerics, words, punctuation, *normalization_classes()]


def main() -> None:
    bits = [0] * CODE_POINTS
    for index, members in enumerate(classes()):
        for c in members:
            bits[ord(c)] |= 1 << index
    runs = [
        f"0x{code:X}{bits[code]:02X},"
        for code in range(CODE_POINTS)
        if code == 0 or bits[code] != bits[code - 1]
    ]
    OUT.write_text(
        f"// Written by scripts/unicode_classes.py from tokenizers {tokenizers.__version__}.\n"
        "// Each number is the first code point of a run, followed by eight bits of CharacterClass.\n"
        + "".join(" ".join(line) + "\n" for line in itertools.batched(runs, RUNS_A_LINE))
    )


if __name__ == "__main__":
    main()
