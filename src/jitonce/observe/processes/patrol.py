"""Finds the descendants of this process that are at work with JAX and are not being followed."""

import contextlib
import os

MIN_CPU_S = 0.03  # between two looks. A process that only waits takes less.


def has_children() -> bool:
    """Takes a microsecond, where a list of them takes milliseconds."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    except AttributeError:
        pass
    return True


class Patrol:
    def __init__(self) -> None:
        self.followed: set[int] = set()
        self._cpu_seconds: dict[int, float] = {}  # of the others, at the last look

    def at_work(self) -> dict[int, str]:
        """The command of each that was not known to be followed when the look began."""
        self.followed = set(filter(_exists, self.followed))
        if not has_children():
            return {}
        import psutil  # here, since most programs have no children

        earlier, self._cpu_seconds, found = self._cpu_seconds, {}, {}
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error, OSError):
                if process.pid not in self.followed and _has_loaded_jax(process.pid):
                    seconds = self._cpu_seconds[process.pid] = sum(process.cpu_times()[:2])
                    if seconds - earlier.get(process.pid, seconds) >= MIN_CPU_S:
                        program, *arguments = process.cmdline() or [process.name()]
                        found[process.pid] = " ".join([os.path.basename(program), *arguments])
        return found


def _exists(process: int) -> bool:
    return os.path.exists(f"/proc/{process}")


def _has_loaded_jax(process: int) -> bool:
    with open(f"/proc/{process}/maps", "rb") as maps:
        return b"/jaxlib/" in maps.read()
