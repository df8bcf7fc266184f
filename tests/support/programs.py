"""Where the built programs and the public data are, and how tests call them."""

import json
import os
import resource
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("KEEL_BUILD", ROOT / "build"))
SHARED = ROOT.parent / "shared" / "data"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "keel"


def keel(*arguments, status=0, env=None, **options):
    """Runs keel, checks its exit status and returns the finished process."""
    result = subprocess.run(
        [BUILD / "keel", *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, **(env or {})},
        check=False,
        **options,
    )
    assert result.returncode == status, result.stderr
    return result


def run(*command, **options):
    """Runs another program, which must succeed, and returns its output."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-6000:]
    return result.stdout


def limit_memory(mib, pid=0):
    """Limits a process's address space, except under a sanitizer, which reserves terabytes."""
    if not os.environ.get("KEEL_SANITIZED"):
        resource.prlimit(pid, resource.RLIMIT_AS, (mib * 2**20, mib * 2**20))


def open_files(soft, hard):
    """A `preexec_fn` that limits them."""
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def keel_json(*arguments, **options):
    """The objects that keel prints with --json."""
    return json_lines(keel(*arguments, "--json", **options).stdout)


def refusal(*arguments, **options):
    """The message with which keel refuses bad input."""
    return keel(*arguments, status=2, **options).stderr
