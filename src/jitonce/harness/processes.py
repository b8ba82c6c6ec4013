"""Starts, talks to and ends the processes of `probe`."""

import contextlib
import json
import os
import re
import select
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from jitonce.harness.sides import Side

_PROBE = Path(__file__).resolve().with_name("probe")
_STACK_LINES = 60
_INSTANT = 1e-3  # a socket takes a timeout of 0 to mean something else

# Settings that would serve a compilation from elsewhere, prevent it, or slow it with logging.
_UNSET = (
    *("JAX_COMPILATION_CACHE", "JAX_PERSISTENT_CACHE", "JAX_ENABLE_COMPILATION_CACHE"),
    *("JAX_DISABLE_JIT", "JAX_LOG_COMPILES", "JAX_EXPLAIN_CACHE_MISSES", "JAX_PLATFORM"),
)

Answer = dict[str, Any]  # the JSON with which a child ends a turn


def variables(device: str, scratch: Path, wanted: Mapping[str, str]) -> dict[str, str]:
    """The environment variables of a process that is to run JAX on `device`."""
    given = {**os.environ, **wanted}
    found = {name: value for name, value in given.items() if not name.startswith(_UNSET)}
    found["JAX_PLATFORMS"] = "cuda,cpu" if device == "gpu" else "cpu"  # callbacks need the CPU
    found["CUDA_CACHE_DISABLE"] = "1"  # the driver has a disk cache of its own
    found["TMPDIR"] = str(scratch)  # children end without cleaning up
    found.setdefault("PYTHONHASHSEED", "0")  # or each side's sets have another order
    if device == "gpu":  # those that take turns share the card
        found["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    return found


class Worker:
    """A process that has imported one side's JAX, and forks a child for each job."""

    def __init__(
        self, side: Side, device: str, core: int | None, scratch: Path, wanted: Mapping[str, str]
    ) -> None:
        self.scratch = Path(tempfile.mkdtemp(dir=scratch))
        self._control, theirs = socket.socketpair()
        tree = {"repository": side.repository, "folder": side.folder, "roots": side.roots}
        settings = json.dumps({"socket": theirs.fileno(), "core": core, "tree": tree}, default=str)
        with theirs, (self.scratch / "worker.txt").open("w") as log:
            self.process = subprocess.Popen(
                [side.python, _PROBE / "boot.py", settings],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                env=variables(device, self.scratch, wanted),
                start_new_session=True,  # it ends when its socket does, with its children
            )

    def ask(self, request: str, timeout: float, *descriptors: int) -> int | None:
        """Sends a request, and returns the number in reply, or None if the worker died or hangs."""
        try:
            self._control.settimeout(timeout)
            socket.send_fds(self._control, [request.encode()], descriptors)
            return int(self._control.recv(64))
        except (OSError, ValueError):
            self.process.kill()
            self.process.wait()
            return None

    def last_logged_line(self) -> str:
        lines = (self.scratch / "worker.txt").read_text(errors="replace").strip().splitlines()
        return lines[-1] if lines else "the worker was killed, or did not answer"

    def close(self) -> None:
        self._control.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self.process.kill()  # it may hang in an import
        self.process.wait()


class Child:
    """One job in a fresh process. `found` gathers its answers, and always has a `status`.

    `timeout` limits the sum of its own turns. Waiting for the others does not count.
    """

    def __init__(self, worker: Worker, job: Mapping[str, object], timeout: float) -> None:
        self._worker, self._timeout, self._allowed = worker, timeout, timeout
        self._deadline: float | None = None  # during a turn
        self._files = Path(tempfile.mkdtemp(dir=worker.scratch))
        files = {name: str(self._files / name) for name in ("log", "stack", "outputs")}
        self.found: Answer = {"status": "ok", "outputs": Path(files["outputs"])}
        self.phase: str | None = "set-up"
        self._channel, theirs = socket.socketpair()
        self._answers = self._channel.makefile()
        with theirs:  # a short limit on a job is not meant for importing JAX
            self._id = worker.ask("fork", max(timeout, 300), theirs.fileno())
        self._send(json.dumps({**job, **files}))

    def fileno(self) -> int:
        """Returns the descriptor for `select`, which becomes readable when the turn is over."""
        return self._channel.fileno()

    def begin_turn(self) -> None:
        self._deadline = time.monotonic() + self.time_left
        self._send("go")

    def _send(self, line: str) -> None:
        self._channel.settimeout(self.time_left)
        with contextlib.suppress(OSError):  # the end of the turn will show why
            self._channel.sendall(f"{line}\n".encode())

    @property
    def time_left(self) -> float:
        left = self._allowed if self._deadline is None else self._deadline - time.monotonic()
        return max(left, _INSTANT)

    def end_turn(self) -> None:
        line, has_hung = "", False
        self._channel.settimeout(self.time_left)
        try:
            line = self._answers.readline()
        except OSError as error:
            has_hung = isinstance(error, TimeoutError)
        self._allowed, self._deadline = self.time_left, None
        answer = json.loads(line) if line else self._failure(has_hung)
        self.phase = answer.pop("next", None)
        self.found.update(answer)
        if stack := self.found.get("stack"):
            self.found["stack"] = _shortened(stack)

    def close(self) -> int | None:
        """Ends the process, and gives its exit code if that can be known."""
        child, self._id = self._id, None
        code = None if child is None else self._worker.ask(f"end {child}", 60)
        if child is not None and code is None:  # its worker has gone
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child, signal.SIGKILL)
        self._answers.close()
        self._channel.close()
        return code

    def printed(self) -> str:
        """What the job has written to stdout and stderr."""
        return self._read("log")

    def _failure(self, has_hung: bool) -> Answer:
        if has_hung and self._id is not None:
            with contextlib.suppress(OSError):  # it writes its stack and dies
                os.kill(self._id, signal.SIGUSR1)
                self._channel.settimeout(2)
                self._channel.recv(1)
        code = self.close()
        if has_hung:
            reason = f"timed out after {self._timeout:g} s"
        elif code is None:
            reason = self._worker.last_logged_line()
        else:
            how = f"killed by {signal.Signals(-code).name}" if code < 0 else None
            last = self.printed()[-300:]
            reason = f"the process {how or f'exited with status {code}'}"
            reason += f": {last}" if last else ""
        lines = self._read("stack").splitlines()
        theirs = [line for line in lines if str(_PROBE) not in line and "<frozen " not in line]
        stack = re.sub(r"hread 0x\w+", "hread", "\n".join(theirs))  # alike stacks are shown once
        return {"status": "failed", "reason": reason, "stack": stack or None}

    def _read(self, name: str) -> str:
        file = self._files / name
        return file.read_text(errors="replace").strip() if file.exists() else ""


def await_turns(children: Collection[Child]) -> list[Child]:
    """Waits until some of the children have answered or run out of time, and returns those."""
    most_urgent = min(children, key=lambda child: child.time_left)
    return select.select(children, [], [], most_urgent.time_left)[0] or [most_urgent]


def _shortened(stack: str) -> str:
    lines, half = stack.splitlines(), _STACK_LINES // 2
    if len(lines) > _STACK_LINES:
        lines[half:-half] = ["  ..."]
    return "\n".join(line[:500] for line in lines)
