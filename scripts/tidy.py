"""Runs clang-tidy with the build's flags, and remembers by content which files passed."""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from includes import included_files
from tidy_headers import precompiled


def analysis_flags(command: list[str]) -> list[str]:
    """The flags of a GCC command that decide what the source means, less its precompiled header."""
    flags = []
    words = iter(command[1:])
    for word in words:
        if word in ("-isystem", "-include"):
            value = next(words)
            if "cmake_pch" not in value:
                flags += [word, value]
        elif word.startswith(("-D", "-U", "-I", "-std=", "-m", "-fopenmp")):
            flags.append(word)
    return flags


@functools.cache
def toolchain_flags(compiler: str) -> list[str]:
    """Makes Clang read the standard library that `compiler` uses."""

    def ask(question: str) -> str:
        return subprocess.check_output([compiler, question], text=True).strip()

    return [
        f"--target={ask('-dumpmachine')}",
        f"--sysroot={ask('-print-sysroot') or '/'}",
        f"--gcc-install-dir={Path(ask('-print-libgcc-file-name')).parent}",
        f"-idirafter{Path(compiler).parents[1] / 'include'}",
    ]


class Tidy:
    def __init__(self, root: Path, tools: Path, passed: Path) -> None:
        self.root = root
        self.passed = passed
        self.commands: dict[Path, list[str]] = {}
        for listing in (root / build / "compile_commands.json" for build in ("build-cuda", "build")):
            entries = json.loads(listing.read_text()) if listing.exists() else []
            self.commands |= {Path(entry["file"]): shlex.split(entry["command"]) for entry in entries}
        # The packages' names stand for clang-tidy's version and for every header outside the project.
        self.packages = sorted(path.name for path in tools.glob("conda-meta/*.json"))

    def flags(self, source: Path) -> list[str]:
        """A file that this build leaves out takes the flags of its nearest neighbour."""
        nearest = max(self.commands, key=lambda other: len(os.path.commonpath([other, source])))
        command = self.commands[nearest]
        return [*analysis_flags(command), *toolchain_flags(command[0]), f"-I{self.root / 'tests'}"]

    def marker(self, source: Path, flags: list[str]) -> Path:
        """The file whose existence says that `source`, as it is now, has passed."""
        settings = {folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(self.root)}
        files = sorted(included_files(source, self.root) | set(filter(Path.exists, settings)))
        contents = [(str(file), hashlib.sha256(file.read_bytes()).hexdigest()) for file in files]
        description = repr((self.packages, flags, contents)).replace(str(self.root), "")
        return self.passed / hashlib.sha256(description.encode()).hexdigest()

    def findings_in(self, source: Path) -> list[str]:
        if source.parent == self.root / "src" / "engine" / "cuda" and source not in self.commands:
            print(f"{source.name} is not analysed until ./run build cuda has been run")
            return []
        flags = self.flags(source)
        marker = self.marker(source, flags)
        if marker.exists():
            return []
        texts = [file.read_text(errors="replace") for file in included_files(source, self.root)]
        flags += precompiled(self.passed / "headers", self.packages, flags, texts)
        headers = "^" + re.escape(str(self.root)) + "/(src|tests|bench)/"
        command = ["clang-tidy", "--quiet", f"--header-filter={headers}", str(source), "--", *flags]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if result.returncode == 0:
            self.passed.mkdir(parents=True, exist_ok=True)
            marker.touch()
            return []
        report = result.stdout or f"{source}: clang-tidy failed:\n{result.stderr}"
        findings = re.split(r"(?m)^(?=\S[^\n]*:\d+:\d+: error: )", report)
        return [finding.replace(f"{self.root}/", "").rstrip() for finding in findings if finding]

    def findings(self, sources: list[Path], jobs: int) -> Iterator[str]:
        """Each finding once, however many sources include the header that it is in."""
        seen = set()
        pool = ThreadPoolExecutor(jobs)
        try:
            for findings in pool.map(self.findings_in, sources):
                for finding in findings:
                    if (headline := finding.partition("\n")[0]) not in seen:
                        seen.add(headline)
                        yield finding
        finally:
            pool.shutdown(cancel_futures=True)
