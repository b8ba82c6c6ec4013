"""What can be bisected: one figure of a scenario, or the exit status of a script."""

import contextlib
import dataclasses
import math
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import jitonce
from jitonce import _files
from jitonce._errors import InputError, Unavailable
from jitonce.harness import judge, processes, sides
from jitonce.harness.scenario import Scenario
from jitonce.harness.upgrades.points import Commits, Points, Releases
from jitonce.harness.upgrades.runner_pool import RunnerPool
from jitonce.harness.upgrades.search import ExactScale, RatioScale, Transition
from jitonce.harness.verdicts import KEYS, PROGRAM_SIZES, TIMED, Comparison, KeyComparison

STATUS = "status"
SKIP_STATUS = 125  # as for `git bisect run`


def _exception_in(text: str) -> str | None:
    found = re.search(r"\b\w*(Error|Exception)\b", text)
    return found[0] if found else None


def _skip_other_failures(transition: Transition, whole: Transition, points: Points) -> Transition:
    """Returns the transition, or raises `Unavailable` if a point fails with another exception.

    Such a point says nothing of the failure that is sought.
    """
    (sought,) = whole.row.by_side.values()
    for side, why in transition.row.by_side.items():
        if _exception_in(why) != _exception_in(sought):
            point = transition.before if side == "A" else transition.after
            raise points.unavailable(point, f"fails in another way: {why}")
    return transition


class FigureTrial:
    """Bisects one key of one variant.

    It compares the ends first, and from that chooses the variant, and the key if none is given.
    """

    def __init__(
        self,
        pool: RunnerPool,
        scenario: Scenario,
        budget: float,
        key: str | None,
        ends: tuple[str, str],
    ) -> None:
        self._pool, self._scenario, self._budget = pool, scenario, budget
        self._points, self._is_of_commits = pool.points, isinstance(pool.points, Commits)
        keys = KEYS if self._is_of_commits else (*TIMED, "recompiles", key or "outputs")
        self.ends = self._comparison(*ends, keys)
        row = self._chosen(key, *ends)
        self._scenario = dataclasses.replace(scenario, variants=(row.variant,))
        self._key, self._is_failure = row.key, bool(row.by_side)
        self.scale: ExactScale | RatioScale = ExactScale(row.key != "outputs" or self._is_failure)
        # A size that has changed little is followed exactly, but only if it was asked for.
        if row.key in TIMED or (row.key in PROGRAM_SIZES and (row.has_changed or key is None)):
            self.scale = RatioScale(pool.threshold)
        self.whole = self._transition(row, *ends)

    def compare(self, before: str, after: str) -> Transition:
        # The added and removed operations are known only where a size is judged.
        sizes = PROGRAM_SIZES if self._is_of_commits and self._key != "outputs" else ()
        comparison = self._comparison(before, after, (self._key, *sizes))
        rows = {row.key: row for row in comparison.comparisons}
        if self._key not in rows or (rows["outputs"].by_side and not self._is_failure):
            raise self._no_figure_error(comparison, self._key, before, after)
        if self._key in TIMED and not (rows[self._key].a and rows[self._key].b):
            point = after if rows[self._key].a else before
            raise self._points.unavailable(point, f"has no {self._key}")
        transition = self._transition(_with_origins(rows[self._key], comparison), before, after)
        if self._is_failure:
            return _skip_other_failures(transition, self.whole, self._points)
        return transition

    def _comparison(self, before: str, after: str, keys: tuple[str, ...]) -> Comparison:
        sampler = self._pool.sampler(before, after, [self._scenario], keys)
        sampler.compare(self._scenario, self._budget)
        return sampler.outcome

    def _chosen(self, key: str | None, before: str, after: str) -> KeyComparison:
        """Chooses the row to bisect.

        Changed outputs come first, then recompiles, then retraces, then the largest factor. Of
        commits the user has said which is bad, so what has got worse comes before all that.
        """
        rows = [row for row in self.ends.comparisons if key in (None, row.key)]
        unusable = {"A"} if self._is_of_commits else {"A", "B"}
        rows = [row for row in rows if not unusable <= row.by_side.keys()]
        rows = [row for row in rows if row.key not in TIMED or None not in (row.a, row.b)]
        if not rows:
            raise self._no_figure_error(self.ends, key or "outputs", before, after)
        changed = [row for row in rows if row.has_changed]
        steady = {row.variant for row in changed if row.key == "warm_step_s"}
        changed = [row for row in changed if row.key != "step_s" or row.variant not in steady]
        if not changed:
            return next((row for row in rows if row.verdict == "undecided"), rows[0])

        def rank(row: KeyComparison) -> tuple[float, ...]:
            is_exact = row.key in ("recompiles", "retraces")
            kinds = (row.key == kind for kind in ("outputs", "recompiles", "retraces"))
            return self._is_of_commits and row.is_worse, *kinds, abs(_size(row, is_exact))

        return _with_origins(max(changed, key=rank), self.ends)

    def _no_figure_error(
        self, comparison: Comparison, key: str, before: str, after: str
    ) -> InputError:
        name = self._scenario.name
        for _, side, verb, why in comparison.obstacles():
            point = before if side == "A" else after
            return self._points.unavailable(point, f"{verb} {name}: {why}")
        return InputError(
            f"{name} has no {key} on both {self._points.both(before, after)}. A step that always "
            "compiles has no steady time: try --key step_s or --key recompiles."
        )

    def _transition(self, row: KeyComparison, before: str, after: str) -> Transition:
        if self._is_failure:
            size = ("B" in row.by_side) - ("A" in row.by_side)
            row = dataclasses.replace(row, verdict="differs" if size else "same")
            return Transition(before, after, row, size)
        is_exact = isinstance(self.scale, ExactScale)
        if is_exact and row.key in PROGRAM_SIZES and row.a is not None and row.b is not None:
            row = dataclasses.replace(row, **judge.of_counts([row.a], [row.b]))
        is_certain = row.verdict != "undecided" or judge.is_a_change(row.interval)
        return Transition(before, after, row, _size(row, is_exact), is_certain)


def _with_origins(row: KeyComparison, comparison: Comparison) -> KeyComparison:
    """Returns a row with the operations that came and went, taken from any row of its variant."""
    others = (other.origins for other in comparison.comparisons if other.variant == row.variant)
    return dataclasses.replace(row, origins=next(filter(None, others), row.origins))


def _size(row: KeyComparison, is_exact: bool) -> float:
    """Returns how large a change is: a difference of counts, or else the logarithm of a ratio."""
    if row.a is None or row.b is None:
        return row.verdict == "differs"
    if is_exact:
        return row.b - row.a
    if row.key in PROGRAM_SIZES:
        return math.log(max(row.b, 0.5) / max(row.a, 0.5))  # a step may lower nothing
    return math.log(row.b / row.a) if row.a and row.b else (row.b > 0) - (row.a > 0)


class ScriptTrial:
    """Bisects a script's exit status, where 0 passes.

    The script runs once on each release, in the current folder.
    """

    scale: ExactScale | RatioScale = ExactScale()

    def __init__(
        self, points: Releases, path: Path, device: str, timeout: float, ends: tuple[str, str]
    ) -> None:
        self._points, self._path, self._device, self._timeout = points, path, device, timeout
        self._ran: dict[str, tuple[int, str]] = {}
        self.whole = self._transition(*ends)
        if len(failures := self.whole.row.by_side) == 2:
            text = "; ".join(filter(None, dict.fromkeys(failures.values())))
            raise InputError(
                f"{path} fails on both JAX {ends[0]} and {ends[1]}, so the ends do not differ"
                + (f": {text}" if text else "")
            )

    def compare(self, before: str, after: str) -> Transition:
        return _skip_other_failures(self._transition(before, after), self.whole, self._points)

    def _transition(self, before: str, after: str) -> Transition:
        ran = {side: self._status(release) for side, release in zip("AB", (before, after))}
        (a, _), (b, _) = ran.values()
        size = bool(b) - bool(a)
        row = KeyComparison(self._path.name, "", "small", STATUS, a, b)
        row.verdict = "differs" if size else "same"
        row.by_side = {side: text for side, (status, text) in ran.items() if status}
        return Transition(before, after, row, size)

    def _status(self, release: str) -> tuple[int, str]:
        if release not in self._ran:
            environment = self._points.supplier.get(release)
            if environment.left_out:
                raise Unavailable(release, f"has no {environment.left_out[0]} of its date")
            self._ran[release] = self._run(sides.of_release(environment))
        status, text = self._ran[release]
        if _exception_in(text) == "ModuleNotFoundError":
            text += f" {sides.IF_MISSING}"
        if status == SKIP_STATUS:
            raise Unavailable(
                release, f"is skipped by {self._path.name}" + (f": {text}" if text else "")
            )
        return status, text

    def _run(self, side: sides.Side) -> tuple[int, str]:
        """Runs the script, and returns its exit status and the last line that it printed."""
        with _files.short_scratch() as scratch, tempfile.TemporaryFile() as log:
            script = subprocess.Popen(
                [side.python, self._path.absolute()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._variables(side, scratch),
                start_new_session=True,
            )
            try:
                script.wait(self._timeout)
            except subprocess.TimeoutExpired:
                return -signal.SIGKILL, f"timed out after {self._timeout:g} s"
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(script.pid, signal.SIGKILL)
                script.wait()
            log.seek(max(log.seek(0, os.SEEK_END) - 4096, 0))
            lines = log.read().decode(errors="replace").strip().splitlines()
        return script.returncode, "".join(lines[-1:])[:300]

    def _variables(self, side: sides.Side, scratch: Path) -> dict[str, str]:
        """Returns variables that let the script import the working tree's packages and jitonce."""
        found = processes.variables(self._device, scratch, {})
        (scratch / "jitonce").symlink_to(Path(jitonce.__file__).parent)
        folders = [*(Path(side.folder or "", root) for root in side.roots), scratch]
        found["PYTHONPATH"] = os.pathsep.join(map(str, folders))
        found["PATH"] = os.pathsep.join([os.path.dirname(side.python), *os.get_exec_path()])
        return {**found, "PYTHONUNBUFFERED": "1"}
