"""The judging page in Chromium."""

import json

from support.browser import browser, chromium  # noqa: F401
from support.judging import Comparison, numbered
from support.runs import wait_until


def saved(page, path):
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(path)
    return path


def prefer(page, word):
    page.keyboard.press("1" if page.inner_text("#first").startswith(word) else "2")


def test_a_judge_votes_by_keyboard_reloads_and_is_scored(tmp_path, browser):  # noqa: F811
    made = Comparison(tmp_path, numbered(9, "good"), numbered(9, "poor"))
    page = browser.open(made.page)
    page.get_by_label("Your name").press_sequentially("test 12")
    page.keyboard.press("Enter")
    for _ in range(4):
        prefer(page, "good")
    page.reload()
    assert (page.inner_text("#count"), page.inner_text("#place")) == ("4 of 9 judged", "Prompt 5 of 9 · de")

    page.keyboard.down("t")
    page.keyboard.down("t")
    page.keyboard.up("t")
    assert page.inner_text("#count") == "5 of 9 judged"
    for _ in range(4):
        prefer(page, "good")
    assert "Save your votes" in page.inner_text("#status")
    page.keyboard.press("ArrowLeft")
    prefer(page, "poor")

    [judge] = made.score(saved(page, tmp_path / "votes.json"))["judges"]
    assert {"judge": "test 12", "a_wins": 7, "b_wins": 1, "ties": 1}.items() <= judge.items()


def await_storage(tab, other):
    """The browser hands one tab's changes to the others a moment later."""
    stored = other.evaluate("JSON.stringify(localStorage)")
    wait_until(lambda: tab.evaluate("JSON.stringify(localStorage)") == stored)


def test_judges_choose_a_language_and_share_a_browser(tmp_path, browser):  # noqa: F811
    languages = ["de", "rm"]
    made = Comparison(tmp_path / "one", numbered(4, "good", languages), numbered(4, "poor", languages))
    page = browser.open(made.page)
    page.select_option("#language", "rm")
    prefer(page, "poor")
    tab = page.context.new_page()
    tab.goto(page.url)
    await_storage(tab, page)
    tab.reload()
    page.get_by_role("button", name="Tie").click()
    await_storage(tab, page)
    tab.keyboard.press("ArrowLeft")
    assert tab.inner_text("#count") == "2 of 2 judged"
    first = saved(tab, tmp_path / "first.json")

    Comparison(tmp_path / "other", numbered(4, "a"), numbered(4, "b")).page.replace(made.page)
    page.reload()
    assert page.inner_text("#count") == "0 of 4 judged"

    tab.on("dialog", lambda dialog: dialog.accept())
    tab.get_by_role("button", name="Start as another judge").click()
    prefer(tab, "good")
    result = made.score(first, saved(tab, tmp_path / "second.json"))
    assert [(line["a_wins"], line["b_wins"], line["ties"]) for line in result["languages"]] == [
        (1, 0, 0),
        (0, 1, 1),
    ]


def test_text_stays_text_even_where_nothing_can_be_stored(tmp_path, browser):  # noqa: F811
    text = "</script><!--<script>alert(1)</script><img src=x onerror=alert(2)>"
    text += "&amp; {data} {0}\n\u2028\\u003c \"'"
    records = [{"prompt": text, "language": language, "answer": text} for language in (text, "__proto__")]
    made = Comparison(tmp_path, records, records, "--question", text)
    page = browser.open(made.page)
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full'); }")
    page.reload()
    assert [page.text_content(f"#{part}") for part in ("question", "prompt", "first", "second")] == [text] * 4
    assert page.locator("img, .text *").count() == 0
    assert page.is_visible("#forgetful")
    page.keyboard.press("1")
    page.keyboard.press("2")
    votes = json.loads(saved(page, tmp_path / "votes.json").read_text())["votes"]
    assert [vote["choice"] for vote in votes] == ["first", "second"]
