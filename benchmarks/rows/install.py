"""asv's install command: the row's complete pins, then the project, with no resolving.

Pins in asv's own `req` do not hold: it installs them one at a time, and its default install
command then upgrades JAX without a word.
"""

import os
import subprocess
import sys

import pin_files

pins = pin_files.path_for(os.environ)
pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
subprocess.run([*pip, "--requirement", str(pins)], check=True)
subprocess.run([*pip, "--force-reinstall", sys.argv[1]], check=True)
