"""Tells a signal that was sent to a whole job from one that was sent to this process alone.

A signal does not say which it is. A script that got it twice could be cut short while it saves.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Sequence

# For each signal's number that it reads, it takes that signal and answers whether it was pending.
_CODE = """
import os, signal
while asked := os.read(0, 1):
    os.write(1, b"y" if asked[0] in signal.sigpending() and signal.sigwait(asked) else b"n")
"""
_DELAY_S = 0.05  # Slurm and systemd signal the processes of a job one after another.


class Sentinel:
    """An idle sibling of the script, which gets a signal only if the whole job does."""

    def __init__(self, signals: Collection[signal.Signals], command: Sequence[str]) -> None:
        """It carries the script's `command`, so that `pkill -f SCRIPT` finds it too."""
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _CODE, *command],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, signals),
        )

    def has_reached(self, script: int, number: int) -> bool:
        """Returns whether the process `script` was sent the signal that this one has just got."""
        assert self._process.stdin and self._process.stdout
        time.sleep(_DELAY_S)
        with contextlib.suppress(OSError):  # One of the two has ended.
            self._process.stdin.write(bytes([number]))
            return self._process.stdout.read(1) == b"y" and os.getpgid(script) == os.getpgrp()
        return False

    def close(self) -> None:
        self._process.communicate()
