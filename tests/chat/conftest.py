import pytest

from support.data_rules import Model
from support.dialogues import CHATML, MARKERS, give_template, reference_tokenizer


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    return give_template(Model(tmp_path_factory.mktemp("chat")).folder, CHATML, MARKERS)


@pytest.fixture(scope="module")
def tokenizer(chat_model):
    return reference_tokenizer(chat_model)
