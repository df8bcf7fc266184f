"""keel compare: matching answers, hiding the key, and scoring against SciPy and a published example."""

import collections
import csv
import itertools
import json
import os
import random
import shutil

import pytest
from scipy.stats import binomtest

from support.data_rules import write_corpus
from support.judging import TEMPLATE, Comparison, changed_model, numbered
from support.programs import ROOT, keel, keel_json, refusal

STORED = ROOT / "tests" / "fixtures" / "comparison-v1"


def test_models_answer_as_generate_does(tmp_path, model):
    chat = changed_model(model, tmp_path / "chat", template=TEMPLATE)
    files = [
        write_corpus(tmp_path / "p" / f"{name}.jsonl", [{"id": 1, "title": name}]) for name in ("de", "rm")
    ]
    flags = ["--field", "title", "--max-tokens", 5, "--temperature", 0]
    made = Comparison(tmp_path / "models", model, chat, "--prompts", tmp_path / "p", *flags)
    assert [(item["language"], item["prompt"]) for item in made.items] == [("de", "de"), ("rm", "rm")]
    [plain] = keel_json("generate", model, "--prompts", files[0], *flags)
    answered = keel_json("generate", chat, "--prompts", files[0], "--chat", *flags)
    assert made.pairs()[0] == ("de", plain["generated"]["text"], answered[0]["generated"]["text"])

    mixed = Comparison(tmp_path / "mixed", model, answered, *flags[2:])
    assert mixed.pairs() == made.pairs()[:1]
    again = Comparison(tmp_path / "again", model, chat, "--prompts", tmp_path / "p", *flags)
    assert again.notes.count("has 2 of the 2 answers already") == 2


def test_models_whose_files_have_one_size_and_time_do_not_share_answers(tmp_path, model):
    models = [changed_model(model, tmp_path / f"seed{seed}", seed) for seed in (1, 2)]
    for file in tmp_path.glob("seed*/*"):
        os.utime(file, (0, 0))
    prompts = write_corpus(tmp_path / "prompts.jsonl", [{"prompt": "berna"}])
    [item] = Comparison(tmp_path, *models, "--prompts", prompts, "--temperature", 0, "--max-tokens", 8).items
    assert item["a"] != item["b"]


def test_bare_answers_are_matched_in_order_on_request(tmp_path):
    (tmp_path / "prompts.json").write_text('["one?", "two?"]')
    (tmp_path / "a.txt").write_text("a1\na2\n")
    b = [{"response": {"text": "b1"}}, {"response": None}]
    flags = ["--prompts", tmp_path / "prompts.json", "--answer-field", "response.text"]
    made = Comparison(tmp_path, tmp_path / "a.txt", b, *flags, "--in-order")
    assert made.pairs() == [("one?", "a1", "b1")]
    assert "does not answer: 1" in made.notes
    command = ["compare", "a.txt", "birch.jsonl", *flags]
    assert "pass --in-order" in refusal(*command, cwd=tmp_path)
    (tmp_path / "a.txt").write_text("\na2\n")
    assert "has 1 answers for 2 prompts" in refusal(*command, "--in-order", cwd=tmp_path)
    assert "would shift the answers" in refusal(*command, "--in-order", "--skip-bad-records", cwd=tmp_path)


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("system", ["In French", "In German"]),
        ("system", [[{"type": "text", "text": text}] for text in ("In French", "In German")]),
        ("language", ["de", "fr"]),
    ],
)
def test_equal_prompts_are_told_apart_although_the_files_are_numbered_differently(tmp_path, field, values):
    a, b = (
        [{"id": i, "prompt": "Hi", field: values[k], "answer": f"{name}{k}"} for i, k in enumerate(order)]
        for name, order in (("a", (0, 1)), ("b", (1, 0)))
    )
    assert sorted(Comparison(tmp_path, a, b).pairs()) == [("Hi", "a0", "b0"), ("Hi", "a1", "b1")]


def test_answers_are_matched_by_prompt_and_the_rest_is_reported(tmp_path):
    a = [{"id": i, "prompt": f"say\n{i}", "answer": f"a{i}"} for i in range(4)]
    table = tmp_path / "b.csv"
    with table.open("w", newline="", encoding="utf-16") as file:
        rows = [
            ["ID", "Prompt", "Response"],
            [0, "say\r\n2 ", 'b; "2"'],
            [1, "say 0", "b0"],
            [3, "other", "b"],
        ]
        csv.writer(file, delimiter=";").writerows(rows)
    made = Comparison(tmp_path, a, table)
    assert made.pairs() == [("say\n0", "a0", "b0"), ("say\n2", "a2", 'b; "2"')]
    assert f"does not answer: 2, left out: {tmp_path}/alder.jsonl:2, {tmp_path}/alder.jsonl:4" in made.notes
    assert f"match no prompt by its text: 1, left out: {table}:5" in made.notes


def test_respelt_prompts_ids_and_languages_still_match(tmp_path):
    a = [
        {"id": 1, "lang": "fr", "prompt": "où ?", "answer": "a1"},
        {"id": 2, "lang": "FR", "prompt": "2", "answer": "a2"},
    ]
    table = tmp_path / "b.csv"
    table.write_text("id,lang ,prompt,answer\n2.0,fr,2,b2\n1.0,Fr,ou\u0300\u00a0?,b1\n")
    for name, flags in (("text", []), ("id", ["--match-by", "id"])):
        made = Comparison(tmp_path / name, a, table, *flags)
        assert made.pairs() == [("2", "a2", "b2"), ("où ?", "a1", "b1")]
        assert [item["language"] for item in made.items] == ["fr", "fr"]
    assert [item["language"] for item in Comparison(tmp_path / "table", table, table).items] == ["fr", "fr"]
    table.write_text("prompt,answer,answer\n2,a,b\n")
    assert 'two fields named "answer"' in refusal("compare", table, table, cwd=tmp_path)


def test_answers_without_prompts_are_matched_by_id(tmp_path):
    a = [{"id": "7", "lang": lang, "choices": [{"text": f"a-{lang}"}]} for lang in ("fr", "de")]
    b = [{"id": 7.0, "lang": lang, "question": f"{lang}?", "output": f"b-{lang}"} for lang in ("de", "fr")]
    made = Comparison(tmp_path, a, b, "--answer-field", "choices.0.text", "--answer-field", "output")
    assert made.pairs() == [("de?", "a-de", "b-de"), ("fr?", "a-fr", "b-fr")]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"prompt": "other", "answer": "b"}], "no answer matches"),
        ([{"prompt": "p", "answer": "b", "response": "c"}], "--answer-field"),
        ([{"prompt": "p", "reply": "b"}], 'found "prompt", "reply"'),
        ([{"id": 1, "answer": "b"}] * 2, 'b.jsonl:2: has the id "1" of b.jsonl:1'),
        ([{"answer": "b"}], "has no id"),
        ([], "has no records"),
    ],
)
def test_bad_answers_leave_nothing(tmp_path, records, message):
    write_corpus(tmp_path / "a.jsonl", [{"id": 1, "prompt": "p", "answer": "a"}])
    write_corpus(tmp_path / "b.jsonl", records)
    assert message in refusal("compare", "a.jsonl", "b.jsonl", cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jsonl", "b.jsonl"]


def test_the_page_does_not_give_the_key_away(tmp_path):
    a = [record | {"id": "secret", "answer": " same\n"} for record in numbered(80, "", ["de", "fr"])]
    b = [record | {"answer": "same"} for record in a]
    one, other = (Comparison(tmp_path / name, a, b) for name in ("one", "other"))
    sides = collections.Counter((item["language"], item["first"]) for item in one.items)
    assert list(sides.values()) == [20] * 4
    assert [item["first"] for item in one.items] != [item["first"] for item in other.items]
    assert {i["prompt"]: i["first"] for i in one.items} != {i["prompt"]: i["first"] for i in other.items}

    page = one.page.read_text()
    assert not any(word in page for word in ("alder", "birch", "secret", str(tmp_path)))

    def rest(made):
        """The page without its id, whatever the order of its prompts."""
        return sorted(
            made.page.read_text()
            .replace(made.key["comparison"], "")
            .replace("[", ",")
            .replace("]", ",")
            .split(",")
        )

    assert rest(one) == rest(other)


def test_a_key_is_never_replaced(tmp_path):
    made = Comparison(tmp_path, numbered(2, "a"), numbered(2, "b"))
    systems = [tmp_path / "alder.jsonl", tmp_path / "birch.jsonl"]
    made.page.unlink()
    assert "page.key.json: exists" in refusal("compare", *systems, "--out", made.page)
    assert "alder.jsonl: exists" in refusal("compare", *systems, "--out", systems[0])
    assert "both the page and the key" in refusal("compare", *systems, "--out", made.page, "--key", made.page)
    assert json.loads(made.key_file.read_text()) == made.key


def test_seven_wins_to_one_stay_insignificant_however_many_judges_agree(tmp_path):
    made = Comparison(tmp_path, numbered(11, "a"), numbered(11, "b"))
    winners = {str(i): winner for i, winner in enumerate(["a"] * 7 + ["b", "tie", "tie"])}
    files = [made.votes(name, winners) for name in ("one", "two", "three")]
    for result in (made.score(files[0]), made.score(*files)):
        expected = {"prompts": 11, "judged": 10, "a_wins": 7, "b_wins": 1, "ties": 2}
        assert expected.items() <= result["all"].items()
        assert result["all"]["p_value"] == pytest.approx(18 / 256)
    table = keel("compare", "--score", made.key_file, *files).stdout
    assert ["all", "10", "7", "1", "2", "0.070", "10", "1.00", "1.00"] in [
        row.split() for row in table.splitlines()
    ]


def test_alpha_of_krippendorffs_binary_example(tmp_path):
    """From "Computing Krippendorff's Alpha-Reliability" (2011), where it is 0.095."""
    made = Comparison(tmp_path, numbered(10, "a"), numbered(10, "b"))
    judges = {"one": "abaaaaaaba", "two": "bbbaabaaaa"}
    files = [made.votes(name, {str(i): v for i, v in enumerate(votes)}) for name, votes in judges.items()]
    result = made.score(*files)["all"]
    assert (result["agreement"], result["alpha"]) == pytest.approx((0.6, 0.095), abs=5e-4)


def alpha(units):
    """By its definition, from the pairs within units and the pairs among all values."""
    units = [unit for unit in units if len(unit) > 1]
    values = [value for unit in units for value in unit]
    within = sum(x != y and 1 / (len(unit) - 1) for unit in units for x, y in itertools.permutations(unit, 2))
    among = len(values) ** 2 - sum(count**2 for count in collections.Counter(values).values())
    return 1 - within * (len(values) - 1) / among


@pytest.mark.parametrize("count", [30, 301, 4000])
def test_random_judges_with_gaps(tmp_path, count):
    languages = ["de", "it", "rm"]
    made = Comparison(tmp_path, numbered(count, "a", languages), numbered(count, "b", languages))
    rng = random.Random(count)
    judges = [
        {str(i): rng.choices(["a", "b", "tie"], [5, 4, 2])[0] for i in range(count) if rng.random() < 0.7}
        for _ in range(3)
    ]
    result = made.score(*(made.votes(f"judge{i}", winners) for i, winners in enumerate(judges)))
    assert [line["language"] for line in result["languages"]] == languages
    shares = [range(start, count, 3) for start in range(3)]
    for line, prompts in zip([*result["languages"], result["all"]], [*shares, range(count)], strict=True):
        units = [[judge[str(i)] for judge in judges if str(i) in judge] for i in prompts]
        margins = [unit.count("a") - unit.count("b") for unit in units if unit]
        wins, losses = sum(margin > 0 for margin in margins), sum(margin < 0 for margin in margins)
        assert (line["a_wins"], line["b_wins"], line["ties"]) == (wins, losses, margins.count(0))
        assert line["p_value"] == pytest.approx(binomtest(wins, wins + losses).pvalue, rel=1e-9)
        assert line["alpha"] == pytest.approx(alpha(units))
    assert [line["b_wins"] for line in result["judges"]] == [
        list(judge.values()).count("b") for judge in judges
    ]


def test_files_of_format_1_are_scored_however_they_were_saved(tmp_path):
    resaved = tmp_path / "votes.json"
    resaved.write_text((STORED / "votes.json").read_text(), encoding="utf-16", newline="\r\n")
    for votes in (STORED / "votes.json", resaved):
        [result] = keel_json("compare", "--score", STORED / "key.json", votes)
        found = [
            (line["language"], line["a_wins"], line["b_wins"], line["ties"]) for line in result["languages"]
        ]
        assert found == [("de", 2, 0, 0), ("rm", 0, 1, 1)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"comparison": "0" * 32}, "use the key that was written with"),
        ({"version": 2}, "upgrade Keel"),
        ({"format": "keel-comparison-key"}, "not a judge's file"),
        ({"votes": [{"item": 0, "choice": "tie"}]}, "from 1 to 4"),
        ({"votes": [{"item": 5, "choice": "tie"}]}, "from 1 to 4"),
        ({"votes": [{"item": 1, "choice": "a"}]}, "first, second or tie"),
        ({"votes": [{"item": 1, "choice": "tie"}] * 2}, "takes one vote"),
        ({"votes": [3]}, "is damaged"),
        ({"judge": "another name"}, "saved by the same judge"),
    ],
)
def test_wrong_files_of_judges_are_refused(tmp_path, change, message):
    wrong = shutil.copy(STORED / "votes.json", tmp_path / "wrong.json")
    wrong.write_text(json.dumps(json.loads(wrong.read_text()) | change))
    assert message in refusal("compare", "--score", STORED / "key.json", STORED / "votes.json", wrong)


def test_too_many_records_are_refused(tmp_path):
    (tmp_path / "a.txt").write_text("a\n" * 500_001)
    said = refusal("compare", tmp_path / "a.txt", tmp_path / "a.txt", "--out", tmp_path / "page.html")
    assert "more than 500,000 records; split it" in said


def test_another_kind_of_file_is_refused_before_it_is_parsed(tmp_path):
    other = tmp_path / "other.json"
    other.write_text("[0,")
    assert "is not a judge's file" in refusal("compare", "--score", STORED / "key.json", other)
    assert "is not the key" in refusal("compare", "--score", other, STORED / "votes.json")
    other.write_text(" " * (33 << 20))
    assert "more than 32.0 MiB" in refusal("compare", "--score", STORED / "key.json", other)
