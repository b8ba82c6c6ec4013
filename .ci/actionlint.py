"""Checks the workflows with actionlint, from conda-forge if it is not on PATH."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import conda_forge

PREFIX = Path(".asv/tools").resolve()
WORKFLOWS = [*Path(".github/workflows").glob("*.yml"), Path("docs/jitonce.yml")]

os.environ["PATH"] += f"{os.pathsep}{PREFIX / 'bin'}"
if not shutil.which("actionlint"):
    conda_forge.install(PREFIX, "actionlint")
sys.exit(subprocess.call(["actionlint", *WORKFLOWS]))
