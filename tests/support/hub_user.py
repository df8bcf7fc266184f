"""A user of the mock hub: a home folder, an environment, and the fetch_model program."""

import os
import random
import subprocess
from pathlib import Path

from support.programs import BUILD

MODEL = "acme/tiny"
WEIGHTS = random.Random(0).randbytes(300_000)
SMALL_FILES = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b'{"do_sample": true}',
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b'{"eos_token": "</s>"}',
}
FILES = {**SMALL_FILES, "model.safetensors": WEIGHTS}


def contents(folder):
    return {
        str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()
    }


class HubUser:
    def __init__(self, hub, home):
        self.home = home
        self.cache = home / ".cache" / "huggingface" / "hub"
        self.model_cache = self.cache / "models--acme--tiny"
        # Nothing of the real user's tokens, proxies or caches is passed on.
        self.environment = {"PATH": os.environ["PATH"], "HOME": home, "HF_ENDPOINT": hub.url}

    def start(self, name=MODEL, files="weights", revision="", **variables):
        return subprocess.Popen(
            [BUILD / "fetch_model", name, files, revision],
            cwd=self.home,
            env={name: str(value) for name, value in {**self.environment, **variables}.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def finish(self, process, status=0):
        """Returns the model's folder, or for another status than 0 the message."""
        try:
            output, self.messages = process.communicate(timeout=120)
        finally:
            process.kill()
        assert process.returncode == status, self.messages
        return Path(output.split("\n")[0]) if status == 0 else self.messages

    def fetch(self, *arguments, status=0, **options):
        return self.finish(self.start(*arguments, **options), status)
