"""The process that imports JAX once, computes nothing, and forks a child for each job.

Importing is most of a small job's cost. It reads one JSON job per line, and answers each with one
line. Its one argument is a scratch folder.
"""

import contextlib
import gc
import importlib
import json
import os
import select
import signal
import sys
import time
import traceback
import unittest
from pathlib import Path
from typing import Any, NoReturn

import jitonce
from jitonce._compat import backend
from jitonce.harness import environment, measure

Job = dict[str, Any]


def _perform(job: Job) -> dict[str, Any]:
    if job.get("devices", 1) > 1:
        flag = f"--xla_force_host_platform_device_count={job['devices']}"
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flag}"
    measure.start_backend()
    if job["task"] == "describe":
        return environment.describe()
    if job["task"] == "dispatch":
        return {"dispatch": importlib.import_module("jitonce.harness.dispatch").measure()}
    measure.check_needs(job["needs"], job["min_jax"], job["devices"])
    return measure.measure(Path(job["path"]), job["variant"], job["size"], Path(job["outputs"]))


def _answer(job: Job) -> dict[str, Any]:
    try:
        return {"status": "ok", **_perform(job)}
    except unittest.SkipTest as skip:
        return {"status": "skipped", "reason": str(skip) or "the scenario skipped itself"}
    except BaseException as error:
        lacks_name = isinstance(error, (AttributeError, ImportError)) and (
            "module 'jitonce' has no" in str(error) or "from 'jitonce'" in str(error)
        )
        if lacks_name and job.get("any_commit"):
            return {"status": "skipped", "reason": f"this commit's library is too old: {error}"}
        return {"status": "failed", "reason": _explain(error, job.get("path"))}


def _explain(error: BaseException, path: str | None) -> str:
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
    where = "" if path is None else Path(path).name + (f", line {lines[-1]}: " if lines else ": ")
    kind = "" if isinstance(error, measure.Unusable) else f"{type(error).__name__}: "
    return f"{where}{kind}{str(error).strip()[:1000]}".rstrip(": ")


def _be_child(job: Job, answer: Path, log: Path) -> NoReturn:
    try:
        os.setpgid(0, 0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(output, 1)
        os.dup2(output, 2)
        answer.write_text(json.dumps(_answer(job)))
    finally:
        os._exit(0)


def _run_in_child(job: Job, scratch: Path) -> dict[str, Any]:
    answer, log = scratch / "answer.json", scratch / "log.txt"
    answer.unlink(missing_ok=True)
    child = os.fork()
    if child == 0:
        _be_child(job, answer, log)
    try:
        status = _wait(child, job["timeout"])
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child, signal.SIGKILL)  # with whatever it has started
    if status is None:
        os.waitpid(child, 0)
        return {"status": "failed", "reason": f"timed out after {job['timeout']:g} s"}
    if answer.exists() and status == 0:
        return json.loads(answer.read_text())
    code = os.waitstatus_to_exitcode(status)
    how = f"killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
    last = log.read_text(errors="replace").strip()[-300:]
    return {"status": "failed", "reason": f"the process {how}" + (f": {last}" if last else "")}


def _wait(child: int, timeout: float) -> int | None:
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        done, status = os.waitpid(child, os.WNOHANG)
        if done:
            return status
        if select.select([0], [], [], 0.02)[0]:
            sys.exit()  # no job is sent while one runs, so whoever asked has gone
    return None


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for name in ("equinox", "optax"):
        importlib.import_module(name)
    for name in jitonce.__all__:
        getattr(jitonce, name)
    if backend.has_started():
        sys.exit("importing JAX, Equinox and Optax started a backend, so forking would hang")
    # Or each child's first full collection would copy every page that these imports filled.
    gc.freeze()
    for line in sys.stdin:
        print(
            json.dumps(_run_in_child(json.loads(line), Path(sys.argv[1]))), file=replies, flush=True
        )
