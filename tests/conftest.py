"""Keeps tests out of the user's cache, and tells CTest when a whole file was skipped."""

import shutil

import pytest

from support.programs import ROOT, SHARED

SKIPPED_STATUS = 77


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KEEL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def model(tmp_path):
    """A copy of a tiny Llama that transformers saved, for tests that need no reference."""
    return shutil.copytree(ROOT / "tests" / "fixtures" / "tiny-llama", tmp_path / "model")


def pytest_runtest_setup(item):
    if "shared_data" in item.path.parts and not SHARED.is_dir():
        pytest.skip("../shared/data is not there")


def pytest_sessionfinish(session, exitstatus):
    outcomes = session.config.pluginmanager.get_plugin("terminalreporter").stats
    if exitstatus == 0 and "skipped" in outcomes and "passed" not in outcomes:
        session.exitstatus = SKIPPED_STATUS
