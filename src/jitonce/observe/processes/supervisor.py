"""Runs a script in a child, and stands in for it, so that a report follows however it ends."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from jitonce.observe.processes.child import SUPERVISOR

_PASSED_ON = ("SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
_TYPED = ("SIGINT", "SIGQUIT")  # A terminal sends these to the script too.
_BLINDING = ("-I", "-E", "-S")  # Python would not run `sitecustomize`.


def run(arguments: Sequence[str], on_start: Callable[[int], None]) -> int:
    """Runs Python with `arguments`. The exit status, or minus the signal that ended it."""
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    command = [sys.executable, *(flag for flag in flags if flag not in _BLINDING), *arguments]
    environment = {**os.environ, SUPERVISOR: str(os.getpid())}
    script = subprocess.Popen(command, env=environment, close_fds=False)
    on_start(script.pid)

    def pass_on(number: int, _: object) -> None:
        if not (signal.Signals(number).name in _TYPED and _has_the_terminal()):
            script.send_signal(number)

    for name in _PASSED_ON:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), pass_on)
    return script.wait()


def _has_the_terminal() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def exit_like(status: int) -> NoReturn:
    """Ends this process as the script ended. A crash only gives the number that a shell would."""
    if status in (-signal.SIGTERM, -signal.SIGHUP):
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)
