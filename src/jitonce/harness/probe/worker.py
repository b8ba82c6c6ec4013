"""The process that imports JAX once, computes nothing, and forks a child for each job.

Importing is most of a small job's cost. Its socket brings two requests: `fork` with a socket for
the child, and `end PID`. A child reads its job from its socket and starts its backend. It then
takes one turn for each further line, answering each with a line of JSON.
"""

import contextlib
import faulthandler
import gc
import importlib
import json
import os
import signal
import socket
import sys
import tempfile
import traceback
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import numpy as np

from jitonce._compat import backend
from jitonce.harness.probe import environment, pytest_file, scenario_file, startup
from jitonce.harness.probe.imports import SourceTree
from jitonce.harness.probe.measure import Answer, Job, Measurement, PreparedSteps, ScenarioError
from jitonce.harness.probe.new_processes import NewProcessMeasurement
from jitonce.observe.recorder import Recorder

_NOT_THE_USERS = (os.path.dirname(__file__), "<frozen importlib", "/_pytest/", "/pluggy/")


class _TurnChannel:
    """A child's end of its socket, on which it reads its job and then waits for each turn."""

    def __init__(self, descriptor: int) -> None:
        self._channel = socket.socket(fileno=descriptor)
        self._requests = self._channel.makefile()
        self.job: Job = json.loads(self._requests.readline())

    def wait(self) -> None:
        if not self._requests.readline():
            os._exit(0)

    def pause(self, answer: Answer) -> None:
        self._channel.sendall(json.dumps(answer).encode() + b"\n")
        self.wait()


def _perform(job: Job, tree: SourceTree, turns: _TurnChannel) -> Answer:
    placed = environment.pin(job["core"], job["allowed_cores"])
    if job.get("devices", 1) > 1:
        flag = f"--xla_force_host_platform_device_count={job['devices']}"
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flag}"
    if job.get("test") is not None:
        tree.add_tests(job["suite"])
    elif not job.get("new_process"):
        startup.start_backend()  # before its first turn: on a GPU this takes seconds
    turns.wait()
    if job["task"] == "describe":
        return environment.describe()
    if job["task"] == "collect":
        return pytest_file.collect(job)
    return _measure(job | placed, tree, lambda turn: turns.pause(turn | placed)) | placed


def _measure(job: Job, tree: SourceTree, pause: Callable[[Answer], None]) -> Answer:
    if job["is_compared"]:
        # A fork inherits this state. Without a seed, each side would agree with itself alone.
        np.random.seed()
    with Recorder() as recorder, open(job["outputs"], "wb") as file:
        kind = NewProcessMeasurement if job["new_process"] else Measurement
        measurement = kind(job, pause, recorder, file, tree)
        if job["test"] is None:
            measurement.set_up_and_take(lambda: _set_up(job, tree, recorder))
        else:
            pytest_file.measure(job, measurement)
    return measurement.summary()


def _set_up(job: Job, tree: SourceTree, recorder: Recorder) -> PreparedSteps:
    options: dict[str, object] = {"pad": True} if job.get("pad") else {}
    is_first = True
    if job["new_process"]:
        startup.start_backend()
        options["store"] = store = os.path.join(tempfile.gettempdir(), "jitonce-store")
        is_first = not os.path.exists(store)  # later ones pay for what every process of a user does
    if job.get("reuse"):
        startup.turn_on_reuse(options, is_first)
    startup.check_needs(job["needs"], job["min_jax"], job["devices"])
    tree.add_scenario(Path(job["path"]), job["installed_first"])
    recorder.log.clear()  # none of it is the scenario's
    return scenario_file.set_up(job)


def _last_answer(job: Job, tree: SourceTree, turns: _TurnChannel) -> Answer:
    """Performs a job, and returns its final answer: ok, skipped or failed."""
    try:
        return {"status": "ok", **_perform(job, tree, turns)}
    except unittest.SkipTest as skip:
        reason = str(skip) or "the scenario skipped itself"
        has_no_reuse = isinstance(skip, startup.NoReuse)
        return {"status": "skipped", "reason": reason, "has_no_reuse": has_no_reuse}
    except pytest_file.ExtraCalls:
        return {"status": "failed", "had_extra_calls": True}
    except BaseException as error:
        lacks_name = isinstance(error, (AttributeError, ImportError)) and (
            "module 'jitonce' has no" in str(error) or "from 'jitonce'" in str(error)
        )
        if lacks_name and job.get("any_commit"):
            return {"status": "skipped", "reason": f"this commit's library is too old: {error}"}
        reason = _explain(error, job.get("path"))
        if isinstance(error, ModuleNotFoundError) and job["if_missing"]:
            reason += f" {job['if_missing']}"
        return {"status": "failed", "reason": reason, "stack": _stack(error)}


def _explain(error: BaseException, path: str | None) -> str:
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
    where = "" if path is None else Path(path).name + (f", line {lines[-1]}: " if lines else ": ")
    kind = "" if isinstance(error, ScenarioError) else f"{type(error).__name__}: "
    return f"{where}{kind}{str(error).strip()[:1000]}".rstrip(": ")


def _stack(error: BaseException) -> str | None:
    """The traceback, from the first frame that is neither the harness's nor pytest's."""
    rest = error.__traceback__
    while rest and any(part in rest.tb_frame.f_code.co_filename for part in _NOT_THE_USERS):
        rest = rest.tb_next
    return rest and "".join(traceback.format_exception(type(error), error, rest))


def _be_child(descriptor: int, tree: SourceTree) -> NoReturn:
    try:
        os.setpgid(0, 0)
        os.set_inheritable(descriptor, False)
        turns = _TurnChannel(descriptor)
        job = turns.job
        output = os.open(job["log"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(output, 1)
        os.dup2(output, 2)
        stack = os.open(job["stack"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        faulthandler.enable(stack)
        faulthandler.register(signal.SIGUSR1, stack, chain=True)  # which then ends the process
        turns.pause(_last_answer(job, tree, turns))
    finally:
        os._exit(0)


def _end(child: int) -> int:
    """Ends a child with whatever it has started, and gives its exit code."""
    for kill in (os.killpg, os.kill):  # it may not have made its group yet
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _import_libraries() -> None:
    """Imports the common libraries once, for all children.

    A side need have none of them. A scenario that needs a broken one will say so.
    """
    for name in ("equinox", "optax", "jitonce"):
        with contextlib.suppress(Exception):
            module = importlib.import_module(name)
            for public in module.__all__ if name == "jitonce" else ():
                getattr(module, public)


def main(descriptor: int, tree: SourceTree) -> None:
    control, children = socket.socket(fileno=descriptor), set()
    _import_libraries()
    if backend.has_started():
        sys.exit("importing JAX, Equinox and Optax started a backend, so forking would hang")
    # Or each child's first full collection would copy every page that these imports filled.
    gc.freeze()
    try:
        while (request := socket.recv_fds(control, 64, 1))[0]:
            if descriptors := request[1]:
                if (answer := os.fork()) == 0:
                    control.close()
                    _be_child(descriptors[0], tree)
                os.close(descriptors[0])
                children.add(answer)
            else:
                children.remove(child := int(request[0].split()[1]))
                answer = _end(child)
            control.sendall(str(answer).encode())
    finally:  # whoever asked has gone
        for child in children:
            _end(child)
        os._exit(0)
