"""The real chat templates against transformers, on model-written conversations."""

import itertools
import json

import pytest

from support.programs import SHARED
from support.template_cases import SCHEMA
from support.templates import assert_same


def real_templates():
    found = {file.stem: file.read_text("utf-8") for file in SHARED.glob("chat-templates/*.jinja")}
    found |= {
        file.parent.name: file.read_text("utf-8") for file in SHARED.glob("models/*/chat_template.jinja")
    }
    for file in SHARED.glob("models/*/tokenizer_config.json"):
        if template := json.loads(file.read_text("utf-8")).get("chat_template"):
            found[file.parent.name] = template
    return found


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def call(arguments, name="a1b2c3d4e"):
    return {"id": name, "type": "function", "function": {"name": "weather", "arguments": arguments}}


TEMPLATES = real_templates()
QUESTION = turn("user", "  Wie wird's in Zürich? 😀\r\n{{ x }}\u00a0")
ANSWER = turn("assistant", '\nSonnig, "25 °C".\n')
RESULT = turn("tool", '{"sky": "klar"}', tool_call_id="a1b2c3d4e", name="weather")
CALLS = [call({"city": "Zürich", "days": [1, 2.0, None], "deep": {"on": True}}), call('{"city": "Chur"}')]
CONVERSATIONS = [
    [],
    [QUESTION],
    [QUESTION, ANSWER],
    [QUESTION, ANSWER, turn("user", ""), turn("assistant", "")],
    [QUESTION, QUESTION, ANSWER],
    [ANSWER, QUESTION],
    [QUESTION, turn("narrator", "Later.")],
    [QUESTION, turn("assistant", "<think>\nHm.\n</think>\n\nJa.")] * 2,
    [QUESTION, turn("assistant", "Ja.", reasoning_content="\nHm.\n", thinking="\nHm.\n")],
    [QUESTION, turn("assistant", "", tool_calls=CALLS), RESULT, RESULT, ANSWER, QUESTION],
    [QUESTION, {"role": "assistant", "tool_calls": CALLS[:1]}, RESULT],
    [QUESTION, turn("assistant", None, tool_calls=[call({}, "short")])],
    [QUESTION, ANSWER, turn("user", "<tool_response>\n1\n</tool_response>"), ANSWER],
    [turn("user", [{"type": "image"}, {"type": "text", "text": "Was ist das?"}]), ANSWER],
]
SYSTEMS = [[], [turn("system", " Antworte knapp. /no_think\n")]]
TOOL = {"type": "function", "function": {"name": "weather", "description": "<Wetter>", "parameters": SCHEMA}}
OPTIONS = [
    {},
    {"tools": [TOOL, TOOL]},
    {"enable_thinking": False},
    {"enable_thinking": True, "thinking": True},
    {"documents": [{"doc_id": 1, "title": "Föhn", "text": "Warm."}], "controls": {"citations": True}},
]


def test_the_templates_are_found():
    assert {"Qwen-Qwen3-0.6B", "granite3", "apertus-70b"} <= set(TEMPLATES)


@pytest.mark.parametrize("name", sorted(TEMPLATES))
def test_conversations_render_as_in_transformers(name):
    always = {"bos_token": "<s>", "eos_token": "</s>", "tools": None, "documents": None}
    answers = assert_same(
        [
            (TEMPLATES[name], {**always, **options, "messages": system + turns, "add_generation_prompt": ask})
            for system, turns, options, ask in itertools.product(
                SYSTEMS, CONVERSATIONS, OPTIONS, [False, True]
            )
        ]
    )
    assert sum("Sonnig" in answer.get("text", "") for answer in answers) >= 40
