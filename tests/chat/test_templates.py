"""The template engine against Jinja as transformers sets it up, and its own limits and refusals."""

import re
from random import Random

import pytest

from support import template_cases as cases
from support.template_cases import repeated
from support.templates import assert_same, probe

SEED = 1


def with_variables(templates):
    return [(template, cases.VARIABLES) for template in templates]


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_constructs_render_alike():
    answers = assert_same(with_variables(cases.listed("rendered")))
    assert [answer for answer in answers if "error" in answer] == []


def test_mistakes_are_refused_alike():
    for answer in assert_same(with_variables(cases.listed("refused"))):
        assert answer["error"].startswith("template:1: ")


def test_random_expressions():
    random = Random(SEED)
    templates = [f"{{{{ [{cases.random_expression(random, random.randint(1, 3))}] }}}}" for _ in range(1500)]
    answers = assert_same(with_variables(templates), may_refuse=re.compile("not support"))
    assert len(answers) > 1450
    assert sum("text" in answer for answer in answers) > 420


@pytest.mark.parametrize("generate", [cases.random_layout, cases.random_scopes])
def test_random_white_space_and_scopes(generate):
    random = Random(SEED)
    answers = assert_same([(generate(random), {"n": 7, "m": 0}) for _ in range(300)])
    assert all("text" in answer for answer in answers)


def test_a_generation_block_in_a_macro_gives_its_text():
    macro = "{% macro turn() %}<{% generation %}é{% endgeneration %}>{% endmacro %}"
    templates = [macro + "a{{ turn() }}", macro + "{{ turn() }}{{ 'a' + turn() }}"]
    assert assert_same(with_variables(templates)) == [{"text": "a<é>"}, {"text": "<é>a<é>"}]


def test_a_long_dialogue_can_be_gathered_in_a_namespace():
    template = (
        "{% set ns = namespace(text='', all=[]) %}{% for m in messages %}"
        "{% set ns.text = ns.text + m ~ '|' %}"
        "{% set ns.all = ns.all + [m] %}{% endfor %}{{ ns.text|length }} {{ ns.all|length }}"
    )
    assert probe([(template, {"messages": ["x" * 99] * 20_000})])[0]["text"] == "2000000 20000"


REFUSALS = {
    "{% include 'other' %}": 'the tag "include" is not supported',
    "{{ 'a'|wordwrap }}": 'the filter "wordwrap" is not supported',
    "{{ 'a'.encode() }}": 'the method "encode" is not supported',
    "{{ lipsum() }}": 'the function "lipsum" is not supported',
    "{% for x in [] recursive %}{% endfor %}": "recursive loops are not supported",
    "{{ [1]|map('string') }}": r"printing a generator \(add \|list\)",
    "{{ 2 ** 64 }}": "more than 64 bits",
    "{{ 'a' + message.name }}": r"cannot take 'name' from an undefined value \(message\)",
    "{{ [].append(1) }}": "changes a list or dict",
    "{% if true %}\n\n": "not closed; end it with {% endif %}",
    "{{ " + "(" * 5000 + ")" * 5000 + " }}": "nested more than 100 deep",
    "{{ " + "not " * 5000 + "1 }}": "nested more than 100 deep",
    "{% if 1 %}" * 5000: "nested more than 100 deep",
    "{{ 1" + " + 1" * 5000 + " }}": "more than 500 operations",
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "more than 128 deep",
    "{% macro f() %}{{ f()" + " ~ 1" * 400 + " }}{% endmacro %}{{ f() }}": "more than 2000 levels",
    "{{ 'ab' * 10 ** 18 }}": "longer than 64 MiB",
    "{{ '%999999999s' % 1 }}": "longer than 64 MiB",
    "{% set s = 'a' * 999999 %}{% for i in range(99) %}{{ s }}{% endfor %}": "longer than 64 MiB",
    repeated(99, "'a'", "ns.x ~ ns.x"): "longer than 64 MiB",
    repeated(99, "[1]", "ns.x + ns.x"): "more than 1000000 items",
    repeated(9999, "1", "[ns.x]") + "{{ ns.x|tojson }}": "more than 2000 levels",
    repeated(1, "1", "ns") + "{{ ns }}": "more than 2000 levels",
}


def test_refusals_name_the_cause_and_the_line():
    answers = probe([("a\r\n{# b\n#}" + template, {}) for template in REFUSALS])
    for (template, pattern), answer in zip(REFUSALS.items(), answers, strict=True):
        assert re.match(f"template:3: .*{pattern}", answer.get("error", "")), (template[:99], answer)
