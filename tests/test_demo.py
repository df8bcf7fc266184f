"""The demo on a machine with no network and an empty cache."""

import math
import os
import subprocess

from support.mock_hub import refusing_address
from support.programs import BUILD, ROOT, keel_json

LANGUAGES = ["German", "French", "Italian", "Romansh", "English"]


def demo(folder, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment |= {"HF_HOME": str(folder), "HF_HUB_CACHE": str(folder / "hub"), **variables}
    command = [ROOT / "scripts" / "demo.sh", BUILD / "keel", "a run"]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=False)
    output = (result.stdout + result.stderr).decode()
    assert result.returncode == 0, output
    return output


def unigram_perplexity(text):
    """The least that a model which ignores the context can reach on these bytes."""
    shares = [text.count(byte) / len(text) for byte in set(text)]
    return math.exp(-sum(share * math.log(share) for share in shares))


def test_without_a_network_it_says_so_and_learns_from_scratch(tmp_path):
    with refusing_address() as nowhere:
        first = demo(tmp_path, HF_ENDPOINT=nowhere, HF_HUB_OFFLINE="0")
        again = demo(tmp_path, HF_ENDPOINT=nowhere, HF_HUB_OFFLINE="1")

    run = tmp_path / "a run-offline"
    files = [run / "validation" / f"{language}.jsonl" for language in LANGUAGES]
    scores = keel_json("eval", run / "final", *files, "--seq-len", 256)
    for language, file, score in zip(LANGUAGES, files, scores, strict=True):
        assert score["perplexity"] < unigram_perplexity(file.read_bytes()), language
    for output in (first, again):
        assert "No network" in output
        assert "Im Winter" in output
        assert all(language in output for language in LANGUAGES)
