"""Turns scenario files into asv benchmarks.

In a module under asv's `benchmark_dir`:

    import jitonce.asv
    jitonce.asv.track(globals(), "scenarios")
"""

import hashlib
import importlib.metadata
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from packaging.requirements import Requirement

from jitonce import _files
from jitonce.harness import catalogue, scenario
from jitonce.harness.asv_results import NOTES, notes_path
from jitonce.harness.records import COUNTS, DISPATCH_CASES, METHOD, SAMPLED, Result, Run
from jitonce.harness.runner import DEFAULT_TIMEOUT, Harness, commit_in

# Processes for each variant. One at the large size can take a minute on an old JAX.
DEFAULT_REPEAT = {"small": 3, "large": 2}

Measured = tuple[Run, int]  # with the number under which its notes are filed


def track(namespace: dict[str, Any], *paths: str | Path, pins: str | Path | None = None) -> None:
    """Adds to `namespace` one benchmark class for each scenario and size.

    `paths` are scenario files, or folders of them, relative to the folder of asv.conf.json.
    `pins` is a file of `name==version` lines that the environment must match.
    """
    project = _Project(namespace, pins)
    for path in (project.root / path for path in paths):
        for file in catalogue.files_in(path) if path.is_dir() else [path]:
            found = scenario.load(file)
            for size in found.sizes:
                name = re.sub(r"\W", "_", found.name) + ("" if size == "small" else f"_{size}")
                _add_class(namespace, name, _scenario_members(found, size, project))


def track_dispatch(namespace: dict[str, Any], pins: str | Path | None = None) -> None:
    """Adds the dispatch benchmark to `namespace`."""
    project = _Project(namespace, pins)

    def setup_cache(self: Any) -> Measured:
        with project.harness() as harness:
            run = harness.new_run()
            run.dispatch = harness.dispatch()
        return run, project.file_notes(run)

    def track_ratio(self: Any, measured: Measured, pair: str) -> Any:
        return next(d.ratio for d in measured[0].dispatch if f"{d.case}/{d.peer}" == pair)

    track_ratio.unit = "ratio"  # type: ignore[attr-defined]
    pairs = [f"{case}/{peer}" for case, peers in DISPATCH_CASES.items() for peer in peers]
    code = Path(catalogue.__file__).with_name("dispatch.py").read_bytes()
    members = {
        "params": [pairs],
        "param_names": ["case/peer"],
        "version": f"{METHOD}-{hashlib.sha256(code).hexdigest()[:12]}",
        "timeout": 2 * DEFAULT_TIMEOUT,
        "setup_cache": setup_cache,
        "track_ratio": track_ratio,
    }
    _add_class(namespace, "dispatch", members)


def _scenario_members(found: scenario.Scenario, size: str, project: "_Project") -> dict[str, Any]:
    repeat = int(os.environ.get("JITONCE_REPEAT", DEFAULT_REPEAT[size]))

    def setup_cache(self: Any) -> Measured:
        with project.harness() as harness:
            run = harness.new_run()
            run.results = harness.measure(found, size, repeat)
        run.lessons[found.name] = found.lesson
        return run, project.file_notes(run)

    return {
        "params": [list(found.variants), [size]],
        "param_names": ["variant", "size"],
        "version": found.version,
        "timeout": (repeat * len(found.variants) + 1) * DEFAULT_TIMEOUT,
        "setup_cache": setup_cache,
        **{f"track_{key}": _tracker(key) for key in (*COUNTS, *SAMPLED)},
    }


def _tracker(key: str) -> Callable[..., Any]:
    def track_key(self: Any, measured: Measured, variant: str, size: str) -> Any:
        result: Result = next(r for r in measured[0].results if r.variant == variant)
        if result.status not in ("ok", "skipped"):
            raise RuntimeError(f"{result.scenario} {variant}: {result.status}: {result.reason}")
        if result.status == "skipped" or getattr(result, key) is None:
            return float("nan")
        if key in COUNTS:
            return getattr(result, key)
        return {"samples": result.samples[key], "number": 1}

    unit = "count" if key in COUNTS else "bytes" if key.endswith("bytes") else "seconds"
    track_key.unit = unit  # type: ignore[attr-defined]
    return track_key


def _add_class(namespace: dict[str, Any], name: str, members: dict[str, Any]) -> None:
    if name in namespace:
        raise ValueError(f"two benchmarks would be called {name!r}: rename one scenario")

    def track_notes(self: Any, measured: Measured) -> int:
        return measured[1]

    vars(track_notes).update(params=[], param_names=[], unit="id")
    # asv keys a `setup_cache` by its module and line, so classes made here would all be served
    # the first one's data. Each gets a module of its own.
    module = f"{namespace['__name__']}.{name}"
    sys.modules[module] = ModuleType(module)
    members["setup_cache"].__module__ = module
    namespace[name] = type(name, (), {**members, f"track_{NOTES}": track_notes})


class _Project:
    """The repository that is being benchmarked."""

    def __init__(self, namespace: dict[str, Any], pins: str | Path | None) -> None:
        # asv says where its config is, except to an existing environment.
        above = Path(namespace["__file__"]).resolve().parents
        found = next((folder for folder in above if (folder / "asv.conf.json").exists()), above[1])
        self.root = Path(os.environ.get("ASV_CONF_DIR", found))
        self.pins = pins

    def harness(self) -> Harness:
        wanted = [f"jax=={os.environ['JAX']}"] if os.environ.get("JAX") else []
        if self.pins is not None:
            wanted += _files.read_text(self.root / self.pins).splitlines()
        check_pins(wanted)
        # On the checked-out commit, a name that the library lacks is a mistake and no skip.
        head = (commit_in(self.root) or "").removesuffix("-dirty")
        is_other_commit = os.environ.get("ASV_COMMIT", head) != head
        return Harness(os.environ.get("JITONCE_DEVICE", "cpu"), any_commit=is_other_commit)

    def file_notes(self, run: Run) -> int:
        """Stores what asv has no place for (the device, reasons, samples) beside its results."""
        text = run.to_json()
        number = int(hashlib.sha256(text.encode()).hexdigest()[:12], 16)
        conf = self.root / "asv.conf.json"
        setting = r'^(?!\s*//).*"results_dir"\s*:\s*"([^"]*)"'  # asv's JSON may have comments
        named = re.search(setting, _files.read_text(conf), re.MULTILINE) if conf.exists() else None
        path = notes_path(self.root / (named[1] if named else "results"), number)
        path.parent.mkdir(parents=True, exist_ok=True)
        _files.write_text(path, text)
        return number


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
                    f"this row pins {wanted} but has {found or 'none'} installed. asv does not "
                    "reinstall when pins change: delete its env_dir and run it again."
                )
