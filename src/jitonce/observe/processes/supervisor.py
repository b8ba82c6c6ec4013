"""Runs a script in a child and passes signals on, so that a report follows however it ends."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from jitonce.observe import hub
from jitonce.observe.findings import unwatched
from jitonce.observe.processes import children, launching, unfollowed
from jitonce.observe.processes.sentinel import Sentinel


def _signals(*names: str) -> set[signal.Signals]:
    """Returns those of the named signals that this system has. Windows has few."""
    return {getattr(signal, name) for name in names if hasattr(signal, name)}


_PASSED_ON = _signals("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM")
_ENDING = _signals("SIGTERM", "SIGHUP", "SIGINT")
_SET_SIGNAL_AT_PARENTS_DEATH, _ADOPT_ORPHANS = 1, 36  # of Linux's `prctl`
_GRACE_S, _PAUSE_S = 5.0, 0.1  # for processes that outlive the script


def run(arguments: Sequence[str], on_start: Callable[[int], None] = lambda _: None) -> int:
    """Runs Python with `arguments`. Returns the exit status, or minus the signal that ended it."""
    command = launching.python(arguments)
    if sys.platform != "linux":
        return _run_portably(command, on_start)
    prctl = ctypes.CDLL(None).prctl
    prctl(_ADOPT_ORPHANS, 1)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})

    def prepare() -> None:
        prctl(_SET_SIGNAL_AT_PARENTS_DEATH, int(signal.SIGKILL))  # which cannot be passed on
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    script = subprocess.Popen(command, close_fds=False, preexec_fn=prepare)
    on_start(script.pid)
    with contextlib.closing(Sentinel(_PASSED_ON, command)) as sentinel:
        while script.returncode is None:
            sent = signal.sigtimedwait({*_PASSED_ON, signal.SIGCHLD}, 1.0)
            if sent and sent.si_signo != signal.SIGCHLD:
                if sentinel.has_reached(script.pid, sent.si_signo):
                    signal.sigtimedwait({sent.si_signo}, 0)  # `timeout` signals us, then the group
                else:
                    os.kill(script.pid, sent.si_signo)
            script.returncode = _reap().get(script.pid)
    _note_survivors()
    return script.returncode


def _run_portably(command: list[str], on_start: Callable[[int], None]) -> int:
    script = subprocess.Popen(command, close_fds=False)
    on_start(script.pid)
    if not hasattr(signal, "pthread_sigmask"):  # Windows, whose console signals the script too
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda number, _: script.send_signal(number))
        return script.wait()

    def pass_on(number: int, _: object) -> None:
        if not sentinel.has_reached(script.pid, number):
            script.send_signal(number)

    with contextlib.closing(Sentinel(_PASSED_ON, command)) as sentinel:
        for number in _PASSED_ON:
            signal.signal(number, pass_on)
        return script.wait()


def _reap() -> dict[int, int]:
    """Collects the status of each child that has ended, adopted ones included."""
    found = {}
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            found[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return found


def _note_survivors() -> None:
    """Waits a little for busy processes that outlive the script, then reports those with JAX.

    What they do later goes unwatched.
    """
    end, seconds = time.monotonic() + _GRACE_S, -1.0
    while (survivors := unfollowed.descendants()) and time.monotonic() < end:
        earlier, seconds = seconds, 0.0
        for process in survivors:
            with contextlib.suppress(Exception):  # It has ended.
                seconds += sum(process.cpu_times()[:2])
        if seconds == earlier:
            break
        time.sleep(_PAUSE_S)
        _reap()
    hub.publish(
        [
            unwatched.outliving(unfollowed.command_of(p))
            for p in filter(unfollowed.has_loaded_jax, survivors)
        ]
    )


def exit_like(status: int) -> NoReturn:
    """Ends this process as the script ended. Other signals give the number that a shell would."""
    if -status in _ENDING:  # A shell's loop ends on Ctrl-C only if we die of it.
        children.stop()
        signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)
