"""The public news and dialogues as prompts and as stored answers."""

from support.judging import Comparison
from support.programs import SHARED, json_lines, keel


def test_articles_from_headlines_are_compared_with_the_real_ones(tmp_path, model):
    news, out = SHARED / "news" / "de.jsonl", tmp_path / "articles.jsonl"
    keel(
        "generate", model, "--prompts", news, "--pattern", r"{headline}\n\n", "--max-tokens", 2, "--out", out
    )
    real, lines = json_lines(news.read_text()), json_lines(out.read_text())
    made = [line.pop("generated") for line in lines]
    assert lines == real
    assert [one["prompt"] for one in made] == [record["headline"] + "\n\n" for record in real]
    pairs = {item["id"]: (item["a"], item["b"]) for item in Comparison(tmp_path, out, news).items}
    assert pairs == {
        record["id"]: (one["text"], record["text"]) for record, one in zip(real, made, strict=True)
    }


def test_dialogues_in_two_layouts_hold_the_same_answers(tmp_path):
    messages = SHARED / "chat" / "oasst.messages.jsonl"
    turns = [record["messages"][-1] for record in json_lines(messages.read_text())]
    expected = sorted((turn["content"],) * 2 for turn in turns if turn["role"] == "assistant")
    made = Comparison(tmp_path, messages, SHARED / "chat" / "oasst.sharegpt.json")
    assert sorted((item["a"], item["b"]) for item in made.items) == expected
