"""llama.cpp, through its programs and its C library, and models for it that need no PyTorch to make."""

import ctypes
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer

from support.programs import BUILD, keel

PREFIX = Path(sys.prefix)
# What each program logs once its results are out.
LAST_WORDS = {"llama-completion": b"total time", "llama-perplexity": b"Final estimate"}


def export(model, out, *options):
    keel("export", model, "--format", "gguf", "--out", out, *options)
    return out


def run(program, file, *arguments):
    command = [PREFIX / "bin" / program, "-m", file, "-t", 1, *arguments]
    result = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        stdin=subprocess.DEVNULL,
        env=os.environ | {"LD_PRELOAD": str(BUILD / "llama-flush.so")},
    )
    assert result.returncode == 0 and LAST_WORDS[program] in result.stderr, result.stderr[-2000:]
    return result


def complete(file, prompt, count, f32_cache=False):
    """The bytes of the greedy continuation."""
    options = ["--temp", 0, "-c", 256, "-no-cnv", "--no-display-prompt", "--no-warmup", "--fit", "off"]
    if f32_cache:
        options += ["-ctk", "f32", "-ctv", "f32", "-fa", "off"]
    return run("llama-completion", file, "-p", prompt, "-n", count, *options).stdout.removesuffix(b"\n\n")


class Defaults(ctypes.Structure):
    """Has room for either of the library's structures of parameters, and names a few of a context's."""

    _fields_ = [
        ("size", ctypes.c_uint32),
        ("batching", ctypes.c_uint32 * 10),
        ("flash_attention", ctypes.c_int32),
        ("rope_and_callback", ctypes.c_uint64 * 6),
        ("cache_types", ctypes.c_int32 * 2),
        ("rest", ctypes.c_uint64 * 52),
    ]


class Batch(ctypes.Structure):
    _fields_ = [("tokens", ctypes.c_int32), ("arrays", ctypes.c_void_p * 6)]


POINTER, INT, BOOL, TEXT = ctypes.c_void_p, ctypes.c_int32, ctypes.c_bool, ctypes.c_char_p
LOGGER = ctypes.CFUNCTYPE(None, INT, TEXT, POINTER)
# The result, then the arguments.
SIGNATURES = {
    "log_set": [None, LOGGER, POINTER],
    "model_default_params": [Defaults],
    "context_default_params": [Defaults],
    "model_load_from_file": [POINTER, TEXT, Defaults],
    "model_free": [None, POINTER],
    "model_get_vocab": [POINTER, POINTER],
    "model_n_ctx_train": [INT, POINTER],
    "model_chat_template": [TEXT, POINTER, TEXT],
    "init_from_model": [POINTER, POINTER, Defaults],
    "free": [None, POINTER],
    "set_n_threads": [None, POINTER, INT, INT],
    "batch_get_one": [Batch, POINTER, INT],
    "decode": [INT, POINTER, Batch],
    "get_logits": [ctypes.POINTER(ctypes.c_float), POINTER],
    "tokenize": [INT, POINTER, TEXT, INT, POINTER, INT, BOOL, BOOL],
    "token_to_piece": [INT, POINTER, INT, POINTER, INT, INT, BOOL],
    "vocab_is_eog": [BOOL, POINTER, INT],
    **{f"vocab_{name}": [INT, POINTER] for name in ("n_tokens", "bos", "eos", "eot", "pad")},
}
LOG = []


@LOGGER
def keep_message(_level, text, _data):
    LOG[:] = [*LOG[-5:], text]


@functools.cache
def library():
    loaded = ctypes.CDLL(PREFIX / "lib" / "libllama.so")
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(loaded, f"llama_{name}")
        function.restype, function.argtypes = result, arguments
    loaded.llama_log_set(keep_message, None)
    loaded.llama_backend_init()
    return loaded


class Loaded:
    """A GGUF file as llama.cpp understands it."""

    def __init__(self, file):
        self.api = api = library()
        self.model = api.llama_model_load_from_file(bytes(file), api.llama_model_default_params())
        assert self.model, LOG
        self.vocabulary = api.llama_model_get_vocab(self.model)
        self.size = api.llama_vocab_n_tokens(self.vocabulary)
        self.context = api.llama_model_n_ctx_train(self.model)

    def __del__(self):
        self.api.llama_model_free(self.model)

    def encode(self, text):
        data = text.encode()
        ids = (INT * (4 * len(data) + 8))()
        return ids[: self.api.llama_tokenize(self.vocabulary, data, len(data), ids, len(ids), True, True)]

    def pieces(self, ids):
        """The bytes that generating these ids prints."""
        room = ctypes.create_string_buffer(1024)
        sizes = (self.api.llama_token_to_piece(self.vocabulary, i, room, len(room), 0, False) for i in ids)
        return b"".join(room[:size] for size in sizes)

    def marker(self, name):
        return getattr(self.api, f"llama_vocab_{name}")(self.vocabulary)

    def stops(self):
        return {i for i in range(self.size) if self.api.llama_vocab_is_eog(self.vocabulary, i)}

    def template(self, name=None):
        text = self.api.llama_model_chat_template(self.model, name and name.encode())
        return text and text.decode()

    def logits(self, ids, context_size=512, f32_cache=False):
        api = self.api
        parameters = api.llama_context_default_params()
        parameters.size = context_size
        if f32_cache:
            # Flash attention would round the keys and values all the same.
            parameters.cache_types, parameters.flash_attention = (0, 0), 0
        context = api.llama_init_from_model(self.model, parameters)
        assert context, LOG
        api.llama_set_n_threads(context, 1, 1)
        rows = []
        for one in map(INT, ids):
            assert api.llama_decode(context, api.llama_batch_get_one(ctypes.byref(one), 1)) == 0, LOG
            rows.append(np.ctypeslib.as_array(api.llama_get_logits(context), (self.size,)).copy())
        api.llama_free(context)
        return np.stack(rows)


def add_weights(folder, width=8, spare_rows=0, **keys):
    """Makes a folder that has a tokenizer into a random Llama of one block."""
    rows = Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab_size() + spare_rows
    config = {
        "model_type": "llama",
        "vocab_size": rows,
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "tie_word_embeddings": True,
        "eos_token_id": 1,
    }
    (folder / "config.json").write_text(json.dumps(config | keys))
    matrices = [f"self_attn.{x}_proj" for x in "qkvo"] + [f"mlp.{x}_proj" for x in ("gate", "up", "down")]
    shapes = {"embed_tokens": (rows, width), "norm": (width,)}
    shapes |= {f"layers.0.{name}": (width, width) for name in matrices}
    shapes |= {f"layers.0.{name}_layernorm": (width,) for name in ("input", "post_attention")}
    rng = np.random.default_rng(0)
    tensors = {
        f"model.{k}.weight": rng.normal(0, 0.3, shape).astype(np.float32) for k, shape in shapes.items()
    }
    save_file(tensors, folder / "model.safetensors")
    return folder
