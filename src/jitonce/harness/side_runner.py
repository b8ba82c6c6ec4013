"""Runs jobs for one side on one device."""

import contextlib
import datetime
import functools
import os
import random
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import psutil

from jitonce import _files
from jitonce._errors import InputError, Unavailable
from jitonce.harness import git, outputs, overlay
from jitonce.harness.processes import Answer, Child, Worker
from jitonce.harness.quota import quota_cores
from jitonce.harness.records import METHOD
from jitonce.harness.scenario import Scenario
from jitonce.harness.sides import IF_MISSING, Side, check_fork

DEFAULT_TIMEOUT = 300.0
_IDLE_PERCENT = 50
_LOG_LINES = 6

_Self = TypeVar("_Self", bound="SideRunner")


class SideRunner:
    """Starts the workers of one side on one device, and runs jobs in their children.

    It is a context manager, which ends its workers on exit. With `any_commit`, a scenario that
    needs more of the library than the side has is skipped.
    """

    def __init__(
        self,
        device: str = "cpu",
        timeout: float = DEFAULT_TIMEOUT,
        any_commit: bool = False,
        side: Side | None = None,
    ) -> None:
        self.device, self.timeout, self.any_commit = device, timeout, any_commit
        self.side = side or Side()
        self._can_pin = device == "cpu" and hasattr(os, "sched_getaffinity")
        # By whether its children are pinned, and the variables that it was started with.
        self._workers: dict[tuple[bool, tuple[tuple[str, str], ...]], Worker] = {}
        self._listings: dict[Path, Answer] = {}
        self.exact_call_tests: set[str] = set()  # tests that fail if called more than they ask

    def __enter__(self: _Self) -> _Self:
        check_fork()
        with contextlib.ExitStack() as stack:
            self._scratch = stack.enter_context(_files.short_scratch())
            stack.callback(self.stop_workers)
            self.environment = self._describe()
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def choose_cores(self, size: str) -> Sequence[int | None]:
        """Returns the idlest core, then the other idle ones, as far as a CPU quota allows.

        None stands for all cores at once: at the large size, one would hide a change in threading.
        """
        if size != "small" or not self._can_pin:
            return [None]
        (idlest, _), *others = _by_load().items()
        return [idlest, *(core for core, busy in others if busy < _IDLE_PERCENT)][: quota_cores()]

    def provide(self, scenario: Scenario) -> dict[str, object]:
        """Makes a scenario ready on this side. Returns what a job needs in order to run it."""
        if scenario.test is None:
            is_first = self.side.is_interpreter and scenario.is_at_project_top
            return {"path": str(scenario.path), "test": None, "installed_first": is_first}
        variables = tuple(self.listing(scenario.path).get("variables", {}).items())
        own = {"variables": variables, "exact_calls": scenario.name in self.exact_call_tests}
        return {**self._provide_tests(scenario.path), "test": scenario.test, **own}

    def listing(self, path: Path) -> Answer:
        """The `tests` in a file, and the `variables` that importing it sets on this side."""
        if path not in self._listings:
            job = {"task": "collect", "core": self.choose_cores("small")[0], "test": ""}
            self._listings[path] = self.ask({**job, **self._provide_tests(path)}, self.timeout)
        return self._listings[path]

    def _provide_tests(self, path: Path) -> dict[str, object]:
        own, shared = overlay.place(path, self.side)
        job = {"path": str(own), "suite": list(map(str, shared)), "device": self.device}
        return {**job, "installed_first": self.side.is_interpreter}

    def start(self, job: dict[str, Any], timeout: float | None = None) -> Child:
        key = job["core"] is not None, job.get("variables", ())
        worker = self._workers.get(key)
        if worker is None or worker.process.poll() is not None:
            if worker is not None:
                worker.close()
            try:
                worker = Worker(self.side, self.device, job["core"], self._scratch, dict(key[1]))
            except OSError as error:
                raise InputError(f"{self.side.python}: {error.strerror}") from None
            self._workers[key] = worker
        own = {"any_commit": self.any_commit, "if_missing": self.side.release and IF_MISSING}
        job = {**job, "allowed_cores": _allowed_cores()}
        return Child(worker, {**job, **own}, timeout or self.timeout)

    def ask(self, job: dict[str, Any], timeout: float) -> Answer:
        """Runs a job that takes one turn."""
        with contextlib.closing(self.start(job, timeout)) as child:
            child.begin_turn()
            child.end_turn()
        del child.found["outputs"]
        return {**child.found, "printed": child.printed()}

    def stop_workers(self) -> None:
        """Ends the workers, to free their memory. The next job starts them again."""
        while self._workers:
            self._workers.popitem()[1].close()

    def differences(self, reference: Answer, answer: Answer, whose: str) -> dict[str, str]:
        """How an answer's outputs differ from the reference's, beyond their tolerance."""
        if (tolerance := answer["tolerance"]) is None:
            tolerance = outputs.TOLERANCES[self.device]
        return outputs.differences(reference["outputs"], answer["outputs"], tolerance, whose)

    def _describe(self) -> dict[str, Any]:
        core = self.choose_cores("small")[0]  # so that one worker serves most runs
        found = self.ask({"task": "describe", "core": core}, DEFAULT_TIMEOUT)
        printed, release = found.pop("printed"), self.side.release
        if found.pop("status") != "ok" or found["device"] != self.device:
            cause = self._why_not_started(found.get("reason"), printed)
            if release:
                raise Unavailable(release.jax, f"does not start: {cause}")
            is_ours = self.side.python == sys.executable and not self.side.is_revision
            where = "" if is_ours else f" in {self.side.name}"
            raise InputError(f"JAX does not start{where}: {cause}")
        if release and found["jax"] != release.jax:
            raise InputError(f"{self.side.name} imports JAX {found['jax']}: check PYTHONPATH")
        commit = self.side.commit
        if self.side == Side():
            commit = os.environ.get("ASV_COMMIT") or git.commit_in(Path.cwd())
        now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
        return {**found, "method": METHOD, "commit": commit, "date": now}

    def _why_not_started(self, reason: str | None, printed: str) -> str:
        """Explains why JAX did not start, with the end of its log.

        A plugin that fails to load only logs its error, and JAX then raises a vaguer one.
        """
        logged = [line for line in printed.splitlines() if line[:1].strip()][-_LOG_LINES:]
        text = "\n".join([reason or "it fell back to the CPU", *logged])
        if self.device != "gpu":
            return text
        return (
            "no GPU is available to it, so nothing was measured. It needs an NVIDIA card and a "
            "CUDA build: `jax[cuda12]`, or `jax[cuda13]` with driver 580 or later. "
            f"JAX said: {text}"
        )


def _by_load() -> dict[int, float]:
    """How busy each of our cores is, in percent. The idlest comes first."""
    busy = defaultdict(float, enumerate(psutil.cpu_percent(0.1, percpu=True)))
    cores = sorted(os.sched_getaffinity(0), key=lambda core: (busy[core], random.random()))
    return {core: busy[core] for core in cores}


@functools.cache
def _allowed_cores() -> list[int] | None:
    """Under a CPU quota, the cores of a process that is not pinned. All sides get the same."""
    count = quota_cores()
    return list(_by_load())[:count] if count else None
