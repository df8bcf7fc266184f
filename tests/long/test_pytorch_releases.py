"""The oldest and the newest PyTorch that docs/install.md names. Each wheel brings about 6 GB of libraries."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from support.programs import CACHE, ROOT, run

# CUDA's headers include some of its compiler's.
COMPILER_HEADERS = {
    "2.10": ["nvidia-cuda-nvcc-cu12==12.8.*", "nvidia-cuda-cccl-cu12==12.8.*"],
    "2.16": ["nvidia-cuda-crt", "nvidia-cuda-cccl"],
}
CUDA_SOURCES = ["comm/c10d/vendor_nccl.cpp", "cuda/cuda_kernels.cpp"]


@pytest.fixture(scope="module", params=COMPILER_HEADERS)
def release(request):
    """The folder of its wheels, and a build against it without MPI."""
    wheels, build = CACHE / f"torch-{request.param}", ROOT / f"build-torch-{request.param}"
    if not wheels.exists():
        staged = wheels.with_name(wheels.name + ".new")
        pip = [sys.executable, "-m", "pip", "install", "--upgrade", "--no-compile", "--target", staged]
        run(*pip, f"torch=={request.param}.*", *COMPILER_HEADERS[request.param])
        staged.rename(wheels)
    options = [f"-DTORCH_INCLUDE_DIR={wheels}/torch/include", "-DKEEL_MPI=OFF"]
    run("cmake", "--preset", "default", "-B", build, *options, cwd=ROOT)
    run("cmake", "--build", build, "--target", "keel", "-j", os.environ.get("KEEL_JOBS", "2"))
    assert f"LibTorch: {request.param}." in run(build / "keel", "--version")
    return wheels, build


def test_layouts_on_its_gloo(release):
    tests = ["parallel/test_layouts.py", "-k", "gloo or three_layouts or long_documents"]
    environment = os.environ | {"KEEL_BUILD": str(release[1])}
    run(sys.executable, "-m", "pytest", "-q", *tests, cwd=ROOT / "tests", env=environment)


def symbols(option, *files):
    lines = run("nm", option, *(["-D"] if files[0].suffix == ".so" else []), *files).splitlines()
    return {line.split()[-1].split("@")[0] for line in lines if " " in line}


@pytest.mark.parametrize("source", CUDA_SOURCES)
def test_the_cuda_code_compiles_and_its_libraries_have_what_it_calls(release, source, tmp_path):
    wheels, build = release
    commands = json.loads((build / "compile_commands.json").read_text())
    [words] = [shlex.split(one["command"]) for one in commands if "c10d" in Path(one["file"]).name]
    headers = [f"-isystem{folder}" for folder in wheels.glob("nvidia/*/include")]
    flags = words[: words.index("-o")]
    run(*flags, *headers, "-c", ROOT / "src" / "engine" / source, "-o", tmp_path / "one.o", cwd=build)
    # These are the namespaces at, c10 and c10d, as the compiler spells them.
    called = {
        name
        for name in symbols("-u", tmp_path / "one.o")
        if name.lstrip("_ZNKTV").startswith(("2at", "3c10", "4c10d"))
    }
    assert called
    assert called - symbols("--defined-only", *(wheels / "torch" / "lib").glob("lib[tc]*.so")) == set()
