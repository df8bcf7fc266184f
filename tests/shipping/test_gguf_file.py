"""What a GGUF file stores, beside the gguf package, and what the command refuses."""

import json
import os

import gguf
import numpy as np
import pytest
from jinja2 import Template
from safetensors.numpy import load_file, save_file
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from support import tokenizer_checks as checks
from support.data_rules import Model, documents, write_corpus
from support.dialogues import CHATML, MARKERS, give_template, made_up
from support.llama_cpp import Loaded, add_weights, export
from support.programs import keel, keel_json, refusal
from support.runs import edit_json
from support.tokenizer_checks import O200K, TEKKEN

Type = gguf.GGMLQuantizationType
EMBEDDING = "model.embed_tokens.weight"


@pytest.fixture
def source(tmp_path):
    return add_weights(Model(tmp_path / "model").folder, width=64)


def change_embedding(folder, change):
    tensors = load_file(folder / "model.safetensors")
    change(tensors[EMBEDDING])
    save_file(tensors, folder / "model.safetensors")
    return tensors


def stored_tensors(file):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}


@pytest.mark.parametrize("dtype", ["Q8_0", "F16", "BF16", "F32"])
def test_numbers_are_stored_as_the_gguf_package_stores_them(tmp_path, source, dtype):
    def make_awkward(rows):
        rows[0] = 0
        rows[1] = [127, *np.arange(-31, 0) + 0.5, -127, *np.arange(31) + 0.5]
        rows[2] = [127, 0.49999997] * 32
        rows[3:43] *= 2.0 ** np.arange(-26, 14)[:, None]

    tensors = change_embedding(source, make_awkward)
    if dtype in ("F16", "BF16"):
        # These are rounded as a folder's are, and the package's rounding then changes nothing.
        keel("export", source, "--out", tmp_path / "16", "--dtype", dtype)
        keel("export", tmp_path / "16", "--out", tmp_path / "32", "--dtype", "f32")
        tensors = load_file(tmp_path / "32" / "model.safetensors")
    file = export(source, tmp_path / "new" / "model.gguf", "--dtype", dtype)
    stored = stored_tensors(file)
    for name, theirs in {
        "token_embd": EMBEDDING,
        "blk.0.ffn_up": "model.layers.0.mlp.up_proj.weight",
    }.items():
        assert stored[f"{name}.weight"].tensor_type == Type[dtype]
        assert (
            stored[f"{name}.weight"].data.tobytes() == gguf.quantize(tensors[theirs], Type[dtype]).tobytes()
        )
    assert stored["output_norm.weight"].tensor_type == Type.F32
    file_type = gguf.LlamaFileType(gguf.GGUFReader(file).fields["general.file_type"].contents())
    assert file_type.name.endswith(f"_{dtype}")
    assert np.isfinite(Loaded(file).logits([100, 101])).all()


def test_a_matrix_that_is_written_in_pieces_keeps_its_order(tmp_path, source):
    add_weights(source, width=1080, num_attention_heads=9)
    query = load_file(source / "model.safetensors")["model.layers.0.self_attn.q_proj.weight"]
    stored = stored_tensors(export(source, tmp_path / "model.gguf", "--dtype", "f32"))["blk.0.attn_q.weight"]
    np.testing.assert_array_equal(
        stored.data.reshape(9, 60, 2, -1).swapaxes(1, 2).reshape(query.shape), query
    )


@pytest.mark.parametrize(
    ("dtype", "number", "cure"), [("f16", 7e4, "bf16"), ("q8_0", 1e7, "bf16"), ("q8_0", np.nan, "NaN")]
)
def test_numbers_that_do_not_fit_leave_no_file(tmp_path, source, dtype, number, cure):
    change_embedding(source, lambda rows: rows.put(777, number))
    message = refusal("export", source, "--out", tmp_path / "model.gguf", "--dtype", dtype)
    assert EMBEDDING in message and cure in message
    assert os.listdir(tmp_path) == ["model"]


def test_eval_scores_the_weights_that_the_file_holds(tmp_path, source):
    corpus = write_corpus(tmp_path / "held-out.jsonl", documents(10))
    file = tmp_path / "model.gguf"
    [result] = keel_json(
        "export", source, "--out", file, "--dtype", "q8_0", "--eval", corpus, "--seq-len", 32
    )
    assert result["bytes"] == file.stat().st_size
    assert sorted(os.listdir(tmp_path)) == ["held-out.jsonl", "model", "model.gguf"]
    [before] = keel_json("eval", source, corpus, "--seq-len", 32)
    tensors = load_file(source / "model.safetensors")
    for name, tensor in tensors.items():
        if tensor.ndim == 2:
            tensors[name] = gguf.dequantize(gguf.quantize(tensor, Type.Q8_0), Type.Q8_0)
    save_file(tensors, source / "model.safetensors")
    [after] = keel_json("eval", source, corpus, "--seq-len", 32)

    [line] = result["eval"]
    assert before["perplexity"] != pytest.approx(after["perplexity"], rel=1e-5)
    assert line["perplexity_before"] == pytest.approx(before["perplexity"], rel=1e-6)
    assert line["perplexity_after"] == pytest.approx(after["perplexity"], rel=1e-6)
    card = gguf.GGUFReader(file).fields["general.description"].contents()
    assert f"{line['perplexity_after']:.3f}" in card and str(tmp_path) not in card


def test_eval_takes_text_and_dialogues_as_a_runs_validation_folder_has_them(tmp_path, model):
    give_template(model, CHATML, MARKERS)
    chat = write_corpus(tmp_path / "held" / "chat.jsonl", made_up(5))
    text = write_corpus(tmp_path / "held" / "text.jsonl", ["### Human: a### Assistant: b", *documents(5)])
    [result] = keel_json("export", model, "--out", tmp_path / "MODEL.GGUF", "--eval", tmp_path / "held")
    expected = keel_json("eval", model, chat, "--format", "chat") + keel_json("eval", model, text)
    assert keel_json("eval", model, tmp_path / "held") == expected
    for found, line in zip(result["eval"], expected, strict=True):
        assert (found["name"], found["tokens"]) == (line["name"], line["tokens"])
        assert found["perplexity_before"] == pytest.approx(line["perplexity"], rel=1e-6)
    write_corpus(text, [{"body": "a"}])
    said = refusal("export", model, "--out", tmp_path / "b.gguf", "--eval", text)
    assert "--eval takes no flag for reading but --special-tokens" in said


def test_eval_reads_a_special_tokens_string_as_it_is_told(tmp_path, model):
    give_template(model, CHATML, MARKERS)
    text = write_corpus(tmp_path / "text.jsonl", ["a <|im_end|> b"])
    assert "--special-tokens" in refusal("export", model, "--out", tmp_path / "a.gguf", "--eval", text)
    counts = []
    for value in ("tokens", "text"):
        flag = ["--special-tokens", value]
        [result] = keel_json("export", model, "--out", tmp_path / f"{value}.gguf", "--eval", text, *flag)
        counts.append(result["eval"][0]["tokens"])
        assert counts[-1] == keel_json("eval", model, text, *flag)[0]["tokens"]
    assert counts[0] < counts[1]


def with_tokenizer(folder, tokenizer):
    folder.mkdir(exist_ok=True)
    return add_weights(checks.save(tokenizer, folder))


# Each built-in pipeline cuts some of these in a way of its own.
TEXTS = ["a11111 !a'Ll 1a", "aB aaB!/\n!\n\n a", " 1 1  a1!a\r\n", "a'll a'S!!\n/a", "aaa", "a\t!a 111!"]


@pytest.mark.parametrize(
    ("name", "steps", "ignore_merges"),
    [
        ("gpt-2", checks.byte_level(use_regex=True), False),
        ("smollm", checks.byte_level(pre_tokenizers.Digits(True), use_regex=True), False),
        ("qwen2", checks.byte_level(checks.isolate(checks.QWEN)), False),
        ("qwen35", checks.byte_level(checks.isolate(checks.QWEN35)), False),
        ("gpt-4o", checks.byte_level(pre_tokenizers.Split(Regex(O200K), "removed", invert=True)), False),
        ("llama-bpe", checks.byte_level(checks.isolate(checks.LLAMA3)), True),
        ("dbrx", checks.byte_level(checks.isolate(checks.LLAMA3)), False),
        ("tekken", checks.byte_level(checks.isolate(TEKKEN)), True),
    ],
)
def test_each_pipeline_is_recognised(tmp_path, name, steps, ignore_merges):
    description = json.loads(checks.cut_revealing(steps).to_str())
    description["model"]["vocab"]["aaa"] = len(description["model"]["vocab"])
    description["model"]["ignore_merges"] = ignore_merges
    tokenizer = Tokenizer.from_str(json.dumps(description))
    file = tmp_path / "model.gguf"
    said = keel("export", with_tokenizer(tmp_path / "model", tokenizer), "--out", file).stderr
    encode = Loaded(file).encode
    assert list(map(encode, TEXTS)) == [one.ids for one in tokenizer.encode_batch(TEXTS)]
    for text in ["a\u0331a !\u0331", "aÜa"]:
        assert (encode(text) != tokenizer.encode(text).ids) == ("cuts some words differently" in said)
    assert gguf.GGUFReader(file).fields["tokenizer.ggml.pre"].contents() == name


def byte_fallback(bytes_with_tokens=256):
    # The ids are not in the order of the merges.
    tokens = ["<unk>", "</s>", *(f"<0x{i:02X}>" for i in range(bytes_with_tokens)), *"▁abc", "ab", "▁a", "bc"]
    merges = [("b", "c"), ("▁", "a"), ("a", "b")]
    model = models.BPE({t: i for i, t in enumerate(tokens)}, merges, unk_token="<unk>", byte_fallback=True)
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    return tokenizer


@pytest.mark.parametrize("scheme", ["always", "never"])
def test_scores_follow_the_merges(tmp_path, scheme):
    tokenizer = byte_fallback()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    loaded = Loaded(export(with_tokenizer(tmp_path / "model", tokenizer), tmp_path / "model.gguf"))
    for text in ["abc cabc ab cab", "ü\n a"]:
        assert loaded.encode(text) == tokenizer.encode(text).ids


def gemma(*more_merges):
    """No scores could stand for these merges, since "ab" and "c" spell a token but never join."""
    merges = [("▁▁", "▁"), ("▁", "▁"), ("a", "b"), ("b", "c"), ("a", "bc"), ("▁", "a"), *more_merges]
    tokens = ["<unk>", "<eos>", "<bos>", *(f"<0x{i:02X}>" for i in range(256)), *"▁abc\n", "\n\n"]
    tokens += map("".join, merges)
    model = models.BPE({t: i for i, t in enumerate(tokens)}, merges, unk_token="<unk>", byte_fallback=True)
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.add_special_tokens(tokens[:3])
    tokenizer.add_tokens([AddedToken(run, normalized=False) for run in ["\n", "\n\n", "▁▁", "▁▁▁"]])
    tokenizer.post_processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[("<bos>", 2)])
    return tokenizer


def test_gemmas_pipeline_follows_the_merges(tmp_path):
    tokenizer = gemma()
    loaded = Loaded(export(with_tokenizer(tmp_path / "model", tokenizer), tmp_path / "model.gguf"))
    for text in ["abc bc a", " a\n\n\n      ü\tb  \n a   a"]:
        ids = tokenizer.encode(text).ids
        assert loaded.encode(text) == ids
        assert loaded.pieces(ids).decode() == text

    tokenizer.post_processor = None
    source = with_tokenizer(tmp_path / "bare", tokenizer)
    assert "with BOS" in keel("export", source, "--out", tmp_path / "bare.gguf").stderr


def test_gemmas_pipeline_with_a_token_across_lines_takes_scores(tmp_path):
    description = json.loads(gemma(("c", "\n")).to_str())
    description["added_tokens"] = description["added_tokens"][:3]
    tokenizer = Tokenizer.from_str(json.dumps(description))
    loaded = Loaded(export(with_tokenizer(tmp_path / "model", tokenizer), tmp_path / "model.gguf"))
    assert loaded.encode("c\n a") == tokenizer.encode("c\n a").ids


def two_tokens_first():
    tokenizer = checks.cut_revealing(checks.byte_level(use_regex=True))
    tokenizer.post_processor = processors.TemplateProcessing(single="x x $A", special_tokens=[("x", 5)])
    return tokenizer


@pytest.mark.parametrize(
    ("tokenizer", "named"),
    [
        (checks.cut_revealing(checks.byte_level(checks.isolate(r"\d\d"))), "pre_tokenizer"),
        (checks.cut_revealing(), "pre_tokenizer"),
        (checks.cut_revealing(pre_tokenizers.ByteLevel(add_prefix_space=True)), "add_prefix_space"),
        (checks.cut_revealing(checks.byte_level(checks.isolate(TEKKEN))), "ignore_merges"),
        (checks.cut_revealing(checks.byte_level(use_regex=True), normalizers.Lowercase()), "Lowercase"),
        (checks.cut_revealing(pre_tokenizers.Whitespace()), "byte_fallback"),
        (byte_fallback(255), "<0xFF>"),
        (two_tokens_first(), "post_processor"),
    ],
)
def test_an_unknown_pipeline_is_refused(tmp_path, tokenizer, named):
    source = with_tokenizer(tmp_path / "model", tokenizer)
    assert named in refusal("export", source, "--out", tmp_path / "model.gguf")


def test_markers_and_templates(tmp_path):
    tokenizer = Model(tmp_path / "model", bos=True).tokenizer
    tokenizer.add_special_tokens(["<pad>", "<done>", "<over>", "<enough>"])
    tokenizer.add_tokens([AddedToken("<so ü>", normalized=False)])
    pad, done, over, enough, visible = range(320, 325)
    source = add_weights(checks.save(tokenizer, tmp_path / "model"), spare_rows=9)
    (source / "generation_config.json").write_text(json.dumps({"eos_token_id": [1, over]}))
    template = "{% for m in messages %}{{ m.content }}<done>\n{% endfor %}"
    listed = [{"name": "default", "template": template}, {"name": "tool use", "template": "{{ tools }}"}]
    settings = {"pad_token": {"content": "<pad>"}, "eos_token": "</s>", "chat_template": listed}
    (source / "tokenizer_config.json").write_text(json.dumps(settings))

    loaded = Loaded(export(source, tmp_path / "listed.gguf"))
    assert loaded.size == 325
    assert [loaded.marker(name) for name in ("bos", "eos", "eot", "pad")] == [0, 1, done, pad]
    assert loaded.stops() == {1, done, over}
    text = "berna<done> na<so ü>gri</s>"
    assert loaded.encode(text) == tokenizer.encode(text).ids
    assert loaded.pieces([enough, visible]).decode() == "<so ü>"
    assert (loaded.template(), loaded.template("tool_use")) == (template, "{{ tools }}")

    (source / "chat_template.jinja").write_text("ü\r\n" + template, newline="")
    edit_json(source / "generation_config.json", eos_token_id=[1, over, done, enough])
    assert 'not stop at "<enough>"' in keel("export", source, "--out", tmp_path / "file.gguf").stderr
    assert Loaded(tmp_path / "file.gguf").template() == "ü\n" + template


def test_tokens_that_only_the_config_names_and_a_template_with_no_bos(tmp_path, source):
    size = checks.load(source).get_vocab_size()
    add_weights(source, spare_rows=2)
    template = "{{ bos_token }}{% for m in messages %}{{ m.content }}<turn>{% endfor %}"
    settings = {"additional_special_tokens": ["<turn>"], "eos_token": "</s>", "chat_template": template}
    (source / "tokenizer_config.json").write_text(json.dumps(settings))
    loaded = Loaded(export(source, tmp_path / "model.gguf"))
    assert loaded.encode("berna<turn>") == [*loaded.encode("berna"), size]
    assert Template(loaded.template()).render(bos_token="<s>", messages=[{"content": "a"}]) == "a<turn>"


def test_white_space_after_tokens_is_dropped_as_phi3_drops_it(tmp_path):
    tokenizer = byte_fallback()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    tokenizer.add_special_tokens(["<unk>", "<s>", "<|endoftext|>"])
    tokenizer.add_special_tokens([AddedToken(token, rstrip=True) for token in ("</s>", "<|user|>")])
    loaded = Loaded(export(with_tokenizer(tmp_path / "model", tokenizer), tmp_path / "model.gguf"))
    text = "<s> a<|user|>\n ab</s> c<|endoftext|> a"
    assert loaded.encode(text) == tokenizer.encode(text).ids


def test_the_models_name_does_not_change_its_tokenizer(tmp_path, source):
    renamed = source.rename(tmp_path / "Delphi3")
    text = "berna</s> gri"
    assert (
        Loaded(export(renamed, tmp_path / "model.gguf")).encode(text) == checks.load(renamed).encode(text).ids
    )


def test_bad_usage(tmp_path, source):
    file = tmp_path / "model.gguf"
    assert "llama-quantize" in refusal("export", source, "--out", file, "--dtype", "q4_k_m")
    assert "--format gguf" in refusal("export", source, "--out", tmp_path / "folder", "--dtype", "q8_0")
    assert "--format gguf" in refusal("export", source, "--out", tmp_path / "folder", "--eval", "x.jsonl")
    assert "absent.jsonl" in refusal("export", source, "--out", file, "--eval", tmp_path / "absent.jsonl")
    assert "not a new file" in refusal("export", source, "--format", "gguf", "--out", source / "config.json")
    edit_json(source / "config.json", eos_token_id=None)
    assert "eos_token_id" in refusal("export", source, "--out", file)
    assert os.listdir(tmp_path) == ["model"]
