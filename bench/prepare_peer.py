"""One run of one of Keel's peers, for prepare.py. A fresh process, so that its caches are cold as Keel's are.

usage: prepare_peer.py PEER MODEL THREADS FILE...
"""

import functools
import hashlib
import importlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"

# The work that is timed as encoding. It returns a function that gives the ids, which is not timed.
Encode = Callable[[], Callable[[], Iterable[ArrayLike]]]


def describe(model: Path) -> dict[str, Any]:
    description: dict[str, Any] = json.loads((model / "tokenizer.json").read_bytes())
    return description


@functools.cache
def special_ids(model: Path) -> list[int]:
    return [token["id"] for token in describe(model)["added_tokens"] if token["special"]]


def digest(parts: Iterable[ArrayLike], model: Path) -> str:
    """Of the ids other than special tokens, since the peers add different ones."""
    ids = np.concatenate([np.asarray(part, dtype=np.uint32) for part in parts])
    return hashlib.sha256(ids[~np.isin(ids, special_ids(model))].tobytes()).hexdigest()


def read_texts(files: list[Path]) -> list[str]:
    return [json.loads(line)["text"] for file in files for line in file.read_bytes().splitlines()]


def tiktoken_pattern(description: dict[str, Any]) -> str:
    first = description["pre_tokenizer"] or {"type": None}
    first = first.get("pretokenizers", [first])[0]
    if first["type"] == "Split":
        return str(first["pattern"]["Regex"])
    if first["type"] == "ByteLevel":
        return GPT2_PATTERN
    raise RuntimeError("tiktoken takes one pattern over bytes, and no other pipeline")


def load_tokenizers(library: Any, model: Path, files: list[Path]) -> Encode:
    tokenizer = library.Tokenizer.from_file(str(model / "tokenizer.json"))
    texts = read_texts(files)

    def encode() -> Callable[[], Iterable[ArrayLike]]:
        encodings = tokenizer.encode_batch_fast(texts)
        return lambda: (encoding.ids for encoding in encodings)

    return encode


def load_gigatoken(library: Any, model: Path, files: list[Path]) -> Encode:
    tokenizer = library.Tokenizer(model / "tokenizer.json")

    def encode() -> Callable[[], Iterable[ArrayLike]]:
        rows = tokenizer.encode_files(library.JsonlFileSource(files))
        return lambda: [importlib.import_module("awkward").flatten(rows).to_numpy()]

    return encode


def load_tiktoken(library: Any, model: Path, files: list[Path]) -> Encode:
    description = describe(model)
    pattern = tiktoken_pattern(description)
    shifted = [byte for byte in range(256) if not chr(byte).isprintable() or byte == ord(" ")]
    unshift = {256 + index: byte for index, byte in enumerate(shifted)}
    ranks = {
        token.translate(unshift).encode("latin-1"): rank
        for token, rank in description["model"]["vocab"].items()
    }
    encoding = library.Encoding("bench", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    texts = read_texts(files)

    def encode() -> Callable[[], Iterable[ArrayLike]]:
        rows = encoding.encode_ordinary_batch(texts, num_threads=int(os.environ["RAYON_NUM_THREADS"]))
        return lambda: rows

    return encode


LOADERS = {"tokenizers": load_tokenizers, "gigatoken": load_gigatoken, "tiktoken": load_tiktoken}


def main() -> None:
    peer, model, threads, *files = sys.argv[1:]
    os.environ["RAYON_NUM_THREADS"] = threads
    library = importlib.import_module(peer)
    if peer == "gigatoken":
        # It would otherwise import this while it is timed.
        importlib.import_module("awkward")
    started = time.perf_counter()
    try:
        encode = LOADERS[peer](library, Path(model), [Path(file) for file in files])
    except RuntimeError as error:
        print(json.dumps({"refusal": str(error).splitlines()[0]}))
        return
    loaded = time.perf_counter()
    ids = encode()
    ended = time.perf_counter()
    print(
        json.dumps({"encode": ended - loaded, "total": ended - started, "digest": digest(ids(), Path(model))})
    )


if __name__ == "__main__":
    main()
