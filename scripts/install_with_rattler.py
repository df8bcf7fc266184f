"""install_with_rattler.py FOLDER PACKAGE... installs from conda-forge on a machine that has only pip."""

import asyncio
import os
import re
import sys
from pathlib import Path

from rattler import PrefixRecord, VirtualPackage, install, solve


async def install_packages(folder: Path, packages: list[str]) -> None:
    present = [PrefixRecord.from_path(path) for path in folder.glob("conda-meta/*.json")]
    # rattler reads NAME=VERSION=BUILD only with spaces between the parts.
    specs = [re.sub(r"(?<![<>!=~])=(?!=)", " ", package) for package in packages]
    records = await solve(
        ["conda-forge"], specs, locked_packages=present, virtual_packages=VirtualPackage.detect()
    )
    await install(records, folder, installed_packages=present, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(install_packages(Path(sys.argv[1]), sys.argv[2:]))
    # One time in four, rattler's threads crash an interpreter that is shutting down, after the work is done.
    os._exit(0)
