"""`keel prepare RECIPE` fetches all that a run needs."""

import json

import pytest

from support.data_rules import Model, documents, write_corpus, write_recipe
from support.hub_user import WEIGHTS, contents
from support.programs import keel


@pytest.mark.parametrize("init", ["pretrained", "random"])
def test_prepare_downloads_the_weights_that_the_run_starts_from(tmp_path, hub, nowhere, init):
    model = Model(tmp_path / "model")
    hub.publish("acme/text", contents(model.folder) | {"model.safetensors": WEIGHTS})
    texts = documents(20)
    write_corpus(tmp_path / "a.jsonl", texts)
    recipe = write_recipe(tmp_path, model, {"a": {}})
    command = ("prepare", recipe, "--json", "--set", "model.from=acme/text", "--set", f"model.init={init}")
    home = {
        "HF_HOME": str(tmp_path / "hf"),
        "HF_HUB_CACHE": str(tmp_path / "hf"),
        "HF_TOKEN": "",
        "no_proxy": "*",
    }

    online = keel(*command, env=home | {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0"}).stdout
    assert json.loads(online)["tokens"] == sum(map(len, model.encode(texts)))
    weights = [path.read_bytes() for path in (tmp_path / "hf").rglob("model.safetensors")]
    assert weights == ([WEIGHTS] if init == "pretrained" else [])
    assert keel(*command, env=home | {"HF_ENDPOINT": nowhere, "HF_HUB_OFFLINE": "1"}).stdout == online
