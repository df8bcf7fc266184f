"""AutoTokenizer gives an export the ids that Keel gives its source, whatever class the source names."""

import json

from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import GenerationConfig

from support import tokenizer_checks as checks
from support.auto_tokenizer import in_both_versions
from support.data_rules import write_corpus
from support.dialogues import chat_recipe, fed, made_up
from support.programs import json_lines, keel
from support.runs import Run, edit_json
from support.small_models import make_model

TEXTS = ["a11111 !a'Ll 1a", " ab  c\n", "é abc</s> a<s>a <turn> b<pad>", "a<|endoftext|>"]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }} 11: {{ m.content }} {{ eos_token }}{% endfor %}"
)
NAMED = {"bos_token": "<s>", "eos_token": "</s>"}


def digits():
    return checks.cut_revealing(checks.byte_level(pre_tokenizers.Digits(True), use_regex=True))


def llama2():
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{i:02X}>" for i in range(256)), *"▁abc", "ab", "▁a"]
    vocabulary = {token: i for i, token in enumerate(tokens)}
    model = models.BPE(vocabulary, [("▁", "a"), ("a", "b")], unk_token="<unk>", byte_fallback=True)
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.add_special_tokens(["<unk>"])
    return tokenizer


# The family, the tokenizer, whether its post-processor adds BOS, and tokenizer_config.json.
CASES = {
    "smollm": ("llama", digits(), False, NAMED | {"tokenizer_class": "GPT2Tokenizer"}),
    "llama2": (
        "llama",
        llama2(),
        True,
        NAMED | {"tokenizer_class": "LlamaTokenizer", "add_bos_token": False},
    ),
    "no-bos": (
        "llama",
        llama2(),
        False,
        NAMED | {"tokenizer_class": "LlamaTokenizer", "add_eos_token": True},
    ),
    "no-config": ("llama", digits(), False, None),
    "bare-gpt2": ("gpt2", digits(), True, {"model_max_length": 1024}),
    "mistral": ("mistral", llama2(), True, {"legacy": False, "from_slow": True, "add_prefix_space": True}),
    "prefix": ("llama", checks.cut_revealing(pre_tokenizers.ByteLevel(add_prefix_space=True)), False, NAMED),
    "qwen": (
        "qwen2",
        checks.cut_revealing(checks.byte_level(checks.isolate(checks.QWEN)), normalizers.NFC()),
        False,
        NAMED,
    ),
    "odd-qwen": ("qwen2", digits(), True, NAMED | {"tokenizer_class": "GPT2Tokenizer"}),
    "odd-qwen3": ("qwen3", digits(), False, NAMED),
    "saved-by-5": (
        "llama",
        digits(),
        False,
        NAMED
        | {
            "tokenizer_class": "TokenizersBackend",
            "extra_special_tokens": ["<turn>"],
            "split_special_tokens": True,
        },
    ),
}


def make_source(folder, family, tokenizer, adds_bos, settings):
    make_model(folder, "llama2" if family == "llama" else family, vocab_size=tokenizer.get_vocab_size() + 8)
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in ("<s>", "</s>")])
    bos, eos = map(tokenizer.token_to_id, ("<s>", "</s>"))
    if adds_bos:
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", bos)])
    checks.save(tokenizer, folder)
    for name in ("config.json", "generation_config.json"):
        edit_json(folder / name, bos_token_id=bos, eos_token_id=eos)
    if settings is not None:
        text = json.dumps(settings | {"chat_template": TEMPLATE})
        (folder / "tokenizer_config.json").write_text(text)
    return folder


def keels_ids(source):
    corpus = write_corpus(source.parent / "texts.jsonl", TEXTS)
    return json_lines(keel("tokenize", source, corpus).stdout)


def test_every_class_and_pipeline(tmp_path):
    records = made_up(3)
    jobs, expected = [], []
    for name, case in CASES.items():
        source = make_source(tmp_path / name / "source", *case)
        out = tmp_path / name / "out"
        keel("export", source, "--out", out)
        assert (out / "tokenizer.json").read_bytes() == (source / "tokenizer.json").read_bytes()
        assert bool(list(out.glob("*.py"))) == (name == "odd-qwen")
        dialogues = [] if case[3] is None else [record["messages"] for record in records]
        chats = (
            [ids for ids, _ in fed(chat_recipe(source.parent, source, records, seq_len=2048))]
            if dialogues
            else []
        )
        assert keels_ids(out) == keels_ids(source)
        for options in [{}, {"trust_remote_code": True}][: 1 + (name == "odd-qwen")]:
            jobs.append({"folder": out, "texts": TEXTS, "dialogues": dialogues, "options": options})
            expected.append((name, keels_ids(source), chats))

    for version, results in in_both_versions(jobs):
        for found, (name, texts, chats) in zip(results, expected, strict=True):
            assert (found["texts"], sorted(found["dialogues"])) == (texts, chats), (name, version)
            assert found["names"]["eos_token"] == "</s>"


def test_a_run_with_stale_ids_and_files_that_python_cannot_read(tmp_path):
    source = make_source(tmp_path / "source", "qwen2", digits(), False, NAMED)
    for name in ("config.json", "generation_config.json"):
        edit_json(source / name, eos_token_id=2)
    eos = checks.load(source).token_to_id("</s>")
    for name, encoding in [("tokenizer.json", "utf-8-sig"), ("generation_config.json", "utf-16")]:
        (source / name).write_text((source / name).read_text(), encoding)
    run = Run(tmp_path, source, {"lora.rank": 2, "train.steps": 1})
    run.train()
    assert GenerationConfig.from_pretrained(run.out / "final").eos_token_id == eos
    assert json.loads((run.out / "final" / "config.json").read_text())["eos_token_id"] == eos
    jobs = [{"folder": run.out / name, "texts": TEXTS} for name in ("final", "adapter")]
    for version, results in in_both_versions(jobs):
        assert [found["texts"] for found in results] == [keels_ids(source)] * 2, version
