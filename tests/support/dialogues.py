"""Reads dialogues back out of batches, and asks transformers what they should be."""

import datetime
import itertools
import json
import random
from types import SimpleNamespace
from unittest import mock

import jinja2
from tokenizers import Tokenizer

from support.data_rules import NO_LABEL, batches, documents, write_corpus, write_recipe
from support.programs import ROOT

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
MARKERS = ["<|im_start|>", "<|im_end|>"]


def dialogue(*turns, system=None):
    """A record in which the user and the assistant take turns."""
    roles = itertools.cycle(["user", "assistant"])
    messages = [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]
    return {"messages": [{"role": "system", "content": system}] * (system is not None) + messages}


def made_up(count):
    """Dialogues of one to three exchanges in made-up words."""
    texts = iter(documents(6 * count, longest=6))
    rng = random.Random(0)
    return [dialogue(*itertools.islice(texts, 2 * rng.randint(1, 3))) for _ in range(count)]


def answers(record):
    return [turn["content"] for turn in record["messages"] if turn["role"] == "assistant"]


def chat_recipe(folder, model, records, source=None, train=None, **data):
    write_corpus(folder / "chat.jsonl", records)
    sources = {"chat": {"format": "chat"} | (source or {})}
    return write_recipe(folder, SimpleNamespace(folder=model), sources, train, **({"seq_len": 512} | data))


def unpack(rows):
    """Each stretch of some sequences: its ids, and the runs of them that are trained."""
    found = []
    for row in rows:
        ids, labels, count = row["input_ids"], row["labels"], row["tokens"]
        assert set(labels[max(count - 1, 0) :]) == {NO_LABEL}
        assert all(label in (NO_LABEL, after) for label, after in zip(labels, ids[1:], strict=False))
        starts = [at for at in range(count) if row["position_ids"][at] == 0]
        for start, end in itertools.pairwise([*starts, count]):
            assert labels[end - 1] == NO_LABEL
            assert row["position_ids"][start:end] == list(range(end - start))
            runs = itertools.groupby(labels[start:end], lambda label: label != NO_LABEL)
            found.append((ids[start:end], [list(run) for is_trained, run in runs if is_trained]))
    return sorted(found)


def fed(recipe, *arguments, **options):
    return unpack(batches(recipe, *arguments, **options))


def reference_tokenizer(folder):
    """transformers' tokenizer, with tokenizer.json as it stands."""
    from transformers import PreTrainedTokenizerFast  # noqa: PLC0415 - it takes seconds

    return PreTrainedTokenizerFast.from_pretrained(folder)


def reference_ids(tokenizer, record):
    """On the day that Keel tells templates it is."""
    with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = datetime.date(2025, 1, 1)
        settings = record.get("chat_template_kwargs", {})
        return tokenizer.apply_chat_template(
            record["messages"], tools=record.get("tools"), return_dict=False, **settings
        )


def jinja_ids(tokenizer, record):
    """With the turns as they stand, where apply_chat_template would drop a null content."""
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = json.dumps
    text = environment.from_string(tokenizer.chat_template).render(record | tokenizer.special_tokens_map)
    return tokenizer.encode(text, add_special_tokens=False)


def trained_texts(tokenizer, found, records, closing=""):
    """For each record, the text of each trained run. The ids must be transformers', then `closing`'s."""
    more = tokenizer.encode(closing, add_special_tokens=False)
    expected = [reference_ids(tokenizer, record) + more for record in records]
    assert [ids for ids, _ in found] == sorted(expected)
    runs = {tuple(ids): runs for ids, runs in found}
    decode = tokenizer.backend_tokenizer.decode
    return [[decode(run, skip_special_tokens=False) for run in runs[tuple(ids)]] for ids in expected]


def give_template(folder, template, markers=(), **keys):
    """Makes a model's folder that of a chat model, by other means than Keel's."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(list(markers))
    tokenizer.save(str(folder / "tokenizer.json"))
    # The rest of config.json has only to be a model's.
    shape = json.loads((ROOT / "tests/fixtures/tiny-llama/config.json").read_text())
    eos = tokenizer.token_to_id(keys.get("eos_token", "</s>"))
    shape |= {"eos_token_id": eos, "vocab_size": max(shape["vocab_size"], tokenizer.get_vocab_size())}
    (folder / "config.json").write_text(json.dumps(shape))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": template} | keys))
    return folder
