"""Precompiles the libraries' headers for clang-tidy, which otherwise spends half its time parsing them."""

import fcntl
import hashlib
import subprocess
from pathlib import Path

STANDARD = [
    "algorithm",
    "array",
    "chrono",
    "filesystem",
    "functional",
    "map",
    "memory",
    "optional",
    "set",
    "span",
    "string",
    "vector",
]
# Each goes in only for the sources that use it.
HEAVY = ["fmt/format.h", "nlohmann/json.hpp", "gmock/gmock.h", "gtest/gtest.h", "ATen/core/Tensor.h"]
# Other macros are one target's own, and do not change these headers.
SHARED_MACROS = ("-DNDEBUG", "-DFMT_SHARED")


def precompiled(folder: Path, packages: list[str], flags: list[str], texts: list[str]) -> list[str]:
    """The flags that give a source its precompiled headers. `texts` are its own and its project headers'."""
    heavy = [name for name in HEAVY if any(f"#include <{name}>" in text for text in texts)]
    if not heavy:
        return []
    flags = [flag for flag in flags if flag in SHARED_MACROS or not flag.startswith(("-D", "-I"))]
    stem = folder / hashlib.sha256(repr((packages, flags, heavy)).encode()).hexdigest()[:24]
    header, compiled = stem.with_suffix(".h"), stem.with_suffix(".pch")
    folder.mkdir(parents=True, exist_ok=True)
    with open(stem.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not compiled.exists():
            header.write_text("".join(f"#include <{name}>\n" for name in STANDARD + heavy))
            options = ["-x", "c++-header", "-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp"]
            subprocess.run(["clang++-22", *options, *flags, str(header), "-o", str(compiled)], check=True)
    return ["-include-pch", str(compiled)]
