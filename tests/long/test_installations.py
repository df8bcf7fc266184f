"""The installations of docs/install.md, each built from a clone that is gone before Keel runs."""

import os
import shutil

import pytest

from support.data_rules import documents
from support.hub_user import MODEL, contents
from support.mock_hub import MockHub
from support.programs import CACHE, ROOT, keel, run
from support.reference import assert_tensors_agree, changes_of, load_model, text_parameters
from support.runs import Run

# isort: split
# After PyTorch, which cannot use the system's older libstdc++ that pyarrow would load.
import pyarrow as pa
import pyarrow.parquet as pq

PACKAGING = CACHE / "packaging"
SYSTEM_PATH = "/usr/bin:/bin"


def with_run(clone, prefix):
    run(clone / "run", "install", prefix)


def as_conda_package(clone, prefix):
    install = 'maintain "$1" satisfy "$1" packaging/environment.yml install_packages "$1"'
    run("bash", "-euc", f"source scripts/environments.sh; {install}", "bash", PACKAGING, cwd=ROOT)
    channel = clone.parent / "channel"
    # With paths relative to the build folder, one run's objects serve the next. The prefix, which two files
    # get as a macro, stays part of their key.
    ccache = [
        str(CACHE / "env" / "bin" / "ccache"),
        f"cache_dir={run(CACHE / 'env' / 'bin' / 'ccache', '--get-config', 'cache_dir').strip()}",
        f"base_dir={channel}",
        "hash_dir=false",
        "compiler_check=content",
        "sloppiness=pch_defines,time_macros,include_file_mtime,include_file_ctime",
    ]
    env = os.environ | {
        "PATH": f"{PACKAGING}/bin:{SYSTEM_PATH}",
        "CPU_COUNT": os.environ.get("KEEL_JOBS", "2"),
        "CMAKE_CXX_COMPILER_LAUNCHER": ";".join(ccache),
    }
    recipe = ["--recipe", "packaging/conda", "--channel", "conda-forge", "--output-dir", channel]
    run("rattler-build", "build", *recipe, cwd=clone, env=env)
    channels = ["--override-channels", "-c", channel, "-c", "conda-forge"]
    # A micromamba that is part of an environment otherwise trusts only that environment's certificates.
    trusted = ["--cacert-path", env["SSL_CERT_FILE"]] if "SSL_CERT_FILE" in env else []
    run("micromamba", "create", "--yes", "--prefix", prefix, *channels, *trusted, "keel", env=env)


@pytest.fixture(params=[with_run, as_conda_package])
def prefix(request, tmp_path):
    """The origin has one commit of the working tree, so that changes are tested before they are committed."""
    work, prefix = tmp_path / "work", tmp_path / "prefix"
    origin = work / "origin.git"
    run("git", "init", "--bare", origin)
    git = ["git", "--git-dir", origin, "--work-tree", ROOT, "-c", "user.name=test", "-c", "user.email=test"]
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "The working tree", cwd=ROOT)
    commit = run(*git, "rev-parse", "--short", "HEAD").strip()
    run("git", "clone", origin.as_uri(), work / "keel")
    request.param(work / "keel", prefix)
    shutil.rmtree(work)
    version = keel("--version").stdout.split()[1]
    assert run(prefix / "bin" / "keel", "--version").startswith(f"keel {version} (commit {commit})")
    yield prefix
    shutil.rmtree(prefix)


def test_it_trains_on_two_ranks_as_the_checkout_s_build_does(prefix, tmp_path, model):
    """A download, Parquet and MPI each need a file that Keel looks for only when it runs."""
    texts = documents(120)
    for name in ("expected", "found"):
        (tmp_path / name).mkdir()
    expected = Run(tmp_path / "expected", str(model), {"parallel.data": 2}, texts)
    expected.train()

    found = Run(tmp_path / "found", MODEL, {"parallel.data": 2}, texts)
    found.corpus.unlink()
    pq.write_table(pa.table({"text": texts}), found.folder / "text.parquet")
    with MockHub() as hub:
        hub.publish(MODEL, contents(model))
        env = {"PATH": f"{prefix}/bin:{SYSTEM_PATH}", "HOME": str(found.folder), "HF_ENDPOINT": hub.url}
        parquet = ["--set", "data.source.text.files=text.parquet"]
        run("keel", "train", "recipe.toml", *parquet, cwd=found.folder, env=env)

    (start,) = found.events("start")
    assert start["layout"].startswith("2 ranks")
    assert start["device"] == expected.events("start")[0]["device"]
    for key in ("loss", "grad_norm"):
        assert found.metrics(key) == pytest.approx(expected.metrics(key), rel=1e-5)
    initial = {name: tensor.detach() for name, tensor in text_parameters(load_model(model)).items()}
    assert_tensors_agree(changes_of(found, initial), changes_of(expected, initial), 3e-4)
