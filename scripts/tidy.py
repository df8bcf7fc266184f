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

from includes import included_files, includes_of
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
        elif word.startswith(("-D", "-U", "-I", "-O", "-std=", "-m", "-fopenmp")):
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


def sources_of(unit: Path, root: Path) -> list[Path]:
    """The sources that the build compiles as the file `unit`."""
    if unit.parent.name != "Unity":
        return [unit]
    return [root / name for _, name in includes_of(unit)]


class Tidy:
    def __init__(self, root: Path, tools: Path, passed: Path) -> None:
        self.root = root
        self.passed = passed
        self.commands: dict[Path, list[str]] = {}
        self.units: dict[Path, Path] = {}
        for listing in (root / build / "compile_commands.json" for build in ("build-cuda", "build")):
            for entry in json.loads(listing.read_text()) if listing.exists() else []:
                for source in sources_of(Path(entry["file"]), root):
                    self.commands[source] = shlex.split(entry["command"])
                    self.units[source] = Path(entry["file"])
        # The packages' names stand for clang-tidy's version and for every header outside the project.
        self.packages = sorted(path.name for path in tools.glob("conda-meta/*.json"))

    def flags(self, source: Path) -> list[str]:
        """A file that this build leaves out takes the flags of its nearest neighbour."""
        nearest = max(self.commands, key=lambda other: len(os.path.commonpath([other, source])))
        command = self.commands[nearest]
        return [*analysis_flags(command), *toolchain_flags(command[0]), f"-I{self.root / 'tests'}"]

    def marker(self, source: Path) -> Path:
        """The file whose existence says that `source`, as it is now, has passed."""
        settings = {folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(self.root)}
        files = sorted(included_files(source, self.root) | set(filter(Path.exists, settings)))
        contents = [(str(file), hashlib.sha256(file.read_bytes()).hexdigest()) for file in files]
        description = repr((self.packages, self.flags(source), contents)).replace(str(self.root), "")
        return self.passed / hashlib.sha256(description.encode()).hexdigest()

    def batches(self, sources: list[Path]) -> list[list[Path]]:
        """Those that have not passed yet, together where the build compiles them together."""
        found: dict[Path, list[Path]] = {}
        for source in sources:
            is_vendors = source.parent == self.root / "src/engine/cuda" or source.name.startswith("vendor_")
            if is_vendors and source not in self.commands:
                print(f"{source.name} is not analysed, as no build here has its accelerator's headers")
            elif not self.marker(source).exists():
                found.setdefault(self.units.get(source, source), []).append(source)
        return list(found.values())

    def findings_in(self, batch: list[Path]) -> list[str]:
        flags = self.flags(batch[0])
        markers = [self.marker(source) for source in batch]
        files = {file for source in batch for file in included_files(source, self.root)}
        texts = [file.read_text(errors="replace") for file in files]
        flags += precompiled(self.passed / "headers", self.packages, flags, texts)
        flags += [word for source in batch[:-1] for word in ("-include", str(source))]
        headers = "^" + re.escape(str(self.root)) + "/(src|tests|bench)/"
        command = ["clang-tidy", "--quiet", f"--header-filter={headers}", str(batch[-1]), "--", *flags]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if result.returncode == 0:
            self.passed.mkdir(parents=True, exist_ok=True)
            for marker in markers:
                marker.touch()
            return []
        report = result.stdout or f"{batch[-1]}: clang-tidy failed:\n{result.stderr}"
        findings = re.split(r"(?m)^(?=\S[^\n]*:\d+:\d+: error: )", report)
        return [finding.replace(f"{self.root}/", "").rstrip() for finding in findings if finding]

    def findings(self, sources: list[Path], jobs: int) -> Iterator[str]:
        """Each finding once, however many sources include the header that it is in."""
        seen = set()
        pool = ThreadPoolExecutor(jobs)
        try:
            for findings in pool.map(self.findings_in, self.batches(sources)):
                for finding in findings:
                    if (headline := finding.partition("\n")[0]) not in seen:
                        seen.add(headline)
                        yield finding
        finally:
            pool.shutdown(cancel_futures=True)
