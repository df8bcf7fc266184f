"""Times the way from an edit to a runnable `keel`, for a change to one layer and for a new recipe key.

It edits a copy of the checkout, whose first build comes from ccache. Each edit adds a name that ccache has
never seen. A key gets its field and its reader's line; a file that would use it is rebuilt in any case.
"""

import argparse
import os
import re
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LAYER = "engine/layers/mlp.cpp"
# A table's header, its struct, its reader, and the reader's name for the struct.
TABLES = {
    "train": ("recipe/tables/train.h", "TrainRecipe", "recipe/tables/train.cpp", "train"),
    "optimizer": ("recipe/tables/optimizer.h", "OptimizerRecipe", "recipe/tables/optimizer.cpp", "optimizer"),
    "parallel": ("recipe/tables/parallel.h", "ParallelRecipe", "recipe/tables/parallel.cpp", "parallel"),
    "data": ("data/data_recipe.h", "DataRecipe", "recipe/tables/data.cpp", "recipe"),
    "model": ("recipe/tables/model.h", "ModelRecipe", "recipe/tables/model.cpp", "model"),
    "recovery": ("recipe/tables/recovery.h", "RecoveryRecipe", "recipe/tables/recovery.cpp", "recovery"),
    "job": ("recipe/tables/job.h", "JobRecipe", "recipe/tables/job.cpp", "job"),
}


def copy_checkout(folder: Path) -> None:
    names = subprocess.check_output(["git", "ls-files", "-coz", "--exclude-standard"], cwd=ROOT, text=True)
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)


def build(folder: Path, preset: str, **variables: str) -> tuple[int, float, float]:
    """The objects that were compiled, the seconds, and the CPU seconds."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    command = ["./run", "build", preset, "keel"]
    result = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(result.stdout + result.stderr)
    seconds, after = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return result.stdout.count("Building CXX"), seconds, cpu_seconds


def insert_before(file: Path, pattern: str, line: str) -> None:
    """Adds a line before the pattern's group."""
    text = file.read_text()
    match = re.search(pattern, text, re.DOTALL)
    if match is None:
        raise SystemExit(f"{file.name} has no `{pattern}`; update bench/rebuild.py")
    file.write_text(f"{text[: match.start(1)]}\n{line}{text[match.start(1) :]}")


def edit(source: Path, subject: str, name: str) -> None:
    if subject == "layer":
        insert_before(source / LAYER, r".*(\n}  // namespace)", f"extern const int {name} = 1;")
        return
    header, struct, reader, variable = TABLES[subject]
    insert_before(source / header, rf"struct {struct}\b[^;]*?{{.*?(\n}};)", f"  bool {name} = false;")
    line = f'  {variable}.{name} = table.boolean("{name}").value_or(false);'
    insert_before(source / reader, rf"(\n  return {variable};)", line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="*", help=f"layer, {', '.join(TABLES)} (default: all)")
    parser.add_argument("--preset", default="default")
    arguments = parser.parse_args()
    subjects = arguments.subjects or ["layer", *TABLES]
    if unknown := set(subjects) - {"layer", *TABLES}:
        parser.error(f"there is no subject {unknown.pop()}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        copy_checkout(folder)
        build(folder, arguments.preset)
        program = (
            folder / ("build" if arguments.preset == "default" else f"build-{arguments.preset}") / "keel"
        )
        print(
            f"{os.environ['KEEL_JOBS']} jobs\n{'edit':10} {'objects':>8} {'seconds':>8} {'CPU seconds':>12}"
        )
        for subject in subjects:
            name = f"probe_{time.time_ns()}"
            edit(folder / "src", subject, name)
            objects, seconds, cpu_seconds = build(folder, arguments.preset, CCACHE_READONLY="1")
            keys = subprocess.check_output([program, "complete", "train", "--set", f"{subject}."], text=True)
            if subject != "layer" and name not in keys:
                raise SystemExit(f"the rebuilt keel does not know {subject}.{name}")
            print(f"{subject:10} {objects:8} {seconds:8.1f} {cpu_seconds:12.1f}", flush=True)


if __name__ == "__main__":
    main()
