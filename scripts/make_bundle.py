"""Packs the sources, and the libraries that they need beside LibTorch, for scripts/offline-gpu.sh.

Run it after ./run build: python3 scripts/make_bundle.py keel-bundle.tar.gz
"""

import argparse
import io
import json
import os
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIMIT_BYTES = 60_000_000
# libstdcxx, because the others were built with a newer one than a host may have.
PACKAGES = {
    "cli11", "fmt", "gmock", "gtest", "libhwy", "libstdcxx", "libutf8proc", "libzlib", "nlohmann_json",
    "pcre2", "pkg-config", "rapidcheck", "simdjson", "tomlplusplus", "xxhash", "zlib", "zstd",
}  # fmt: skip
WANTED = ("include/", "lib/", "share/cmake/", "share/pkgconfig/", "share/rapidcheck/", "bin/pkg-config.bin")


def library_files(environment: Path) -> Iterator[str]:
    records = [json.loads(file.read_text()) for file in environment.glob("conda-meta/*.json")]
    if missing := PACKAGES - {record["name"] for record in records}:
        raise SystemExit(f"{environment} lacks {', '.join(sorted(missing))}; run ./run build first")
    for record in records:
        if record["name"] in PACKAGES:
            yield from (name for name in record["files"] if name.startswith(WANTED))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    environment = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "keel" / "env"
    sources = subprocess.check_output(
        ["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=ROOT, text=True
    )

    with tarfile.open(out, "w:gz") as bundle:
        for name in filter(None, sources.split("\0")):
            if (ROOT / name).exists() and (ROOT / name).resolve() != out.resolve():
                bundle.add(ROOT / name, f"keel/{name}")
        for name in library_files(environment):
            entry = bundle.gettarinfo(environment / name, f"keel/bundled/{name}")
            content = (environment / name).read_bytes() if entry.isfile() else b""
            # These name the folder that they were installed in.
            if name.endswith(".pc"):
                content = content.replace(bytes(environment), b"${pcfiledir}/../..")
            entry.size = len(content)
            bundle.addfile(entry, io.BytesIO(content))
    size = out.stat().st_size
    if size > LIMIT_BYTES:
        raise SystemExit(
            f"{out} has {size / 1e6:.0f} MB, more than {LIMIT_BYTES / 1e6:.0f}; remove stray files"
        )
    print(f"Wrote {size / 1e6:.1f} MB. On the GPU host: tar xf {out.name} && keel/scripts/offline-gpu.sh")


if __name__ == "__main__":
    main()
