"""Lists and measures the tests that take pytest-benchmark's fixture. pytest itself runs them."""

import importlib.util
import os
import re
import sys
import tempfile
import unittest
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from jitonce.harness.probe import startup
from jitonce.harness.probe.measure import (
    DEFAULT_STEPS,
    Job,
    Measurement,
    PreparedSteps,
    ScenarioError,
)

if TYPE_CHECKING:
    import pytest

# The project's `addopts` are for its test runs: they may skip benchmarks, trace or start workers.
_OPTIONS = (
    *(
        f"--override-ini={name}"
        for name in ("addopts=", "filterwarnings=", "faulthandler_timeout=0")
    ),
    *("--capture=no", "--assert=plain", "--benchmark-quiet", "--quiet", "-pno:jitonce"),
)


class ExtraCalls(Exception):
    """A test has failed after more calls than its `pedantic` had asked for."""


def collect(job: Job) -> dict[str, object]:
    """Lists a file's benchmarks, and the environment variables that its imports set for JAX."""
    before = dict(os.environ)
    tests = _PytestPlugin(None).run(job, "--collect-only").tests
    settings = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("JAX_", "XLA_")) and value != before.get(name)
    }
    return {"tests": tests, "variables": settings}


def measure(job: Job, measurement: Measurement) -> None:
    """Runs one test under pytest, with its `benchmark` fixture patched to take our turns."""
    _check_installed()
    from pytest_benchmark.fixture import BenchmarkFixture

    has_extra_calls = False

    def run(
        fixture: BenchmarkFixture, calls: _BenchmarkCalls, steps: int, exactly: int = 0
    ) -> object:
        if fixture._mode:
            raise ScenarioError("a test can call `benchmark` only once")
        fixture._mode = "jitonce"
        _start_cold(job["device"])
        work = PreparedSteps(
            calls.step, steps, prepare=calls.prepare, is_test=True, allows_warm_steps=not exactly
        )
        measurement.take(work)
        for i in range(calls.count, exactly):
            calls.prepare()
            calls.step(i)
        calls.finish()
        fixture._make_stats(1).update(measurement.found.get("step_s", 1e-9))  # a test may read it
        return calls.result

    def plain(
        fixture: BenchmarkFixture,
        function_to_benchmark: Callable[..., Any],
        /,
        *args: object,
        **kwargs: object,
    ) -> object:
        return run(fixture, _BenchmarkCalls(function_to_benchmark, args, kwargs), DEFAULT_STEPS)

    def pedantic(
        fixture: BenchmarkFixture,
        target: Callable[..., Any],
        args: Iterable[object] = (),
        kwargs: dict[str, object] | None = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., Any] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> object:
        nonlocal has_extra_calls
        calls = _BenchmarkCalls(target, args, kwargs or {}, setup, teardown)
        if job["exact_calls"]:
            total = (warmup_rounds + rounds) * iterations + (iterations > 1)  # as the plugin does
            return run(fixture, calls, min(total - 1, DEFAULT_STEPS), exactly=total)
        has_extra_calls = True
        return run(fixture, calls, min(rounds * iterations, DEFAULT_STEPS))

    setattr(BenchmarkFixture, "__call__", plain)  # noqa: B010 (a type checker rejects the assignment)
    setattr(BenchmarkFixture, "pedantic", pedantic)  # noqa: B010
    try:
        tests = _PytestPlugin(job["test"]).run(job).tests
    except Exception as error:
        if has_extra_calls:
            raise ExtraCalls from error
        raise
    if not tests:
        raise ScenarioError(f"it has no test {job['test']}")
    if not measurement.found:
        raise unittest.SkipTest("the test never calls `benchmark`")


def _check_installed() -> None:
    if importlib.util.find_spec("pytest_benchmark") is None:
        raise ScenarioError("it needs pytest-benchmark, which is not installed")


def _start_cold(device: str) -> None:
    """Starts the backend and clears JAX's caches, just before a test's first step.

    A test usually calls its function once beforehand, which would hide the compile. The backend
    starts no sooner, since a conftest.py may still configure it.
    """
    startup.start_backend()
    if (jax.default_backend() == "cpu") != (device == "cpu"):
        raise ScenarioError(
            f"the test has set JAX to the {jax.default_backend()}, not the {device}"
        )
    getattr(jax, "clear_caches", lambda: None)()  # which the oldest releases lack


class _BenchmarkCalls:
    """The calls of a benchmark's function, each between its `setup` and its `teardown`."""

    def __init__(
        self,
        target: Callable[..., Any],
        args: Iterable[object],
        kwargs: dict[str, object],
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., Any] | None = None,
    ) -> None:
        self._target, self._args, self._kwargs = target, args, kwargs
        self._setup, self._teardown, self._is_open = setup, teardown, False
        self.count, self.result = 0, None

    def prepare(self) -> None:
        self.finish()
        if self._setup:
            made = jax.block_until_ready(self._setup())
            self._args, self._kwargs = made or (self._args, self._kwargs)
        self._is_open = True

    def step(self, i: int) -> object:
        self.count += 1
        self.result = self._target(*self._args, **self._kwargs)
        return self.result

    def finish(self) -> None:
        if self._is_open and self._teardown:
            self._teardown(*self._args, **self._kwargs)
        self._is_open = False


class _PytestPlugin:
    """A pytest plugin for one run on one file. It selects the `chosen` test, or all benchmarks."""

    def __init__(self, chosen: str | None) -> None:
        self._chosen = chosen
        self.tests: list[str] = []
        self._error: BaseException | None = None
        self._skip: str | None = None

    def run(self, job: Job, *options: str) -> "_PytestPlugin":
        """Runs pytest, and raises what the file or its test has raised."""
        _check_installed()
        import pytest

        scratch = tempfile.mkdtemp()
        mode = "append" if job["installed_first"] else "prepend"
        stores = f"--override-ini=cache_dir={scratch}", f"--benchmark-storage={scratch}"
        pytest.hookimpl(optionalhook=True)(_PytestPlugin.pytest_timeout_set_timer)
        status = pytest.main(
            [job["path"], *_OPTIONS, *stores, f"--import-mode={mode}", *options], [self]
        )
        if self._skip is not None:
            raise unittest.SkipTest(self._skip)
        if self._error is not None:
            raise self._error
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            raise ScenarioError(f"pytest cannot load it: {_collection_error(Path(job['log']))}")
        return self

    def pytest_load_initial_conftests(self, early_config: "pytest.Config", args: list[str]) -> None:
        """Keeps `--import-mode=importlib` of the project's `addopts`, as its tests need it."""
        config = early_config.inipath
        if config and re.search(rb"--import-mode\W+importlib", config.read_bytes()):
            early_config.known_args_namespace.importmode = "importlib"
            args.append("--import-mode=importlib")

    def pytest_configure(self, config: "pytest.Config") -> None:
        config.addinivalue_line("markers", "max_recompiles: not judged while it is measured")

    def pytest_timeout_set_timer(self) -> bool:
        """Turns off pytest-timeout, which would count the other side's turns."""
        return True

    def pytest_collection_modifyitems(self, items: "list[pytest.Item]") -> None:
        wanted = (item for item in items if "benchmark" in getattr(item, "fixturenames", ()))
        items[:] = [item for item in wanted if self._chosen in (None, _name(item))]

    def pytest_collection_finish(self, session: "pytest.Session") -> None:
        self.tests = list(map(_name, session.items))

    def pytest_runtest_makereport(self, call: "pytest.CallInfo[None]") -> None:
        if call.excinfo is not None:
            self._error = self._error or call.excinfo.value

    def pytest_runtest_logreport(self, report: Any) -> None:
        if hasattr(report, "wasxfail") and report.skipped:
            self._skip = f"it is expected to fail: {report.wasxfail}".rstrip(": ")
        elif report.skipped:
            self._skip = report.longrepr[2].removeprefix("Skipped: ")

    pytest_collectreport = pytest_runtest_logreport


def _name(item: "pytest.Item") -> str:
    return item.nodeid.partition("::")[2]


def _collection_error(log: Path) -> str:
    """Finds in pytest's output why it could not collect a file, since it only prints that."""
    sys.stdout.flush()
    sys.stderr.flush()
    text = log.read_text(errors="replace")
    if raised := re.findall(r"^E +(.+)", text, re.MULTILINE):
        places = re.findall(
            r'^(?:E +File ")?(.+?)(?:", line |:)(\d+)(?:: in |$)', text, re.MULTILINE
        )
        return raised[-1] + "".join(f" ({file}:{line})" for file, line in places[-1:])
    return " ".join(re.sub(r"[-=_!]{3,}", "", text).split())[-500:]
