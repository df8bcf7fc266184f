"""Models, stored answers and judges' files, for tests of judging. Imports no PyTorch."""

import json
import shutil

import numpy as np
from safetensors.numpy import load_file, save_file

from support.data_rules import write_corpus
from support.programs import keel

# Its turns end with EOS, which is </s>.
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def changed_model(model, folder, seed=1, template=None):
    """A copy with noise on its matrices, which also makes its text depend on all of the prompt."""
    shutil.copytree(model, folder)
    rng = np.random.default_rng(seed)
    tensors = load_file(folder / "model.safetensors")
    for tensor in tensors.values():
        tensor += rng.normal(0, 0.2 * (tensor.ndim > 1), tensor.shape).astype(np.float32)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    if template:
        config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


class Comparison:
    """Runs keel compare on two systems, each a path or a list of records."""

    def __init__(self, folder, a, b, *arguments):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.page, self.key_file = folder / "page.html", folder / "page.key.json"
        systems = [
            write_corpus(folder / name, system) if isinstance(system, list) else system
            for name, system in (("alder.jsonl", a), ("birch.jsonl", b))
        ]
        self.notes = keel("compare", *systems, "--out", self.page, *arguments).stderr
        self.key = json.loads(self.key_file.read_text())
        self.items = self.key["items"]

    def pairs(self):
        return sorted((item["prompt"], item["a"], item["b"]) for item in self.items)

    def votes(self, judge, winners):
        """The file of a judge who, on each prompt that `winners` has, chose "a", "b" or "tie"."""

        def choice(item):
            winner = winners[item["prompt"]]
            return "tie" if winner == "tie" else "first" if winner == item["first"] else "second"

        votes = [{"item": i["item"], "choice": choice(i)} for i in self.items if i["prompt"] in winners]
        head = {"format": "keel-votes", "version": 1, "comparison": self.key["comparison"]}
        path = self.folder / f"{judge}.json"
        path.write_text(json.dumps(head | {"judge": judge, "judge_id": judge, "votes": votes}))
        return path

    def score(self, *files):
        return json.loads(keel("compare", "--score", self.key_file, *files, "--json").stdout)


def numbered(count, answer, languages=("de",)):
    """Stored answers to the prompts "0", "1" and so on."""
    return [
        {"prompt": str(i), "language": languages[i % len(languages)], "answer": f"{answer} {i}"}
        for i in range(count)
    ]
