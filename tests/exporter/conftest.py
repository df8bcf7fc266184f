import pytest

from support.exporter import Commands


@pytest.fixture
def commands(tmp_path):
    return Commands(tmp_path / "commands")


@pytest.fixture
def shared(tmp_path):
    """The folder that runs publish to."""
    folder = tmp_path / "status"
    folder.mkdir()
    folder.chmod(0o1777)
    return folder
