"""Debian's Chromium, headless, for tests of Keel's pages.

A test module gets the fixtures with `from support.browser import browser, chromium  # noqa: F401`.
"""

import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest

# Chromium's own traffic, such as its updates, is no page's request; so it is left no name to look up.
FLAGS = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"]


class Browser:
    """Opens pages, and collects in `problems` their script errors and what they ask of the network."""

    def __init__(self, chromium):
        self.chromium = chromium
        self.contexts = []
        self.problems = []

    def open(self, target, width=1100, height=800, dark=False, **options):
        """Playwright's page for a file, or for the address of a server that the test has started.

        The page may ask that server for more, and nothing else. `options` are those of `new_context`.
        """
        url = target.resolve().as_uri() if isinstance(target, Path) else target
        context = self.chromium.new_context(
            viewport={"width": width, "height": height}, color_scheme="dark" if dark else "light", **options
        )
        self.contexts.append(context)
        context.route("**/*", lambda route: self._route(route, url))
        page = context.new_page()
        page.on("pageerror", lambda error: self.problems.append(f"script error: {error}"))
        page.on("console", self._hear)
        page.on("dialog", self._dismiss)
        page.on("websocket", lambda socket: self.problems.append(f"request: {socket.url}"))
        page.goto(url)
        return page

    def _route(self, route, url):
        asked, own = urlsplit(route.request.url), urlsplit(url)
        if asked[:2] == own[:2] and (own.scheme != "file" or asked.path == own.path):
            route.continue_()
        else:
            self.problems.append(f"request: {route.request.url}")
            route.abort()

    def _hear(self, message):
        # What a page's security policy blocks is reported here. A server's refusal is for the test to judge.
        if message.type == "error" and "responded with a status" not in message.text:
            self.problems.append(f"console: {message.text}")

    def _dismiss(self, dialog):
        self.problems.append(f"dialog: {dialog.message}")
        dialog.dismiss()


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("Chromium is not installed; on Debian: apt-get install chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield launched
        launched.close()


@pytest.fixture
def browser(chromium):
    """Fails the test if any of its pages had a problem."""
    opened = Browser(chromium)
    yield opened
    for context in opened.contexts:
        context.close()
    assert opened.problems == []
