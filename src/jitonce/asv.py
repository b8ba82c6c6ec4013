"""Turns scenario files into asv benchmarks.

In a module under asv's `benchmark_dir`:

    import jitonce.asv
    jitonce.asv.track(globals(), "scenarios")
"""

import contextlib
import importlib.metadata
import math
import os
import re
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from packaging.requirements import Requirement

from jitonce import _files
from jitonce._errors import InputError
from jitonce.harness import asv_notes, asv_options, catalogue, git, intervals, scenario
from jitonce.harness.records import COUNTS, KEY_NAMES, SAMPLED, Result, Run
from jitonce.harness.runner import Harness
from jitonce.harness.side_runner import DEFAULT_TIMEOUT

# Processes for each variant. One at the large size can take a minute on an old JAX.
DEFAULT_REPEAT = {"small": 3, "large": 2}

# The keys that are tracked by default. Each is one tile of asv's site, and notes have the rest.
TRACKED = ("compile_s", "warm_step_s", "step_s", "recompiles")
# How far the memory of identical code may differ between runs. Timings have `intervals.NOISE`.
_NOISE_BYTES = 1e6

Measured = tuple[Run, int]  # a run, and the number of its notes file


def track(
    namespace: dict[str, Any],
    *paths: str | Path,
    pins: str | Path | None = None,
    keys: Sequence[str] = (),
) -> None:
    """Makes asv benchmarks of scenarios and workloads: one class for each file and size.

    - `namespace`: the `globals()` of a module under asv's `benchmark_dir`.
    - `*paths`: their files, or folders of them, relative to the folder of asv.conf.json.
    - `pins`: a file of `name==version` lines that the environment must match.
    - `keys`: further [figures](method.md) to track, beside [the usual four](asv.md).

    >>> import jitonce.asv
    >>> benchmarks = {"__name__": "suite", "__file__": "benchmarks/suite.py"}  # as in that file
    >>> jitonce.asv.track(benchmarks, "scenarios/partial_scan.py")
    >>> benchmarks["partial_scan"].track_compile_s.unit
    'seconds'
    """
    keys = [*TRACKED, *([keys] if isinstance(keys, str) else keys)]
    if unknown := [key for key in keys if key not in (*COUNTS, *SAMPLED)]:
        raise InputError(f"{unknown[0]!r} is none of the keys {', '.join((*COUNTS, *SAMPLED))}")
    project = _Project(namespace, pins)
    for path in paths:
        for found in catalogue.at(project.options.root / path):
            if found.test is not None:
                raise InputError(f"{found.path}: asv tracks workloads and scenarios, not tests")
            for size in found.sizes:
                name = re.sub(r"\W", "_", found.name) + ("" if size == "small" else f"_{size}")
                trackers = {f"track_{key}": _tracker(name, key) for key in keys}
                _add_class(namespace, name, _scenario_members(found, size, project) | trackers)


def _scenario_members(found: scenario.Scenario, size: str, project: "_Project") -> dict[str, Any]:
    """Returns the attributes of the benchmark class for one scenario at one size."""
    repeat = (
        1 if project.options.quick else math.ceil(project.setting("repeat", DEFAULT_REPEAT[size]))
    )

    def setup_cache(self: object) -> Measured:
        with project.harness() as harness:
            run = harness.new_run()
            run.add(found.name, found.lesson, harness.measure(found, size, repeat))
        return run, project.notes.save(run)

    return {
        "params": [list(found.variants), [size]],
        "param_names": ["variant", "size"],
        "version": found.version,
        "timeout": repeat * len(found.variants) * project.timeout + DEFAULT_TIMEOUT,
        "setup_cache": setup_cache,
    }


def _tracker(name: str, key: str) -> Callable[..., object]:
    """Makes the `track_` method that reports one key of a measured run to asv."""

    def track_key(
        self: object, measured: Measured, variant: str, size: str
    ) -> dict[str, object] | float:
        result: Result = next(r for r in measured[0].results if r.variant == variant)
        if result.is_broken:
            text = f"{result.scenario} {variant}: {result.status}: {result.reason}"
            raise RuntimeError("\n".join(filter(None, (text, result.stack))))
        source = result.steady_key if key == "warm_step_s" else key
        if result.status == "skipped" or getattr(result, source) is None:
            return math.nan
        if key in COUNTS:
            samples = [getattr(result, key)] * 2  # one would have an infinite interval
        else:
            samples = _spread(result.samples[source], _NOISE_BYTES if key.endswith("bytes") else 0)
        return {"samples": samples, "number": measured[1]}

    unit = "count" if key in COUNTS else "bytes" if key.endswith("bytes") else "seconds"
    title = KEY_NAMES.get(key, key)
    vars(track_key).update(unit=unit, pretty_name=f"{name}: {title}")
    vars(track_key).update(pretty_source=f"The {title} of each variant")
    return track_key


def _spread(samples: Sequence[float], slack: float = 0.0) -> list[float]:
    """Returns the median and quartiles of the samples, between two ends that allow for noise.

    asv finds a change where the intervals of two runs do not overlap. Those runs are measured
    apart, and the samples of one know nothing of the drift between them.
    """
    quartiles = statistics.quantiles(
        samples if len(samples) > 1 else [*samples] * 2, method="inclusive"
    )
    interval = intervals.of_one_run(samples)
    return [interval.low - slack, *quartiles, interval.high + slack]


def _add_class(namespace: dict[str, Any], name: str, members: dict[str, Any]) -> None:
    if name in namespace:
        raise ValueError(f"two benchmarks would be called {name!r}: rename one scenario")

    def track_notes(self: object, measured: Measured) -> dict[str, object]:
        return {"samples": [1, 1], "number": measured[1]}

    vars(track_notes).update(params=[], param_names=[], unit="files")
    # asv keys a `setup_cache` by its module and line, so classes made here would all be served
    # the first one's data. Each gets a module of its own.
    module = f"{namespace['__name__']}.{name}"
    sys.modules[module] = ModuleType(module)
    members["setup_cache"].__module__ = module
    namespace[name] = type(name, (), {**members, f"track_{asv_notes.BENCHMARK}": track_notes})


class _Project:
    """The repository that is being benchmarked."""

    def __init__(self, namespace: dict[str, Any], pins: str | Path | None) -> None:
        self.options, self.pins = asv_options.find(Path(namespace["__file__"])), pins
        self.notes = asv_notes.NotesFolder(self.options.results_dir, print)
        self.timeout = self.setting("timeout", max(DEFAULT_TIMEOUT, self.options.default_timeout))

    def setting(self, name: str, default: float) -> float:
        """Reads a number from asv's `--attribute name=`, or else from `JITONCE_NAME`."""
        variable = f"JITONCE_{name.upper()}"
        text = self.options.attributes.get(name) or os.environ.get(variable) or str(default)
        text = text.strip("([").partition(",")[0]  # asv's `repeat` may be (least, most, seconds)
        with contextlib.suppress(ValueError):
            if 0 < float(text) < math.inf:
                return float(text)
        raise InputError(f"{variable} and `-a {name}=` take a number above 0, not {text!r}")

    @contextlib.contextmanager
    def harness(self) -> Iterator[Harness]:
        wanted = [f"jax=={os.environ['JAX']}"] if os.environ.get("JAX") else []
        if self.pins is not None:
            wanted += _files.read_text(self.options.root / self.pins).splitlines()
        # On the checked-out commit, a name that the library lacks is a mistake and no skip.
        head = (git.commit_in(self.options.root) or "").removesuffix("-dirty")
        is_other_commit = os.environ.get("ASV_COMMIT", head) != head
        device, now = os.environ.get("JITONCE_DEVICE", "cpu"), None
        with contextlib.ExitStack() as stack:
            try:
                check_pins(wanted)
                harness = stack.enter_context(Harness(device, self.timeout, is_other_commit))
                now = asv_notes.environment_key(harness.environment)
            finally:  # asv also overwrites results with a failure to start
                self._keep_earlier_results(now)
            yield harness

    def _keep_earlier_results(self, now: asv_notes.EnvironmentKey | None) -> None:
        """Copies this commit's results from other environments, before asv overwrites them."""
        commit = self.options.commit and git.resolve(self.options.root, self.options.commit)
        name = os.environ.get("ASV_ENV_NAME")
        for path in self.options.results_dir.glob(f"*/{commit[:8]}-*.json") if commit else ():
            with contextlib.suppress(InputError, LookupError, TypeError):  # not one of asv's
                document = _files.read_json(path)
                if document["env_name"] == name or document["python"] == sys.executable:
                    self.notes.set_aside(path, document, now)


def check_pins(lines: list[str]) -> None:
    """Raises unless what is installed meets these requirements."""
    for line in lines:
        if text := line.partition("#")[0].strip():
            wanted = Requirement(text)
            try:
                found = importlib.metadata.version(wanted.name)
            except importlib.metadata.PackageNotFoundError:
                found = None
            if found is None or not wanted.specifier.contains(found, prereleases=True):
                raise RuntimeError(
                    f"this environment pins {wanted} but has {found or 'none'} installed. "
                    "asv does not reinstall when pins change: delete its env_dir and run it again."
                )
