import os
import sys

if sys.path[0] == os.getcwd():  # as `python -m` has it. A click.py of the user's may lie there.
    del sys.path[0]

from jitonce.cli import main

main(prog_name="jitonce")
