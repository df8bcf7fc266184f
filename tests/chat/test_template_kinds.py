"""Model-written templates that leave the last turn open, want parts, or are a processor's."""

import json

import pytest

from support.data_rules import Model, write_corpus
from support.dialogues import (
    CHATML,
    MARKERS,
    answers,
    chat_recipe,
    dialogue,
    fed,
    give_template,
    made_up,
    reference_ids,
    reference_tokenizer,
    trained_texts,
)
from support.programs import keel_json, refusal
from support.runs import Run

END = "<|im_end|>"
CALLS = "{% for c in m.tool_calls %}{{ c.function.name }}({{ c.function.arguments.values() | join }})"
CALLS += "{% endfor %}"
OPEN = CHATML.replace(END, "{% if not loop.last or m.role != 'assistant' %}<|im_end|>{% endif %}")
# The next speaker's token is all that ends a turn.
HEADERS = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}" + CALLS + "{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
# A question closes the answer before it, and results stand within the answer.
INLINE = (
    "{% for m in messages %}{% if m.role == 'user' %}{% if not loop.first %}<|im_end|>{% endif %}"
    "<|user|>{{ m.content }}<|assistant|>{% elif m.role == 'tool' %}={{ m.content }};"
    "{% else %}{{ m.content }}" + CALLS + "{% if m.tool_calls %}<|run|>{% endif %}{% endif %}{% endfor %}"
)
TOKENS = [*MARKERS, "<|user|>", "<|assistant|>", "<|tool|>", "<|run|>"]
CALL = {"type": "function", "function": {"name": "rain", "arguments": {"at": "Chur"}}}
QUESTION, ANSWER = dialogue("Wet?", "No.")["messages"]
CALLING = {"role": "assistant", "content": "", "tool_calls": [CALL]}
RESULT = {"role": "tool", "content": "dry"}


def model_with(folder, template):
    return give_template(Model(folder / "model").folder, template, TOKENS)


def trained(folder, model, records, closing="", **data):
    found = fed(chat_recipe(folder, model, records, **data))
    return trained_texts(reference_tokenizer(model), found, records, closing)


@pytest.mark.parametrize(
    ("template", "end"),
    [(OPEN, END), (INLINE, END), (HEADERS, "<|user|>"), (HEADERS.replace("<|{{", "\n\n<|{{"), "\n<|user|>")],
    ids=["all but the last", "closed by the question", "headers alone", "headers after a line break"],
)
def test_an_open_last_turn_ends_like_the_others(tmp_path, template, end):
    model = model_with(tmp_path, template)
    records = made_up(12)
    expected = [[answer + end for answer in answers(record)] for record in records]
    assert trained(tmp_path, model, records, end) == expected
    lines = keel_json("tokenize", model, tmp_path / "chat.jsonl", "--format", "chat")
    assert lines == [reference_ids(reference_tokenizer(model), record) for record in records]


def test_the_end_takes_the_place_of_a_last_line_break(tmp_path):
    model = model_with(tmp_path, OPEN.replace("{% endif %}\n", "{% endif %}{{ '\\n' }}", 1))
    [(ids, [run])] = fed(chat_recipe(tmp_path, model, [dialogue("a", "b")]))
    assert reference_tokenizer(model).decode(run) == "b" + END
    assert ids[-len(run) :] == run


def test_nothing_is_added_after_a_turn_that_is_not_trained(tmp_path):
    records = [dialogue("a", "b", "c"), dialogue("d", "e", "f", "g")]
    records[1]["messages"][3]["weight"] = 0
    assert trained(tmp_path, model_with(tmp_path, INLINE), records) == [["b" + END], ["e" + END]]


def test_the_added_end_is_a_token_where_the_answers_own_is_text(tmp_path):
    model = model_with(tmp_path, INLINE)
    tokenizer = reference_tokenizer(model)
    [(_, [run])] = fed(chat_recipe(tmp_path, model, [dialogue("a", "b" + END)], special_tokens="text"))
    assert tokenizer.decode(run) == "b" + END + END
    assert run.index(tokenizer.convert_tokens_to_ids(END)) == len(run) - 1


@pytest.mark.parametrize(
    ("template", "stop", "closing", "end"),
    [
        (OPEN.replace("{{ m.content }}", "{{ m.content }}" + CALLS), END, END, END),
        (INLINE, "<|run|>", "", END),
        (HEADERS, "<|tool|>", "<|tool|>", "<|user|>"),
    ],
    ids=["the end of a turn", "its own end", "the tool's header"],
)
def test_a_call_ends_with_the_token_that_awaits_its_result(tmp_path, template, stop, closing, end):
    model = model_with(tmp_path, template)
    call = "rain(Chur)" + stop
    assert trained(tmp_path, model, [{"messages": [QUESTION, CALLING]}], closing) == [[call]]
    whole = {"messages": [QUESTION, CALLING, RESULT, ANSWER]}
    assert trained(tmp_path, model, [whole], end) == [[call, "No." + end]]


def test_an_open_template_whose_end_is_no_token_gets_the_cure(tmp_path):
    model = give_template(Model(tmp_path / "model").folder, INLINE)
    recipe = chat_recipe(tmp_path, model, [dialogue("a", "b")])
    assert 'model.add_tokens = ["<|user|>", "<|assistant|>", "<|im_end|>"]' in refusal("batches", recipe)


def test_a_model_tuned_with_an_open_template_stops(tmp_path, model):
    (tmp_path / "open.jinja").write_text(INLINE)
    settings = {"model.add_tokens": TOKENS, "data.chat_template": "open.jinja", "data.seq_len": 32}
    run = Run(tmp_path, model, settings | {"train.steps": 60, "train.global_batch": 1})
    write_corpus(run.corpus, [dialogue("one?", "ber na")])
    run.recipe.write_text(run.recipe.read_text() + '\nformat = "chat"\n')
    run.train()
    final = run.out / "final"
    stops = json.loads((final / "generation_config.json").read_text())["eos_token_id"]
    assert reference_tokenizer(final).convert_ids_to_tokens(stops) == ["</s>", END, "<|run|>"]
    [said] = keel_json("generate", final, "--chat", "--prompt", "one?", "--temperature", 0)
    assert (said["text"], said["ended_by"]) == ("ber na", "eos")


def test_text_beside_a_call_may_follow_its_result_and_run_into_the_next_turn(tmp_path):
    template = (
        "{% for m in messages %}{% if m.role == 'user' %}<|user|>{{ m.content }}<|assistant|>"
        "{% elif m.tool_calls %}"
        + CALLS
        + "<|run|>{% if loop.nextitem %}{{ loop.nextitem.content }};{% endif %}"
        "{{ m.content }}{% elif m.role == 'assistant' %}{{ m.content }}<|im_end|>{% endif %}{% endfor %}"
    )
    record = {"messages": [QUESTION, CALLING | {"content": "Hm."}, RESULT, ANSWER]}
    assert trained(tmp_path, model_with(tmp_path, template), [record]) == [
        ["rain(Chur)<|run|>", "Hm.No." + END]
    ]


def test_the_role_environment_is_a_tools(tmp_path):
    record = {"messages": [QUESTION, CALLING, RESULT | {"role": "environment"}, ANSWER]}
    model = model_with(tmp_path, CHATML.replace("{{ m.content }}", "{{ m.content }}" + CALLS))
    assert trained(tmp_path, model, [record]) == [["rain(Chur)" + END, "No." + END]]


PARTS = "{% for p in m.content %}{{ p.text }}{% if p.thinking %}({{ p.thinking }}){% endif %}{% endfor %}"


@pytest.mark.parametrize(
    "content",
    [PARTS, "{% if m.content is string %}{{ m.content }}{% else %}" + PARTS + "{% endif %}"],
    ids=["only parts", "parts for reasoning"],
)
def test_a_template_that_wants_parts_gets_them(tmp_path, content):
    model = model_with(tmp_path, CHATML.replace("{{ m.content }}", content))
    plain = dialogue("a", "b", "c", "d")
    plain["messages"][3]["reasoning_content"] = "hm"
    parts = dialogue(*([{"type": "text", "text": text}] for text in "abcd"))
    parts["messages"][3]["content"].insert(0, {"type": "thinking", "thinking": "hm"})
    for record in (plain, parts):
        found = fed(chat_recipe(tmp_path, model, [record]))
        assert trained_texts(reference_tokenizer(model), found, [parts]) == [["b" + END, "(hm)d" + END]]


@pytest.mark.parametrize("printed", ["m.content", "m.content if m.content is string else m.content | tojson"])
def test_reasoning_is_not_put_in_parts_that_would_be_printed(tmp_path, printed):
    model = model_with(tmp_path, CHATML.replace("m.content", printed))
    recipe = chat_recipe(tmp_path, model, [{"messages": [QUESTION, ANSWER | {"reasoning_content": "hm"}]}])
    assert "leaves out the reasoning" in refusal("batches", recipe)


@pytest.mark.parametrize("name", ["chat_template.json", "processor_config.json"])
def test_a_processors_template_serves_if_the_tokenizer_has_none(tmp_path, name):
    model = model_with(tmp_path, CHATML)
    record = dialogue("a", "b")
    command = ("tokenize", model, write_corpus(tmp_path / "a.jsonl", [record]), "--format", "chat")
    tokenizer = reference_tokenizer(model)
    (model / name).write_text(json.dumps({"chat_template": INLINE}))
    assert keel_json(*command) == [reference_ids(tokenizer, record)]
    give_template(model, None)
    tokenizer.chat_template = INLINE
    assert keel_json(*command) == [reference_ids(tokenizer, record)]
