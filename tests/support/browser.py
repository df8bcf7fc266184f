"""Debian's Chromium, headless, for tests of Keel's pages.

A test module gets the fixtures with `from support.browser import browser, chromium  # noqa: F401`.
"""

import shutil
from urllib.parse import urlsplit

import pytest

# Chromium's own traffic, such as its updates, is no page's request; so it is left no name to look up.
FLAGS = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"]


class Browser:
    """Opens pages, and collects in `problems` their script errors and what they ask of the network."""

    def __init__(self, chromium):
        self.chromium = chromium
        self.contexts = []
        self.problems = []

    def open(self, file, dark=False):
        """Playwright's page for a file, which may ask for nothing else."""
        url = file.resolve().as_uri()
        context = self.chromium.new_context(
            viewport={"width": 1100, "height": 800}, color_scheme="dark" if dark else "light"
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
        if urlsplit(route.request.url)[:3] == urlsplit(url)[:3]:
            route.continue_()
        else:
            self.problems.append(f"request: {route.request.url}")
            route.abort()

    def _hear(self, message):
        # What a page's security policy blocks is reported here.
        if message.type == "error":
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
