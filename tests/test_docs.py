"""The manual's links lead somewhere, and the commands that it shows exist."""

import functools
import re
from urllib.parse import unquote

import pytest

from support.programs import ROOT, keel

DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", *DOCS, *sorted((ROOT / "examples").rglob("*.md"))]
FENCE = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")
SPAN = re.compile(r"`([^`]+)`")
# From the program's name to the end of its command. In a table a bar is escaped, and separates choices.
CALL = re.compile(r"(?m)(?:^|[;&|(] *|^\$ |=\S* )(?:[\w./-]*/)?keel +((?:\\\||[^\n;&|)])*)")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def links(text):
    return re.findall(r"\]\(([^)\s]+)\)", SPAN.sub("", FENCE.sub("", text)))


def anchors(text):
    """As GitHub makes them of headings."""
    found = []
    for heading in re.findall(r"(?m)^#+ +(.*)", FENCE.sub("", text)):
        words = re.sub(r"\]\([^)]*\)", "", heading.strip().lower())
        found.append(re.sub(r"[^\w -]", "", words).replace(" ", "-"))
    return {f"{name}-{n}" if (n := found[:i].count(name)) else name for i, name in enumerate(found)}


def broken_links(page):
    for link in links(page.read_text()):
        if "://" in link:
            continue
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target.read_text())):
            yield link


@functools.cache
def completions(*words):
    return keel("complete", *words).stdout.split()


def calls(text):
    """The words after `keel` in each block of shell and each span of code, without texts and comments."""
    blocks = [code for language, code in FENCE.findall(text) if language in ("sh", "bash", "console", "")]
    spans = [span.replace("\n", " ") for span in SPAN.findall(FENCE.sub("", text))]
    for code in blocks + spans:
        plain = re.sub(r"""(?m)"[^"\n]*"|'[^'\n]*'|(?:^| )#.*""", "TEXT", code.replace("\\\n", " "))
        yield from (call.replace("TEXT", " TEXT ").split() for call in CALL.findall(plain))


def unknown_words(text):
    for command, *rest in filter(None, calls(text)):
        # The last two are left out of the help.
        if command in ("--help", "--version", "complete", "rank") or command.isupper():
            continue
        if command not in completions(""):
            yield f"keel {command}"
            continue
        flags = re.findall(r"(?<![\w-])--[\w-]+", " ".join(rest))
        yield from (f"keel {command} {flag}" for flag in flags if flag not in completions(command, "--"))


@each_page
def test_links_and_anchors_resolve(page):
    assert list(broken_links(page)) == []


def test_the_readme_s_table_has_every_page():
    rows = [line for line in (ROOT / "README.md").read_text().splitlines() if line.startswith("| [")]
    assert {f"docs/{page.name}" for page in DOCS} - set(links("\n".join(rows))) == set()


@each_page
def test_commands_and_flags_exist(page):
    assert list(unknown_words(page.read_text())) == []


def test_the_checks_find_what_is_wrong(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `b`\n[fine](#a-b) [x](#c) [y](gone.md) `keel trian` `keel submit --slurm\\|--pbs`\n"
        '```sh\nbuild/keel generate m --prompt "--a; b" \\\n  --max-token 3  # --c\n```\n'
    )
    assert list(broken_links(page)) == ["#c", "gone.md"]
    wrong = ["keel generate --max-token", "keel trian", "keel submit --pbs"]
    assert list(unknown_words(page.read_text())) == wrong
