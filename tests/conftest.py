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


@pytest.fixture(autouse=True, scope="module")
def no_sanitizer_reports(tmp_path_factory):
    """Keel restarts a rank that a sanitizer ends, so an exit status would not show every report."""
    folder = tmp_path_factory.mktemp("sanitizers")
    with pytest.MonkeyPatch.context() as patch:
        for tool in ("ASAN", "UBSAN", "TSAN"):
            # A fault that a test injects must end the process as it would without a sanitizer.
            patch.setenv(f"{tool}_OPTIONS", f"log_path={folder}/report:handle_segv=0:handle_sigbus=0")
        yield
    reports = [file.read_text(errors="replace") for file in folder.iterdir()]
    assert not reports, "\n".join(reports)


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
