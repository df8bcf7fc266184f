"""What the C++ files include, and the rule that includes point one way."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*([<"])([^>"]+)[>"]')
ENGINE_ONLY = re.compile(r"(ATen|c10|torch)/|(mpi|nccl)\.h$")
# The folders of src/ from which each may include.
ALLOWED = {
    "core": ("core",),
    "engine": ("engine", "core"),
    "cluster": ("cluster", "core"),
    "cli": ("cli", "cluster", "core"),
}


@functools.cache
def includes_of(file: Path) -> list[tuple[int, str]]:
    """Each included name with its line number."""
    lines = enumerate(file.read_text(encoding="utf-8", errors="replace").split("\n"), 1)
    return [(number, match[2]) for number, line in lines if (match := INCLUDE.match(line))]


def included_files(file: Path, root: Path) -> set[Path]:
    """`file` and all of the project's files that it includes, however indirectly."""
    found = {file}
    waiting = [file]
    while waiting:
        current = waiting.pop()
        for _, name in includes_of(current):
            for path in (folder / name for folder in (current.parent, root / "src", root / "tests")):
                if path.is_file() and path.resolve() not in found:
                    found.add(path.resolve())
                    waiting.append(path.resolve())
    return found


def wrong_includes(file: Path, root: Path) -> Iterator[str]:
    """A message for each include of `file` that breaks the rule."""
    place = file.relative_to(root)
    if place.parts[0] != "src":
        return
    layer = place.parts[1]
    if layer not in ALLOWED:
        yield f"{place}: is in none of the folders {', '.join(ALLOWED)}; move it into one"
        return
    for number, name in includes_of(file):
        parts = name.split("/")
        if ".." in parts:
            yield f"{place}:{number}: includes {name}; write the path from src/"
        elif parts[0] in ALLOWED and parts[0] not in ALLOWED[layer]:
            yield f"{place}:{number}: includes {name}; {layer} may include only {', '.join(ALLOWED[layer])}"
        elif ENGINE_ONLY.match(name) and layer != "engine":
            yield f"{place}:{number}: includes {name}; only src/engine may see ATen, MPI or NCCL"
