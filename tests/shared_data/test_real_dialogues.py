"""Real dialogues through real chat templates and tokenizers, against transformers."""

import copy
import json
import re
import shutil
from types import SimpleNamespace

import pytest

from support.data_rules import batches, write_recipe
from support.dialogues import (
    answers,
    chat_recipe,
    dialogue,
    fed,
    give_template,
    reference_ids,
    reference_tokenizer,
    trained_texts,
    unpack,
)
from support.programs import SHARED, json_lines, keel_json, refusal

CHAT = SHARED / "chat"
CHATML = ["<|im_start|>", "<|im_end|>"]
# A template, or the model that has it; the tokenizer; the end of a turn; the tokens that the tokenizer lacks.
CASES = [
    ("HuggingFaceTB-SmolLM3-3B", "smollm2", "<|im_end|>", []),
    ("Qwen-Qwen2.5-7B-Instruct", "smollm2", "<|im_end|>", []),
    ("Qwen-Qwen3-0.6B", "smollm2", "<|im_end|>", []),
    ("community-chatml", "gpt2", "<|im_end|>", CHATML),
    ("community-llama-2-chat", "mistral-v0.1", "</s>", []),
    ("ibm-granite-granite-3.3-2B-Instruct", "granite3", "<|end_of_text|>", []),
    ("microsoft-Phi-3.5-mini-instruct", "phi3-mini", "<|end|>", []),
    ("mistralai-Mistral-Nemo-Instruct-2407", "mistral-v0.1", "</s>", ["[INST]", "[/INST]"]),
    ("trl-llama3", "gpt2", "<|eot_id|>", ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]),
    ("granite3", "granite3", "<|end_of_text|>", []),
    ("phi3-mini", "phi3-mini", "<|end|>", []),
    ("qwen2.5", "smollm2", "<|im_end|>", []),
    ("qwen3", "qwen3", "<|im_end|>", []),
]
NEMO = "mistralai-Mistral-Nemo-Instruct-2407"
ENDLESS = "mistral-nemo"  # this copy has a template that writes nothing after the last answer
APERTUS = "apertus-70b"  # nor does this one, but it ends the earlier answers with a token
APERTUS_END = "<|assistant_end|>"
EOS = {"granite3": "<|end_of_text|>", "mistral-v0.1": "</s>"}
# Model-written.
CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "weather", "arguments": {"in": "Cuira"}}}
WITH_TOOLS = {
    "tools": [{"type": "function", "function": {"name": "weather", "description": "Today's"}}],
    "messages": [
        {"role": "user", "content": "Rain?"},
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "content": "dry", "tool_call_id": "abcdefghi"},
        *dialogue("", "No.", "Sure?", "Yes.")["messages"][1:],
    ],
}


def real_dialogues():
    return json_lines((CHAT / "oasst.messages.jsonl").read_text())


def model_with(folder, name, tokenizer, markers=()):
    file = SHARED / "chat-templates" / f"{name}.jinja"
    file = file if file.exists() else SHARED / "models" / name / "chat_template.jinja"
    config = SHARED / "models" / name / "tokenizer_config.json"
    template = file.read_text() if file.exists() else json.loads(config.read_text())["chat_template"]
    folder.mkdir()
    shutil.copyfile(SHARED / "models" / tokenizer / "tokenizer.json", folder / "tokenizer.json")
    eos = EOS.get(tokenizer, "<|endoftext|>")
    bos = "<s>" if tokenizer in ("mistral-v0.1", "phi3-mini") else eos
    return give_template(folder, template, markers, bos_token=bos, eos_token=eos)


def test_the_cases_leave_no_template_out():
    configs = SHARED.glob("models/*/tokenizer_config.json")
    names = {file.parent.name for file in configs if "chat_template" in json.loads(file.read_text())}
    names |= {file.parent.name for file in SHARED.glob("models/*/chat_template.jinja")}
    assert {case[0] for case in CASES} | {ENDLESS, APERTUS} == names | {
        file.stem for file in SHARED.glob("chat-templates/*")
    }


@pytest.mark.parametrize(("name", "vocabulary", "end", "markers"), CASES, ids=[case[0] for case in CASES])
def test_the_ids_are_transformers_and_only_the_answers_are_trained(tmp_path, name, vocabulary, end, markers):
    model = model_with(tmp_path / "model", name, vocabulary, markers)
    records = real_dialogues()[::24]
    for record in records[::3] if name != NEMO else []:
        record["messages"].insert(0, {"role": "system", "content": "Rispunda curt."})
    tokenizer = reference_tokenizer(model)
    texts = trained_texts(tokenizer, fed(chat_recipe(tmp_path, model, records, seq_len=8192)), records)
    for trained, record in zip(texts, records, strict=True):
        # What the tokenizer keeps of each answer. Qwen 3 is asked to write an empty thought before its last.
        expected = [tokenizer.decode(tokenizer.encode(a, add_special_tokens=False)) for a in answers(record)]
        if "qwen3" in name.lower():
            expected[-1] = "<think>\n\n</think>\n\n" + expected[-1]
        assert all(text.endswith(end) for text in trained)
        assert [text.removesuffix(end).strip() for text in trained] == [text.strip() for text in expected]


@pytest.mark.parametrize("name", ["Qwen-Qwen2.5-7B-Instruct", "Qwen-Qwen3-0.6B", NEMO])
def test_calls_are_trained_and_what_tools_answer_is_not(tmp_path, name):
    model = model_with(tmp_path / "model", name, "mistral-v0.1", [*CHATML, "[INST]", "[/INST]"])
    found = fed(chat_recipe(tmp_path, model, [WITH_TOOLS]))
    [[call, first, last]] = trained_texts(reference_tokenizer(model), found, [WITH_TOOLS])
    call_text = r'\{"name": "weather", "arguments": \{"in": "Cuira"\}'
    qwen = rf"<tool_call>\n{call_text}\}}\n</tool_call><\|im_end\|>"
    assert re.fullmatch(
        qwen if "Qwen" in name else rf'\[TOOL_CALLS\]\[{call_text}, "id": "\w+"\}}\]</s>', call
    )
    assert re.fullmatch(r"No\.(<\|im_end\|>|</s>)", first)
    assert re.fullmatch(r"(<think>\s*</think>\s*)?Yes\.(<\|im_end\|>|</s>)", last)


def test_a_template_that_never_ends_a_turn_is_rendered_but_not_trained_with(tmp_path):
    model = model_with(tmp_path / "model", ENDLESS, "mistral-v0.1")
    records = real_dialogues()[::100]
    assert "no token that could stop the model" in refusal("batches", chat_recipe(tmp_path, model, records))
    tokenizer = reference_tokenizer(model)
    lines = keel_json("tokenize", model, tmp_path / "chat.jsonl", "--format", "chat")
    assert lines == [reference_ids(tokenizer, record) for record in records]


def test_that_template_is_trained_with_once_its_marker_is_a_token(tmp_path):
    model = model_with(tmp_path / "model", ENDLESS, "smollm2", ["<extra_id_1>"])
    records, end = [dialogue("a", "b", "c", "d")], "\n<extra_id_1>"
    found = fed(chat_recipe(tmp_path, model, records))
    assert trained_texts(reference_tokenizer(model), found, records, end) == [["b" + end, "d" + end]]


@pytest.fixture
def apertus(tmp_path):
    source = (SHARED / "models" / APERTUS / "chat_template.jinja").read_text()
    return model_with(tmp_path / "model", APERTUS, "smollm2", sorted(set(re.findall(r"<\|\w+\|>", source))))


def test_apertus_learns_to_stop_after_every_answer_and_call(tmp_path, apertus):
    records = [WITH_TOOLS, *real_dialogues()[::24]]
    tokenizer = reference_tokenizer(apertus)
    found = fed(chat_recipe(tmp_path, apertus, records, seq_len=8192))
    with_tools, *texts = trained_texts(tokenizer, found, records, APERTUS_END)
    call = '<|tools_prefix|>[{"weather": {"in": "Cuira"}}]<|tools_suffix|>'
    assert with_tools == [call, "No." + APERTUS_END, "Yes." + APERTUS_END]
    for trained, record in zip(texts, records[1:], strict=True):
        assert trained == [tokenizer.decode(tokenizer.encode(a + APERTUS_END)) for a in answers(record)]

    unanswered = [WITH_TOOLS | {"messages": WITH_TOOLS["messages"][:turns]} for turns in (2, 3)]
    assert (
        trained_texts(tokenizer, fed(chat_recipe(tmp_path, apertus, unanswered)), unanswered) == [[call]] * 2
    )


def test_apertus_gets_reasoning_as_blocks(tmp_path, apertus):
    given, native = copy.deepcopy(WITH_TOOLS), copy.deepcopy(WITH_TOOLS)
    given["messages"][1]["reasoning_content"] = "Ask."
    given["messages"][3]["reasoning_content"] = "So."
    blocks = {1: {"thoughts": "Ask."}, 3: {"thoughts": "So.", "response": "No."}, 5: {"response": "Yes."}}
    for turn, texts in blocks.items():
        native["messages"][turn]["content"] = {"blocks": [{"type": k, "text": v} for k, v in texts.items()]}
    found = fed(chat_recipe(tmp_path, apertus, [given]))
    assert trained_texts(reference_tokenizer(apertus), found, [native], APERTUS_END) == [
        [
            '<|inner_prefix|>Ask.<|tools_prefix|>[{"weather": {"in": "Cuira"}}]<|tools_suffix|>',
            "So.<|inner_suffix|>No." + APERTUS_END,
            "Yes." + APERTUS_END,
        ]
    ]


def test_thoughts_are_trained_where_the_template_keeps_them(tmp_path):
    model = model_with(tmp_path / "model", "Qwen-Qwen3-0.6B", "smollm2")
    records = [
        dialogue("a", "<think>\nhm\n</think>\n\n<table>", "b", "<think>\nso\n</think>\n\nc"),
        dialogue("d", "<table>", "e", "f") | {"chat_template_kwargs": {"enable_thinking": False}},
    ]
    assert "leaves out the reasoning of turn 2" in refusal("batches", chat_recipe(tmp_path, model, records))
    records[0]["messages"][1]["weight"] = 0
    assert trained_texts(reference_tokenizer(model), fed(chat_recipe(tmp_path, model, records)), records) == [
        ["<think>\nso\n</think>\n\nc<|im_end|>"],
        ["<table><|im_end|>", "f<|im_end|>"],
    ]


def test_a_system_turn_that_the_template_drops_is_refused(tmp_path):
    model = model_with(tmp_path / "model", NEMO, "mistral-v0.1")
    recipe = chat_recipe(tmp_path, model, [dialogue("a", "b", system="lost"), dialogue("c", "d")])
    assert 'leaves out the text of turn 1, whose role is "system"' in refusal("prepare", recipe)


def test_the_four_layouts_agree_and_pack_tightly(tmp_path):
    model = SimpleNamespace(folder=model_with(tmp_path / "model", "Qwen-Qwen2.5-7B-Instruct", "smollm2"))
    sources = {file.suffixes[0][1:]: {"files": [file], "format": "chat"} for file in CHAT.glob("oasst.*")}
    recipe = write_recipe(tmp_path, model, sources, seq_len=2048)
    rows = batches(recipe)
    found = {name: unpack(row for row in rows if row["source"] == name) for name in sources}
    assert found["messages"] == found["sharegpt"] == found["guanaco"]
    whole = [ids for ids, _ in found["messages"]]
    assert all(any(other[: len(ids)] == ids for other in whole) for ids, _ in found["alpaca"][::10])
    [summary] = keel_json("prepare", recipe)
    assert summary["documents"] + summary["nothing_to_learn"] == 3 * 953 + 517
    lengths = [row["tokens"] for row in rows if row["source"] == "messages"]
    assert sum(lengths) > 0.99 * 2048 * len(lengths)
