"""Finds the descendants of this process that use JAX and are not being followed. Linux only."""

import builtins
import contextlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

_FEW_THREADS = 2  # A process in which JAX has started has more.

ProcessIdentity = tuple[int, bytes]


def identity_of(process: int) -> ProcessIdentity:
    """Returns a process's id, with a value that a fork inherits and `exec` replaces."""
    try:
        with builtins.open(f"/proc/{process}/auxv", "rb") as file:
            return process, file.read()
    except OSError:
        return process, b""


def descendants() -> list["psutil.Process"]:
    try:  # takes a microsecond, where the list takes milliseconds
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):
        return []
    import psutil  # here, since most programs have no children

    return psutil.Process().children(recursive=True)


def has_loaded_jax(process: "psutil.Process") -> bool:
    with contextlib.suppress(OSError), builtins.open(f"/proc/{process.pid}/maps", "rb") as maps:
        return b"/jaxlib/" in maps.read()
    return False


def command_of(process: "psutil.Process") -> str:
    with contextlib.suppress(Exception):  # It has ended.
        program, *arguments = process.cmdline()
        return " ".join([os.path.basename(program), *arguments])
    return f"process {process.pid}"


class UnfollowedScanner:
    def __init__(self) -> None:
        self.followed: set[ProcessIdentity] = set()
        self._cpu_seconds: dict[ProcessIdentity, float] = {}  # of the others, at the last scan

    def scan(self) -> dict[ProcessIdentity, str]:
        """Finds those that have loaded JAX since the last scan, or run it and have used the CPU.

        Returns the command line of each.
        """
        self.followed = {known for known in self.followed if identity_of(known[0]) == known}
        earlier, self._cpu_seconds, found = self._cpu_seconds, {}, {}
        for process in descendants():
            identity = identity_of(process.pid)
            if identity in self.followed or not has_loaded_jax(process):
                continue
            with contextlib.suppress(Exception):  # It has ended.
                seconds = self._cpu_seconds[identity] = sum(process.cpu_times()[:2])
                is_fork = identity[1] == identity_of(process.ppid())[1]
                is_running = process.num_threads() > _FEW_THREADS
                has_worked = is_running and seconds > earlier.get(identity, 0.0)
                is_unfollowed = has_worked or not (is_fork or identity in earlier)
                if is_unfollowed and identity_of(process.pid) == identity:
                    found[identity] = command_of(process)
        return found
