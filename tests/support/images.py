"""The smallest image that runs the built Keel. It lacks the conda environment, which is mounted into it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.kubernetes import TOOLS
from support.programs import BUILD, CACHE

LIBRARIES = CACHE / "env"


def make_root(root):
    """Fills the folder `root` with Keel, a shell, and the system's libraries that they load."""
    programs = {BUILD / name: "usr/local/bin" for name in ("keel", "keel-worker")}
    programs |= {Path(shutil.which(name)): "bin" for name in ("sh", "bash", "sleep")}
    for program, folder in programs.items():
        listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
        libraries = [Path(name) for name in re.findall(r"(/\S+) \(0x", listing)]
        files = {file: file.relative_to("/") for file in libraries if not file.is_relative_to(LIBRARIES)}
        for file, place in (files | {program: Path(folder, program.name)}).items():
            (root / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, root / place)
    for folder in ("etc", "tmp", "var/tmp", "dev", "proc", "sys", LIBRARIES.relative_to("/")):
        (root / folder).mkdir(parents=True, exist_ok=True)
    (root / "tmp").chmod(0o1777)
    return root


def apptainer_settings(image, monkeypatch):
    """The keys of a recipe that runs in `image`, with Apptainer on PATH."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{TOOLS}")
    if not (TOOLS / "apptainer").exists():
        pytest.skip(f"{TOOLS} is missing; ./run test installs it")
    # As for any user but root.
    probe = subprocess.run(
        ["apptainer", "exec", "--userns", image, "sh", "-c", ":"], capture_output=True, check=False
    )
    if probe.returncode != 0:
        pytest.skip(f"Apptainer does not run here: {probe.stderr}")
    return {"job.image": image, "job.runtime_options": ["--userns", f"--bind={LIBRARIES}"]}
