"""Checks the workflows with actionlint, from conda-forge if it is not on PATH."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import rattler

PREFIX = Path(".asv/tools").resolve()
WORKFLOWS = [*Path(".github/workflows").glob("*.yml"), Path("docs/jitonce.yml")]


async def install() -> None:
    records = await rattler.solve(
        ["conda-forge"], ["actionlint"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, target_prefix=PREFIX, show_progress=False)


os.environ["PATH"] += f"{os.pathsep}{PREFIX / 'bin'}"
if not shutil.which("actionlint"):
    asyncio.run(install())
sys.exit(subprocess.call(["actionlint", *WORKFLOWS]))
