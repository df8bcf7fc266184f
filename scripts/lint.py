"""Checks the format, the includes and the static analysis of C++, Python and shell files."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from includes import included_files, wrong_includes
from tidy import Tidy

ROOT = Path(__file__).resolve().parents[1]
SOURCE_FOLDERS = ("src", "tests", "bench", "scripts", "examples", "monitoring")
CPP_SUFFIXES = (".cpp", ".h", ".cu", ".cuh")


def project_files() -> list[Path]:
    found = [file for folder in SOURCE_FOLDERS for file in (ROOT / folder).rglob("*") if file.is_file()]
    return sorted([*found, ROOT / "run", ROOT / ".ci" / "run"])


def program(command: list[str], files: list[Path]) -> Iterator[str]:
    """What a program prints if it fails on `files`."""
    if not files:
        return
    names = [str(file.relative_to(ROOT)) for file in files]
    result = subprocess.run([*command, *names], cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        yield (result.stdout + result.stderr).rstrip()


def sources_to_analyse(chosen: list[Path], everything: list[Path]) -> list[Path]:
    """The chosen sources, and for each chosen header that none of them includes, a source that does."""
    sources = [file for file in chosen if file.suffix == ".cpp"]
    covered = {file for source in sources for file in included_files(source, ROOT)}
    for header in (file for file in chosen if file.suffix == ".h" and file not in covered):
        users = (
            file for file in everything if file.suffix == ".cpp" and header in included_files(file, ROOT)
        )
        sources += sorted(users, key=lambda file: file != header.with_suffix(".cpp"))[:1]
    return list(dict.fromkeys(sources))


def checks(chosen: list[Path], everything: list[Path], fix: bool) -> dict[str, Callable[[], Iterable[str]]]:
    """The checks by name, the quick ones first. Each gives its findings."""
    cpp = [file for file in chosen if file.suffix in CPP_SUFFIXES]
    python = [file for file in chosen if file.suffix == ".py"]
    typed = [file for file in python if not file.is_relative_to(ROOT / "tests")]
    shell = [file for file in chosen if file.suffix == ".sh" or file.name == "run"]
    ruff = [sys.executable, "-m", "ruff"]
    tools = Path(os.environ["CMAKE_PREFIX_PATH"])
    tidy = Tidy(ROOT, tools, passed=tools.parent / "lint")
    return {
        "clang-format": lambda: program(["clang-format", *(["-i"] if fix else ["-n", "--Werror"])], cpp),
        "includes": lambda: (finding for file in cpp for finding in wrong_includes(file, ROOT)),
        "ruff format": lambda: program([*ruff, "format", *([] if fix else ["--diff"])], python),
        "ruff check": lambda: program([*ruff, "check", *(["--fix"] if fix else [])], python),
        "shellcheck": lambda: program(["shellcheck", "--external-sources"], shell),
        "mypy": lambda: program([sys.executable, "-m", "mypy", "--strict"], typed),
        "clang-tidy": lambda: tidy.findings(
            sources_to_analyse(cpp, everything), int(os.environ["KEEL_JOBS"])
        ),
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run lint", description=__doc__)
    parser.add_argument("--fix", action="store_true", help="format the files and apply ruff's safe fixes")
    parser.add_argument("paths", nargs="*", type=Path, metavar="FILE", help="files or folders; default: all")
    arguments = parser.parse_args()
    everything = project_files()
    chosen = set()
    for path in arguments.paths or [ROOT]:
        inside = {file for file in everything if file.is_relative_to(path.resolve())}
        if not inside:
            parser.error(f"{path} is not a file or folder under {', '.join(SOURCE_FOLDERS)}")
        chosen |= inside

    failed = []
    for name, check in checks(sorted(chosen), everything, arguments.fix).items():
        start = time.monotonic()
        for finding in check():
            print(finding, flush=True)
            failed.append(name)
        print(
            f"{name}: {'FAILED' if name in failed else 'passed'} ({time.monotonic() - start:.1f}s)",
            flush=True,
        )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
