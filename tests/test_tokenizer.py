"""Ids and decoded text against the `tokenizers` library, on small vocabularies trained here."""

import json
import random
import re
import string

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from support import tokenizer_checks as checks
from support.data_rules import write_corpus
from support.programs import ROOT, json_lines, keel
from support.tokenizer_checks import GPT2, LLAMA3, O200K, QWEN, QWEN35, TEKKEN, byte_level, isolate

BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
TRAINING_TEXTS = [text[:200] for text in checks.random_texts(0, 500)]

# What Oniguruma and PCRE2 would read differently, and matches that are empty.
PATTERNS = [
    TEKKEN,
    r" ?[^(\s|[.,!?…。，、।۔،])]+",
    r"[\p{Han}]+|[\p{L}\p{M}&&[^\p{Han}]]+",
    r"[^\S\n]+|[\W\d]",
    r"^\s*\w|\s+$",
    r"\d{1,3}(?=(?:\d{3})*\b)|\Ba",
    r"\h{,2}|\v|.\Z",
    r"[一-龥\u3040-\u30ff]+|[!-/:-@\[-`{-~-]\p{^L}|\x{1F600}\x20?|a{b",
    r"(?i)haus|(?<=\n) ++|(?>e|er)\P{N}??",
    r"\s*",
    r"",
]


def train(normalizer=None, pre_tokenizer=None, decoder=None, byte_tokens=(), cut=True, **options):
    """With `cut` false, merges may span what the pre-tokenizer cuts, so that a missing cut shows."""
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.normalizer = normalizer
    of_bytes = "ByteLevel" in repr(pre_tokenizer)
    tokenizer.pre_tokenizer = pre_tokenizer if cut else byte_level() if of_bytes else None
    trainer = trainers.BpeTrainer(
        vocab_size=900,
        limit_alphabet=250 if of_bytes else 110,
        max_token_length=12,
        special_tokens=["<unk>", "<s>", "</s>", *byte_tokens],
        show_progress=False,
    )
    tokenizer.train_from_iterator(TRAINING_TEXTS, trainer)
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoder or (decoders.ByteLevel() if of_bytes else None)
    file = json.loads(tokenizer.to_str())
    del file["added_tokens"][3:]
    return Tokenizer.from_str(json.dumps(file))


def sentencepiece(normalizer=None, pre_tokenizer=None, train_on=None, **options):
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    options = {"byte_tokens": BYTE_TOKENS, "unk_token": "<unk>", "fuse_unk": True, **options}
    tokenizer = train(
        None, train_on or pre.Metaspace(), decoders.Sequence(steps), byte_fallback=True, **options
    )
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def llama2_normalizer():
    return norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])


def gemma(**options):
    tokenizer = sentencepiece(norm.Replace(" ", "▁"), pre.Split(" ", "merged_with_previous"), **options)
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.add_tokens([AddedToken(run, normalized=False) for run in ["\n", "\n\n", "▁▁", "▁▁▁", "\t"]])
    return tokenizer


def llama3():
    tokenizer = train(None, byte_level(isolate(LLAMA3)), cut=False, ignore_merges=True)
    template = processors.TemplateProcessing(single="<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    file = json.loads(tokenizer.to_str())
    # Leaves tokens that only ignore_merges reaches.
    del file["model"]["merges"][::3]
    return Tokenizer.from_str(json.dumps(file))


def roberta():
    tokenizer = train(None, pre.ByteLevel(add_prefix_space=True), unk_token="<unk>")
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 1))
    return tokenizer


FAMILIES = {
    "gpt2": lambda: train(None, byte_level(use_regex=True), cut=False),
    "smollm": lambda: train(None, byte_level(pre.Digits(True), use_regex=True), cut=False),
    "qwen": lambda: train(norm.NFC(), byte_level(isolate(QWEN)), cut=False),
    "llama3": llama3,
    "phi4": lambda: train(None, byte_level(pre.Split(Regex(LLAMA3), "removed", invert=True)), cut=False),
    "qwen3.5": lambda: train(norm.NFC(), byte_level(isolate(QWEN35)), cut=False),
    "tekken": lambda: train(None, byte_level(isolate(TEKKEN)), cut=False, ignore_merges=True),
    "o200k": lambda: train(None, byte_level(pre.Split(Regex(O200K), "removed", invert=True)), cut=False),
    "neox": lambda: train(norm.NFC(), pre.ByteLevel(add_prefix_space=False), cut=False),
    "gemma": gemma,
    "gemma, with tokens across spaces": lambda: gemma(train_on=pre.Metaspace(split=False)),
    "roberta": roberta,
    "falcon": lambda: train(
        None,
        pre.Sequence(
            [pre.Punctuation("contiguous"), pre.ByteLevel(False), pre.Digits(), isolate("[0-9]{3}")]
        ),
    ),
    "llama2": lambda: sentencepiece(llama2_normalizer()),
    "mistral": lambda: sentencepiece(None, pre.Metaspace(prepend_scheme="first", split=False)),
    "metaspace": lambda: train(norm.NFKC(), pre.Metaspace(), decoders.Metaspace(), unk_token="<unk>"),
    "tokens across spaces": lambda: sentencepiece(llama2_normalizer(), train_on=pre.Metaspace(split=False)),
    "some byte tokens": lambda: sentencepiece(llama2_normalizer(), byte_tokens=BYTE_TOKENS[:0xE3]),
    "letters apart": lambda: sentencepiece(
        llama2_normalizer(), train_on=pre.Sequence([pre.Metaspace(), isolate("▁?[A-Za-z]+")])
    ),
    "dropped characters": lambda: sentencepiece(
        llama2_normalizer(),
        train_on=pre.Sequence([pre.Metaspace(split=False), isolate("▁+[^▁]*")]),
        byte_tokens=[],
        unk_token=None,
    ),
    "whole words": lambda: sentencepiece(None, pre.Metaspace(split=False), ignore_merges=True),
}


@pytest.fixture(scope="module")
def vocabularies():
    """A byte-level one, one of characters and one with byte fallback, as JSON. Merges span any cut."""
    made = [FAMILIES["gpt2"](), train(unk_token="<unk>"), FAMILIES["tokens across spaces"]()]
    return [tokenizer.to_str() for tokenizer in made]


def add_tokens(tokenizer, rng):
    for content in rng.sample(["<|a|>", "<|a|>b", " <x>", "the", "Haus", "中文", "[é]", "\n\n", "€ 1"], 5):
        flags = {
            flag: rng.random() < 0.4 for flag in ["single_word", "lstrip", "rstrip", "normalized", "special"]
        }
        if content.isspace():
            # The library panics if white space that one token took along holds another that looks left.
            flags |= {"lstrip": False, "normalized": False}
        tokenizer.add_tokens([AddedToken(content, **flags)])


@pytest.mark.parametrize("family", FAMILIES)
def test_family(family, tmp_path):
    tokenizer = FAMILIES[family]()
    checks.assert_same_on_random_input(checks.save(tokenizer, tmp_path), 1, 400)
    for seed in range(3):
        add_tokens(tokenizer, random.Random(f"{family}{seed}"))
        checks.assert_same_on_random_input(checks.save(tokenizer, tmp_path), seed, 100)


@pytest.mark.parametrize(
    ("model_type", "named", "family", "differs"),
    [
        ("gemma3", "GemmaTokenizer", "gemma", False),
        ("gemma4", "GemmaTokenizer", "gemma", False),
        ("gemma3_text", "GemmaTokenizerFast", "llama2", True),
        ("gpt_neox", "GPTNeoXTokenizer", "neox", False),
        ("gpt_neox", "GPTNeoXTokenizer", "llama3", True),
        ("gpt_neox", "PreTrainedTokenizerFast", "llama3", False),
        ("qwen2_5_vl", "Qwen2Tokenizer", "qwen", False),
        ("qwen3_vl", "Qwen2Tokenizer", "qwen3.5", True),
        ("qwen3_5", "Qwen2Tokenizer", "qwen3.5", False),
        ("qwen3_5", "PreTrainedTokenizerFast", "qwen", True),
        ("qwen3_5_moe_text", "PreTrainedTokenizerFast", "qwen", True),
        ("qwen3_5_text", "Qwen3_5Tokenizer", "qwen3.5", False),
        ("qwen3_5_text", "Qwen2Tokenizer", "qwen3.5", True),
        ("olmo2", "GPT2Tokenizer", "phi4", False),
        ("olmo3", "GPT2Tokenizer", "phi4", False),
        ("granitemoehybrid", "GPT2Tokenizer", "phi4", False),
        ("phi3", "GPT2Tokenizer", "o200k", False),
        ("phi3", "LlamaTokenizer", "llama2", False),
        ("mistral3", "LlamaTokenizerFast", "tekken", False),
        ("apertus", "PreTrainedTokenizerFast", "tekken", False),
    ],
)
def test_ids_are_auto_tokenizers_or_the_class_is_warned_of(model_type, named, family, differs, tmp_path):
    from transformers import AutoTokenizer  # noqa: PLC0415 - it takes seconds

    checks.save(FAMILIES[family](), tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": named}))
    texts = checks.random_texts(2, 200)
    result = keel("tokenize", tmp_path, write_corpus(tmp_path / "a.jsonl", texts))
    assert (json_lines(result.stdout) != AutoTokenizer.from_pretrained(tmp_path)(texts).input_ids) == differs
    assert ("Keel follows the file" in result.stderr) == differs


def test_a_lone_token_across_a_space_is_still_merged(tmp_path):
    file = json.loads(gemma().to_str())
    vocabulary = file["model"]["vocab"]
    file["added_tokens"] = []
    vocabulary |= {"a▁": len(vocabulary), "a▁a": len(vocabulary) + 1}
    file["model"]["merges"][:0] = [["a", "▁"], ["a▁", "a"]]
    tokenizer = Tokenizer.from_str(json.dumps(file))
    assert "a▁a" in tokenizer.encode("the a a").tokens
    checks.assert_same_on_random_input(checks.save(tokenizer, tmp_path), 1, 400, ["the a a", "a▁a"])


def random_pipeline(vocabularies, rng):
    def pattern():
        return rng.choice([" ", "a", "▁", "the", ".", Regex(r"\s+"), Regex(r"\p{N}"), Regex(GPT2)])

    def scheme():
        return rng.choice(["always", "first", "never"])

    def flip():
        return rng.random() < 0.5

    def some(makers):
        return [make() for make in rng.choices(makers, k=rng.randrange(4))]

    normalizers = [
        *[norm.NFC, norm.NFD, norm.NFKC, norm.NFKD, norm.Lowercase, llama2_normalizer],
        lambda: norm.Strip(flip(), flip()),
        lambda: norm.Prepend(rng.choice(["▁", " ", "a "])),
        lambda: norm.Replace(
            rng.choice([" ", "a", Regex(r" {2,}"), Regex(r"\d")]), rng.choice(["", "▁", " x"])
        ),
    ]
    pre_tokenizers = [
        *[pre.Whitespace, pre.WhitespaceSplit],
        lambda: pre.CharDelimiterSplit("a"),
        lambda: pre.Digits(flip()),
        lambda: pre.Punctuation(rng.choice(BEHAVIORS)),
        lambda: pre.ByteLevel(add_prefix_space=flip(), use_regex=flip()),
        *[lambda: pre.Metaspace(rng.choice("▁▁a"), scheme(), flip())] * 3,
        *[lambda: pre.Split(pattern(), rng.choice(BEHAVIORS), flip())] * 3,
    ]
    decoding = [
        *[decoders.ByteLevel, decoders.ByteFallback, decoders.Fuse],
        lambda: decoders.Metaspace("▁", scheme()),
        lambda: decoders.Replace(pattern(), rng.choice(["", " ", "_-"])),
        lambda: decoders.Strip(rng.choice(" ▁a"), rng.randrange(3), 0),
    ]
    tokenizer = Tokenizer.from_str(rng.choice(vocabularies))
    tokenizer.normalizer = norm.Sequence(some(normalizers))
    tokenizer.pre_tokenizer = pre.Sequence(some(pre_tokenizers))
    tokenizer.decoder = decoders.Sequence(some(decoding))
    add_tokens(tokenizer, rng)
    return tokenizer


@pytest.mark.parametrize("seed", range(150))
def test_random_pipeline(seed, vocabularies, tmp_path):
    tokenizer = random_pipeline(vocabularies, random.Random(seed))
    checks.assert_same_on_random_input(checks.save(tokenizer, tmp_path), seed, 50)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_pattern_with_every_behavior(pattern, vocabularies, tmp_path):
    tokenizer = Tokenizer.from_str(vocabularies[0])
    for seed, behavior in enumerate(BEHAVIORS * 2):
        split = pre.Split(Regex(pattern), behavior, invert=seed >= len(BEHAVIORS))
        # The space before each piece shows every cut.
        tokenizer.pre_tokenizer = pre.Sequence([split, pre.ByteLevel(add_prefix_space=True, use_regex=False)])
        checks.assert_same_as_library(checks.save(tokenizer, tmp_path), checks.random_texts(seed, 40))


def test_strip_decoder_at_both_ends(vocabularies, tmp_path):
    tokenizer = Tokenizer.from_str(vocabularies[0])
    tokenizer.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", 1, 2)])
    checks.assert_same_as_library(checks.save(tokenizer, tmp_path), ["  a b   ", "a ", " a", "a"])


@pytest.mark.parametrize("family", ["gpt2", "qwen", "llama2"])
def test_long_words(family, tmp_path):
    rng = random.Random(1)
    alphabets = [string.ascii_lowercase, "a", "the", " ", " \n", "中文字符😀", "0123456789", "\u0301\u0323"]
    texts = ["".join(rng.choices(alphabet, k=40_000)) for alphabet in alphabets]
    checks.assert_same_as_library(checks.save(FAMILIES[family](), tmp_path), texts)


@pytest.mark.parametrize("check", checks.CHARACTER_CHECKS)
def test_characters_where_a_class_changes(check, tmp_path):
    """long/test_tokenizer_unicode.py goes through all of them."""
    table = (ROOT / "src/text/tokenizer/unicode_classes.inc").read_text()
    starts = [int(run, 16) >> 8 for run in re.findall(r"0x(\w+),", table)]
    checks.assert_same_on_characters(
        tmp_path, check, sorted({*range(0x250), *starts, *(s - 1 for s in starts[1:])})
    )
