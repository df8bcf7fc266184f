"""The tokenizers and the corpus of the public data."""

import functools
import json

from tokenizers import Tokenizer, processors

from support import tokenizer_checks as checks
from support.programs import SHARED, json_lines

NAMES = ["gpt2", "granite3", "smollm2", "qwen3", "mistral-v0.1", "phi3-mini", "llama2", "llama3"]


def starting_with(tokenizer, token):
    return processors.TemplateProcessing(
        single=f"{token} $A", special_tokens=[(token, tokenizer.token_to_id(token))]
    )


def llama2():
    """Phi-3 has Llama 2's vocabulary. Many copies of Llama 2 mark their special tokens as normalized."""
    file = json.loads((SHARED / "models/phi3-mini/tokenizer.json").read_text())
    file["added_tokens"] = [
        {**token, "normalized": True, "rstrip": False} for token in file["added_tokens"][:3]
    ]
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.post_processor = starting_with(tokenizer, "<s>")
    return tokenizer


def llama3():
    """Llama 3's pipeline over Qwen's vocabulary."""
    tokenizer = checks.load(SHARED / "models/qwen3")
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = checks.byte_level(checks.isolate(checks.LLAMA3))
    tokenizer.model.ignore_merges = True
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(), starting_with(tokenizer, "<|im_start|>")]
    )
    return tokenizer


def folder_of(name, scratch):
    make = {"llama2": llama2, "llama3": llama3}.get(name)
    return checks.save(make(), scratch) if make else SHARED / "models" / name


@functools.cache
def corpus_texts():
    files = sorted(SHARED.glob("corpus/*.jsonl"))
    return [record["text"] for file in files for record in json_lines(file.read_text())]
