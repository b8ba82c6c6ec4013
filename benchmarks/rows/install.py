"""asv's install command: the row's complete pins, then the project, with no resolving.

Pins in asv's own `req` do not hold: it installs them one at a time, and its default install
command then upgrades JAX without a word.
"""

import os
import subprocess
import sys
from pathlib import Path

suffix = "-cuda" if os.environ.get("JITONCE_DEVICE") == "gpu" else ""
pins = Path(__file__).with_name(f"jax-{os.environ['JAX']}{suffix}.txt")
pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
subprocess.run([*pip, "--requirement", str(pins)], check=True)
subprocess.run([*pip, "--force-reinstall", sys.argv[1]], check=True)
