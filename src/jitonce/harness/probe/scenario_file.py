"""Sets up one variant of a scenario or workload file."""

import contextlib
import importlib.util
import sys
from types import ModuleType

from jitonce.harness.probe.measure import DEFAULT_STEPS, Job, PreparedSteps, ScenarioError


def set_up(job: Job) -> PreparedSteps:
    module = _import(job["path"])
    steps, tolerance = _settings(module)
    step = getattr(module, job["variant"])(job["size"])
    if not callable(step):
        raise ScenarioError(f"{job['variant']}(size) must return a function step(i), not {step!r}")
    return PreparedSteps(step, steps, tolerance)


def _import(path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location("scenario", path)
    assert spec is not None
    assert spec.loader is not None
    # The wheel's scenarios lie in site-packages, but stand for the user's own code.
    with contextlib.suppress(Exception):  # the side's library may be absent or broken
        for name in ("scenario", "_shared"):
            sys.modules["jitonce"].follow(name)
    module = sys.modules["scenario"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _settings(module: ModuleType) -> tuple[int, float | None]:
    steps = getattr(module, "STEPS", DEFAULT_STEPS)
    tolerance = getattr(module, "TOLERANCE", None)
    if type(steps) is not int or steps < 1:
        raise ScenarioError(f"STEPS must be a whole number above 0, not {steps!r}")
    if tolerance is not None and not (type(tolerance) in (int, float) and tolerance >= 0):
        raise ScenarioError(f"TOLERANCE must be a number, 0 or more, not {tolerance!r}")
    return steps, tolerance
