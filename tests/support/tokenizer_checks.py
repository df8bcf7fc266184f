"""Compares Keel's tokenizer with the `tokenizers` library, and makes up text and vocabularies to do it on."""

import json
import random
import subprocess

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from support.programs import BUILD, json_lines

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
QWEN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3 = QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
QWEN35 = QWEN.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K = TEKKEN.replace(r"{M}]+|", r"{M}]+" + CONTRACTION + "|").replace(
    r"{M}]*|\p{N}|", r"{M}]*" + CONTRACTION + r"|\p{N}{1,3}|"
)

# A text is a row of runs, each drawn from one of these.
KINDS = [
    ["the", "and", "Haus", "straße", "été", "Grüezi", "perché", "l'eau", "I", "a", "CamelCase", "ΟΔΟΣ", "İ"],
    [" ", " ", " the", " Haus", " a"],
    " ",
    " \t\n\r\x0b\x0c\x85\xa0\u1680\u180e\u2003\u2028\u3000\x1c",
    ["\n", "\r\n", " "],
    "0123456789",
    "1٣²½Ⅷ１𝟗〇\U00011de0",
    ["'", "'s", "'T", "'re", "'Ve", "'ll", "'lL", "'m", "'d", "'ſ", "’s", "r", "l"],
    '.,;:!?-()<>|/"\\_$€«»…。、',
    "aeo\u0301\u0308\u0323\u0327\u0345\u0344\u1ab0\u1dfa\u212b\ufb01\u0958\u093c",
    ["😀", "👩\u200d👩\u200d👧", "🇨🇭", "👍🏽", "❤\ufe0f", "\U0001fae8"],
    "中文字符日本語かなカ\u3099ﾊﾟ한국\u1112\u1161\u11ab\u11a7\U00020000",
    "приветשלוםمرحباनमस्तेไทย",
    ["▁", " ", "Ġ", "<0x41>", "\x00", "\x7f", "\xad", "\ufeff", "\ufffd", "\U0010ffff"],
]


def random_texts(seed, count, tokens=()):
    rng = random.Random(seed)
    kinds = [*KINDS, [*tokens, " "], [token[:-1] for token in tokens] or "x"]

    def run(kind):
        length = rng.choices([1, 2, 4, 9, 70, 300], [50, 25, 15, 6, 2, 0.3])[0]
        return "".join(rng.choices(rng.choice([kind, rng.sample(list(kind), 1)]), k=length))

    def text():
        some = rng.sample(kinds, rng.choice([2, 4, len(kinds)]))
        return "".join(run(rng.choice(some)) for _ in range(rng.choice([1, 2, 3, 8, 40])))

    return ["", " ", *(text() for _ in range(count))]


def probe(folder, requests):
    """For each text or list of ids: the ids, and their text without and with the special tokens."""
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    command = [BUILD / "tokenizer-probe", folder]
    result = subprocess.run(command, input=lines, capture_output=True, encoding="utf-8", check=False)
    assert result.returncode == 0, result.stderr
    return json_lines(result.stdout)


def load(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def save(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def first_difference(found, expected):
    """Where two sequences part, and a little of each from there; None if they are equal."""
    if found == expected:
        return None
    shorter = min(len(found), len(expected))
    at = next((index for index in range(shorter) if found[index] != expected[index]), shorter)
    return at, found[max(at - 4, 0) : at + 8], expected[max(at - 4, 0) : at + 8]


def assert_same_as_library(folder, texts, id_lists=(), library=None):
    library = library or load(folder)
    ids = [encoding.ids for encoding in library.encode_batch_fast(texts)] + list(id_lists)
    decoded = library.decode_batch(ids), library.decode_batch(ids, skip_special_tokens=False)
    requests = [*texts, *id_lists]
    for request, answers, *expected in zip(requests, probe(folder, requests), ids, *decoded, strict=True):
        for answer, wanted in zip(answers, expected, strict=True):
            difference = first_difference(answer, wanted)
            assert difference is None, f"{difference!a} for {request[:300]!a}"


def assert_same_on_random_input(folder, seed, count, more_texts=()):
    library = load(folder)
    added = library.get_added_tokens_decoder()
    rng = random.Random(seed)
    # The lowest ids are the bytes, which make broken characters; the highest are no token at all.
    pools = [range(300), range(library.get_vocab_size() + 3), [*added, *range(125, 200)]]
    id_lists = [rng.choices(rng.choice(pools), k=rng.randrange(12)) for _ in range(count)]
    texts = random_texts(seed, count, [token.content for token in added.values()])
    assert_same_as_library(folder, [*texts, *more_texts], id_lists, library)


def isolate(pattern):
    return pre_tokenizers.Split(Regex(pattern), "isolated")


def byte_level(*steps, use_regex=False):
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)
    return pre_tokenizers.Sequence([*steps, last])


def cut_revealing(pre_tokenizer=None, normalizer=None):
    """A byte-level tokenizer that joins any byte to one of "a1!" before it, unless a cut lies between."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [(left, right) for left in "a1!" for right in alphabet]
    tokens = alphabet + [left + right for left, right in merges]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizer or byte_level()
    tokenizer.normalizer = normalizer
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def marks_words():
    tokenizer = cut_revealing()
    tokenizer.add_tokens([AddedToken("<w>", single_word=True), AddedToken("<s>", lstrip=True, rstrip=True)])
    return tokenizer


def keeping(pattern):
    """Keeps only the characters that match, which are the fewer."""
    return cut_revealing(normalizer=normalizers.Replace(Regex(f"(?:(?!{pattern})(?:.|\\n)){{1,64}}"), ""))


CATEGORIES = [r"\p{L}", r"\p{Lu}", r"\p{Ll}", r"[\p{Lt}\p{Lm}]", r"\p{M}", r"\p{N}", r"\p{P}", r"\p{S}"]
SETS = [r"\s", r"\d", r"\w", r"[\w]", r"\p{Han}", r"(?i:s|t|r|e|v|m|l|d|k)"]

# Each is a tokenizer, and a frame in which what it takes a character for shows in the ids.
CHARACTER_CHECKS = {
    "gpt2": (lambda: cut_revealing(byte_level(use_regex=True)), "a{0}1{0}!{0}"),
    "llama3": (lambda: cut_revealing(byte_level(isolate(LLAMA3))), "a{0}\n1{0}\n!!{0}\n'{0}aa\n"),
    "digits": (lambda: cut_revealing(byte_level(pre_tokenizers.Digits(True), use_regex=True)), "a{0}!{0}"),
    "punctuation": (lambda: cut_revealing(byte_level(pre_tokenizers.Punctuation("removed"))), "{0}"),
    "whitespace": (lambda: cut_revealing(byte_level(pre_tokenizers.Whitespace())), "a{0}"),
    "added tokens": (marks_words, "<w>{0}<s>"),
    "lowercase": (lambda: cut_revealing(normalizer=normalizers.Lowercase()), "{0}"),
    "nfc": (lambda: cut_revealing(normalizer=normalizers.NFC()), "{0}\u0307 e\u0345{0}\u0301"),
    "nfd": (lambda: cut_revealing(normalizer=normalizers.NFD()), "\u0345{0}\u0334 "),
    "nfkc": (lambda: cut_revealing(normalizer=normalizers.NFKC()), "{0}{0}\uac00{0}"),
    "nfkd": (lambda: cut_revealing(normalizer=normalizers.NFKD()), "{0}"),
    **{pattern: (lambda pattern=pattern: keeping(pattern), "{0}") for pattern in CATEGORIES + SETS},
}


def assert_same_on_characters(folder, check, codes):
    make, frame = CHARACTER_CHECKS[check]
    framed = [frame.format(chr(code)) for code in codes if not 0xD800 <= code < 0xE000]
    texts = ["".join(framed[start : start + 64]) for start in range(0, len(framed), 64)]
    library = make()
    # A normalizer's work shows in the decoded text, which the library gives much sooner than ids.
    if library.normalizer is None:
        column, expected = 0, [encoding.ids for encoding in library.encode_batch_fast(texts)]
    else:
        column, expected = 1, map(library.normalizer.normalize_str, texts)
    for text, answer, wanted in zip(texts, probe(save(library, folder), texts), expected, strict=True):
        difference = first_difference(answer[column], wanted)
        assert difference is None, f"{difference!a} for {text!a}"
