import shutil

import pytest

from support.programs import ROOT


@pytest.fixture
def model(tmp_path):
    """A copy of a tiny Llama that transformers saved, for tests that need no reference."""
    return shutil.copytree(ROOT / "tests" / "fixtures" / "tiny-llama", tmp_path / "model")
