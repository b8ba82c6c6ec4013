"""Installs packages from conda-forge: `python conda_forge.py PREFIX PACKAGE ...`."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


def install(prefix: Path, *packages: str) -> None:
    async def solve_and_install() -> None:
        found = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=found)
        await rattler.install(records, target_prefix=prefix.resolve(), show_progress=False)

    asyncio.run(solve_and_install())


if __name__ == "__main__":
    install(Path(sys.argv[1]), *sys.argv[2:])
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
