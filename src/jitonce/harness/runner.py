"""Asks the worker for measurements, and turns its answers into records."""

import contextlib
import datetime
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from jitonce._errors import InputError
from jitonce.harness import outputs
from jitonce.harness.records import COUNTS, METHOD, SAMPLED, Dispatch, Result, Run
from jitonce.harness.scenario import Scenario

DEFAULT_TIMEOUT = 300.0

# Settings that would serve a compilation from elsewhere, prevent it, or slow it with logging.
_UNSET = (
    *("JAX_COMPILATION_CACHE", "JAX_PERSISTENT_CACHE", "JAX_ENABLE_COMPILATION_CACHE"),
    *("JAX_DISABLE_JIT", "JAX_LOG_COMPILES", "JAX_EXPLAIN_CACHE_MISSES", "JAX_PLATFORM"),
)


class Harness:
    """Measures on one device. A context manager, which ends its worker on the way out.

    With `any_commit`, a scenario that needs more of the library than is installed is skipped.
    """

    def __init__(
        self, device: str = "cpu", timeout: float = DEFAULT_TIMEOUT, any_commit: bool = False
    ) -> None:
        self.device, self.timeout, self.any_commit = device, timeout, any_commit
        self._worker: subprocess.Popen[str] | None = None

    def __enter__(self) -> "Harness":
        if not hasattr(os, "fork"):
            raise InputError("measuring needs fork(): use Linux, macOS or WSL")
        with contextlib.ExitStack() as stack:
            self._scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            stack.callback(self._stop)
            self.environment = self._describe()
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def new_run(self) -> Run:
        return Run(self.environment)

    def measure(self, scenario: Scenario, size: str = "small", repeat: int = 1) -> list[Result]:
        """Each variant in `repeat` fresh processes. They take turns, so drift hits all alike."""
        answers: dict[str, list[dict[str, Any]]] = {variant: [] for variant in scenario.variants}
        for _ in range(repeat):
            for variant, earlier in answers.items():
                if not earlier or earlier[-1]["status"] == "ok":
                    earlier.append(self._measure_once(scenario, variant, size, answers["naive"]))
        return [
            Result(
                scenario.name,
                variant,
                size,
                version=scenario.version,
                device_name=self.environment["device_name"],
                **_summary(found),
            )
            for variant, found in answers.items()
        ]

    def dispatch(self) -> list[Dispatch]:
        """The dispatch benchmark. Raises RuntimeError if it fails."""
        answer = self._ask({"task": "dispatch"})
        if answer["status"] != "ok":
            raise RuntimeError(f"the dispatch benchmark failed: {answer['reason']}")
        return [Dispatch(**entry) for entry in answer["dispatch"]]

    def _measure_once(
        self, scenario: Scenario, variant: str, size: str, naive: list[dict[str, Any]]
    ) -> dict[str, Any]:
        if size not in scenario.sizes:
            return {"status": "skipped", "reason": f"has no {size} size"}
        reference, candidate = self._scratch / "naive.pickle", self._scratch / "other.pickle"
        store = candidate if naive else reference
        job = {"task": "measure", "path": str(scenario.path), "variant": variant, "size": size}
        needs = {"needs": scenario.needs, "min_jax": scenario.min_jax, "devices": scenario.devices}
        answer = self._ask({**job, **needs, "outputs": str(store), "any_commit": self.any_commit})
        if answer["status"] != "ok" or not naive:
            return answer
        if naive[0]["status"] != "ok":
            reason = "naive gave no outputs to check these against"
            return {**answer, "status": naive[0]["status"], "reason": reason}
        tolerance = max(answer["tolerance"], outputs.GPU_TOLERANCE if self.device == "gpu" else 0)
        if difference := outputs.difference(reference, candidate, tolerance):
            if variant == "naive":
                difference = f"two runs of naive differ, so seed its inputs: {difference}"
            return {**answer, "status": "mismatch", "reason": difference}
        return answer

    def _describe(self) -> dict[str, Any]:
        found = self._ask({"task": "describe", "timeout": DEFAULT_TIMEOUT})
        if found.pop("status") != "ok" or found["device"] != self.device:
            cause = found.get("reason", "it fell back to another device").splitlines()[0]
            if self.device == "gpu":
                raise InputError(
                    "no GPU is available to JAX, so nothing was measured. It needs an NVIDIA card "
                    "and a CUDA build, such as `pip install 'jax[cuda13]'`. "
                    + ("" if cause == "AssertionError" else f"JAX said: {cause}")
                )
            raise InputError(f"JAX does not start in this environment: {cause}")
        commit = os.environ.get("ASV_COMMIT") or commit_in(Path.cwd())
        now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
        return {**found, "method": METHOD, "commit": commit, "date": now}

    def _ask(self, job: dict[str, Any]) -> dict[str, Any]:
        worker = self._worker = self._worker or self._start()
        assert worker.stdin is not None
        assert worker.stdout is not None
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps({"timeout": self.timeout, **job}), file=worker.stdin, flush=True)
        if reply := worker.stdout.readline():
            return json.loads(reply)
        self._stop()
        said = (self._scratch / "worker.txt").read_text(errors="replace").strip().splitlines()
        return {"status": "failed", "reason": said[-1] if said else "the worker was killed"}

    def _start(self) -> "subprocess.Popen[str]":
        variables = {k: v for k, v in os.environ.items() if not k.startswith(_UNSET)}
        variables["JAX_PLATFORMS"] = "cuda" if self.device == "gpu" else "cpu"
        variables["CUDA_CACHE_DISABLE"] = "1"  # the driver has a disk cache of its own
        variables["TMPDIR"] = str(self._scratch)  # children end without cleaning up
        # Not `-m`, which would let a file in the current folder hide one of our imports.
        start = (
            "import sys; sys.path[:] = filter(None, sys.path); import jitonce.harness.worker as w"
        )
        with (self._scratch / "worker.txt").open("w") as log:
            return subprocess.Popen(
                [sys.executable, "-c", f"{start}; w.main()", str(self._scratch)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=variables,
                start_new_session=True,  # it ends when its input does, and takes its child along
            )

    def _stop(self) -> None:
        if self._worker is not None:
            worker, self._worker = self._worker, None
            with contextlib.suppress(BrokenPipeError), worker:
                pass


def _summary(answers: list[dict[str, Any]]) -> dict[str, Any]:
    """Medians over the repeats, with the samples. The last answer is the first that went wrong."""
    last = answers[-1]
    summary = {"status": last["status"], "reason": last.get("reason")}
    if "recompiles" not in last:
        return summary
    counts = [answer["recompiles"] for answer in answers]
    if len(set(counts)) > 1 and last["status"] == "ok":
        summary = {"status": "failed", "reason": f"recompiles differ between repeats: {counts}"}
    samples = {key: [a[key] for a in answers if a[key] is not None] for key in SAMPLED}
    medians = {key: statistics.median(values) for key, values in samples.items() if values}
    return {**summary, **{key: last[key] for key in COUNTS}, **medians, "samples": samples}


def commit_in(folder: Path) -> str | None:
    """The commit that is checked out there, ending in "-dirty" if it has been edited."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.check_output(
            command, cwd=folder, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
