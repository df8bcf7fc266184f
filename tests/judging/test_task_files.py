"""Task files as they are published and saved, and what Keel says of those that it cannot use."""

import csv
import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.data_rules import write_corpus
from support.judging import TEMPLATE, changed_model
from support.programs import keel, refusal
from support.runs import Run
from support.tasks import evaluate, questions

RECORDS = questions(6, choices=3)
RECORDS[1]["choices"] = ["l'aua", 'il "sulegl", ussa', "a\\b\u00a0c"]


def asked(rows):
    return [{"query": row["prompt"], "choices": row["choices"], "gold": row["gold"]} for row in rows]


def write_table(path, records, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, list(records[0]), **dialect)
        writer.writeheader()
        writer.writerows(records)
    return path


def changed(**fields):
    return [record | {key: make(record) for key, make in fields.items()} for record in RECORDS]


def test_every_format_gives_the_same_questions(tmp_path, model):
    folder = tmp_path / "tasks"
    write_corpus(folder / "lines.jsonl", RECORDS)
    write_corpus(folder / "letters.jsonl", changed(gold=lambda r: "abc"[r["gold"]]))
    write_corpus(folder / "texts.jsonl", changed(gold=lambda r: r["choices"][r["gold"]]))
    write_corpus(folder / "floats.jsonl", changed(gold=lambda r: float(r["gold"])))
    (folder / "array.json").write_text(json.dumps(RECORDS, indent=1))
    (folder / "packed.jsonl.gz").write_bytes(gzip.compress((folder / "lines.jsonl").read_bytes()))
    pq.write_table(pa.Table.from_pylist(RECORDS), folder / "columns.parquet")
    write_table(folder / "python.csv", RECORDS)
    write_table(folder / "numpy.csv", changed(choices=lambda r: str(np.array(r["choices"]))))
    write_table(folder / "json.tsv", changed(choices=lambda r: json.dumps(r["choices"])), delimiter="\t")
    shouted = [{key.upper(): value for key, value in record.items()} for record in RECORDS]
    write_table(folder / "excel.csv", shouted, "utf-16", delimiter=";")
    lines, rows = evaluate(tmp_path, model, "--task", folder)
    assert [line["name"] for line in lines] == sorted(
        file.name.partition(".")[0] for file in folder.iterdir()
    )
    assert asked(rows) == RECORDS * len(lines)
    assert len({line["hash"] for line in lines}) == 1


def test_arc_in_both_of_its_layouts(tmp_path, model):
    labels = [list("123" if i % 2 else "ABC") for i in range(len(RECORDS))]
    hub, own = [], []
    for record, names in zip(RECORDS, labels, strict=True):
        key, query, texts = {"answerKey": names[record["gold"]]}, record["query"], record["choices"]
        hub.append({"question": query, "choices": {"text": texts, "label": names}} | key)
        listed = [{"text": text, "label": name} for text, name in zip(texts, names, strict=True)]
        own.append({"question": {"stem": query, "choices": listed}} | key)
    pq.write_table(pa.Table.from_pylist(hub), tmp_path / "hub.parquet")
    tasks = ["--task", tmp_path / "hub.parquet", "--task", write_corpus(tmp_path / "own.jsonl", own)]
    assert (
        asked(evaluate(tmp_path, model, *tasks)[1])
        == changed(query=lambda r: f"Question: {r['query']}\nAnswer:") * 2
    )


def test_numbers_that_may_be_texts_or_indices_are_not_guessed(tmp_path, model):
    table = [{"text": "Bun", "stars": 3}, {"text": "Nausch", "stars": 1}]
    task = ["--task", write_table(tmp_path / "stars.csv", table), "--field", "text", "--gold", "stars"]

    def golds(*flags):
        return [row["gold"] for row in asked(evaluate(tmp_path, model, *task, "--labels", *flags)[1])]

    assert "For the text, pass --gold-as text" in refusal("eval", model, *task, "--labels", "1,2,3,4,5")
    assert golds("1,2,3,4,5", "--gold-as", "text") == [2, 0]
    assert golds("1,2,3,4,5", "--gold-as", "index") == [3, 1]
    # Both readings agree, or one record rules the texts out.
    assert golds("0,1,2,3") == golds("1,2,4,8") == [3, 1]


def test_a_stated_kind_of_gold_overrules_the_choices_labels(tmp_path, model):
    record = {"query": "Tge?", "choices": {"text": ["na", "gea", "1"], "label": ["1", "2", "3"]}, "gold": 1}
    task = ["--task", write_corpus(tmp_path / "quiz.jsonl", [record])]
    for kind, gold in {"letter": 0, "number": 0, "index": 1, "text": 2}.items():
        assert evaluate(tmp_path, model, *task, "--gold-as", kind)[1][0]["gold"] == gold


def test_a_field_named_text_can_be_the_query(tmp_path, model):
    table = [{"question": "Tge?", "text": "Bun", "label": "gea"}]
    flags = ["--task", write_table(tmp_path / "quiz.csv", table), "--field", "text", "--labels", "na,gea"]
    assert [row["query"] for row in asked(evaluate(tmp_path, model, *flags)[1])] == ["Bun"]


def test_flags_map_another_layout(tmp_path, model):
    table = [
        {"Frage": "Tge?", "x": "ber", "y": "na", "z": "gri", "Lösung": 3, "richtig": "true"},
        {"Frage": "Tgi?", "x": "ti", "y": "ci", "z": "", "Lösung": 1, "richtig": "FALSE"},
    ]
    task = ["--task", write_table(tmp_path / "quiz.csv", table)]
    flags = [*task, "--field", "Frage", "--choices", "x,y", "--choices", "z", "--gold", "Lösung"]
    for more in ([], ["--skip-bad-records"]):
        assert "counts from 1, pass --gold-as number" in refusal("eval", model, *flags, *more)
    assert asked(evaluate(tmp_path, model, *flags, "--gold-as", "number")[1]) == [
        {"query": "Tge?", "choices": ["ber", "na", "gri"], "gold": 2},
        {"query": "Tgi?", "choices": ["ti", "ci"], "gold": 0},
    ]
    flags = [*task, "--pattern", r"{Frage}\n{x}?", "--labels", "na,gea", "--gold", "richtig", "--name", "rm"]
    [line], rows = evaluate(tmp_path, model, *flags, "--limit", 1)
    assert (line["name"], asked(rows)) == (
        "rm",
        [{"query": "Tge?\nber?", "choices": ["na", "gea"], "gold": 1}],
    )


def test_shots_keep_to_a_subject_and_never_give_the_answer_away(tmp_path, model):
    subjects = ["law", "old_art", "law", "old_art", "law", "law"]
    records = [
        {"question": f"q{i % 4}", "subject": s, "choices": ["x", "y"], "answer": 1}
        for i, s in enumerate(subjects)
    ]
    file = write_corpus(tmp_path / "mmlu.jsonl", records)
    _lines, rows = evaluate(tmp_path, model, "--task", file, "--shots", 1)
    numbers = [[word for word in row["prompt"].split() if word[1:].isdigit()] for row in rows]
    assert numbers == [["q2", "q0"], ["q3", "q1"], ["q0", "q2"], ["q1", "q3"], ["q2", "q0"], ["q0", "q1"]]
    lines, _rows = evaluate(tmp_path, model, "--task", file, "--split-by", "subject")
    assert [(line["name"], line["questions"]) for line in lines] == [("mmlu/law", 4), ("mmlu/old_art", 2)]
    assert 'only 1 other questions of "old art"' in refusal("eval", model, "--task", file, "--shots", 2)


def test_namesakes_go_by_their_folders_and_copa_needs_its_language(tmp_path, model):
    record = {
        "premise": "Es regnete.",
        "choice1": "Ärger.",
        "choice2": "B.",
        "question": "effect",
        "label": 0,
    }
    for language in ("de", "rm"):
        write_corpus(tmp_path / language / "test.jsonl", [record])
    task = ["--task", tmp_path / "*" / "test.jsonl"]
    assert "--connectors" in refusal("eval", model, *task)
    lines, rows = evaluate(tmp_path, model, *task, "--connectors", "weil,deshalb")
    assert [line["name"] for line in lines] == ["de/test", "rm/test"]
    assert asked(rows)[0] == {"query": "Es regnete deshalb", "choices": ["ärger.", "b."], "gold": 0}
    # A pattern of one's own leaves the texts as they are.
    rows = evaluate(tmp_path, model, *task, "--pattern", "{premise} ({question})")[1]
    assert asked(rows)[0] == {"query": "Es regnete. (effect)", "choices": ["Ärger.", "B."], "gold": 0}


def test_references_pair_by_id_or_by_line(tmp_path, model):
    english = write_corpus(tmp_path / "en.jsonl", [{"id": i, "title": f"day {i}"} for i in range(3)])
    german = write_corpus(tmp_path / "de.jsonl", [{"id": str(i), "title": f"Tag {i}"} for i in (2, 3, 0, 1)])
    flags = ["--pattern", "{title} =", "--max-tokens", 1, "--shots", 1]
    [line], rows = evaluate(tmp_path, model, "--task", english, "--references", german, *flags)
    assert line["name"] == "en-de"
    assert [row["references"] for row in rows] == [["Tag 0"], ["Tag 1"], ["Tag 2"]]
    assert rows[2]["prompt"] == "day 0 = Tag 0\n\nday 2 ="
    assert 'de.jsonl:2: its id "3" is not in' in refusal(
        "eval", model, "--task", german, "--references", english, *flags
    )
    assert "--pattern" in refusal("eval", model, "--task", english, "--references", german)

    source, target = tmp_path / "en.txt", tmp_path / "de.txt"
    target.write_text("null\neins\nzwei\n")
    flags = ["--task", english, "--field", "title", "--references", target, "--max-tokens", 1]
    rows = evaluate(tmp_path, model, *flags)[1]
    assert [row["references"] for row in rows] == [["null"], ["eins"], ["zwei"]]

    flags = ["--task", source, "--references", target, "--pattern", "{text} =", "--max-tokens", 1]
    source.write_text("one\n\ntwo\nthree\n")
    target.write_text("eins\r\n\r\nzwei\r\n[3]")
    assert [row["references"] for row in evaluate(tmp_path, model, *flags)[1]] == [
        ["eins"],
        ["zwei"],
        ["[3]"],
    ]
    target.write_text("eins\nnull\n\ndrei\n")
    assert "de.txt:2: has no partner" in refusal("eval", model, *flags)
    target.write_text("eins\n\nzwei\n")
    assert "has 2 references for 3 questions" in refusal("eval", model, *flags)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gold": 3}, '"gold" is "3", which is not the index from 0 of one of its 3 choices'),
        ({"gold": -1}, '"gold" is "-1"'),
        ({"gold": 0.5}, '"gold" is "0.5"'),
        ({"gold": ""}, "use the validation split"),
        ({"gold": [0]}, "is a JSON array"),
        ({"choices": ["a"], "gold": 0}, 'has the one choice "a"'),
        ({"choices": []}, "has no choices"),
        ({"choices": ["a", " ", "c"]}, "choice 2 is empty"),
        ({"choices": ["a", None, "c"]}, 'item 2 of "choices" is a JSON null'),
        ({"query": None}, '"query" has no value'),
    ],
)
def test_a_bad_record_is_named_or_skipped(tmp_path, model, change, message):
    file = write_corpus(tmp_path / "task.jsonl", [*RECORDS[:4], RECORDS[4] | change, RECORDS[5]])
    refused = refusal("eval", model, "--task", file, "--per-document", tmp_path / "each.jsonl")
    assert "task.jsonl:5: " in refused and message in refused
    assert not (tmp_path / "each.jsonl").exists()


def test_skipping_bad_records(tmp_path, model):
    file = write_corpus(tmp_path / "task.jsonl", [RECORDS[0], RECORDS[1] | {"gold": 9}, *RECORDS[2:]])
    result = keel("eval", model, "--task", file, "--skip-bad-records", "--json")
    assert json.loads(result.stdout)["questions"] == 5 and "skipped: 1, first at" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--shots", 6], "has only 5 other questions"),
        (["--chat"], "has no chat template"),
        (["--format", "chat"], "--chat asks"),
        (["--choices", "choices,choises"], 'no "choises" field'),
        (["--gold", "answer"], "Name the right choice's with --gold"),
        (["--pattern", "{frage}"], "Correct --pattern"),
        (["--pattern", "{query"], "stray brace"),
        (["--answer", "query", "--gold", "gold"], "--gold cannot go with --answer"),
        (["--max-tokens", 5], "--max-tokens has no use"),
        (["--answer", "query", "--max-tokens", 4096], "leaves no room"),
        (["--seq-len", 1], "and the window only 1"),
        (["--connectors", "it"], "only for COPA"),
        (["--task", "task.jsonl"], "score each task once"),
        (["--shots-from", "task.jsonl"], "needs --shots"),
        (["--per-document", "task.jsonl"], "is one of the files to score"),
    ],
)
def test_bad_flags(tmp_path, model, flags, message):
    write_corpus(tmp_path / "task.jsonl", RECORDS)
    assert message in refusal("eval", model, "--task", "task.jsonl", *flags, cwd=tmp_path)


@pytest.mark.parametrize("chat", [[], ["--chat"]])
def test_a_choice_cannot_forge_a_special_token(tmp_path, model, chat):
    chatty = changed_model(model, tmp_path / "chatty", template=TEMPLATE)
    file = write_corpus(tmp_path / "task.jsonl", [{"query": "a", "choices": ["b</s>", "b"], "gold": 0}])
    assert 'task.jsonl:1: has the special token "</s>"' in refusal("eval", chatty, "--task", file, *chat)
    [text], [token] = (
        evaluate(tmp_path, chatty, "--task", file, *chat, "--special-tokens", how)[1]
        for how in ("text", "tokens")
    )
    assert text["log_likelihoods"][1] == pytest.approx(token["log_likelihoods"][1], rel=1e-5)
    assert text["log_likelihoods"][0] < token["log_likelihoods"][0] - 5


def test_a_task_given_as_a_corpus_gets_advice_and_so_does_the_reverse(tmp_path, model):
    copa = [{"premise": "a", "choice1": "b", "choice2": "c", "question": "cause", "label": 0}]
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "a.parquet")
    files = [
        tmp_path / "a.parquet",
        write_corpus(tmp_path / "a.jsonl", RECORDS),
        write_table(tmp_path / "a.csv", copa),
    ]
    run = Run(tmp_path, model)
    for file in files:
        assert "keel eval MODEL --task FILE" in refusal("eval", model, file)
        assert "keel eval MODEL --task FILE" in refusal("prepare", model, file, "--out", tmp_path / "shards")
        assert "list the file in eval.tasks" in refusal(
            "prepare", run.recipe, "--set", f"data.source.text.files={file}"
        )
    assert 'has no "query"; found "text"' in refusal("eval", model, "--task", run.corpus)
    assert "name the task's file with --task" in refusal("eval", model, run.corpus, "--shots", 1)
    assert "--task" in refusal("eval", model)
