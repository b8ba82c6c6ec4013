"""A program that is large because tracing has written something out many times."""

import collections
import os
import statistics
import sys
from collections.abc import Callable, Collection, Hashable
from types import CodeType
from typing import TYPE_CHECKING, NamedTuple

from jitonce._origin import is_users_file
from jitonce.observe.findings.eqn_sources import EqnSource, Frames, SourceReader, places_of
from jitonce.observe.places import Place, place_at
from jitonce.observe.text import code_at, label

if TYPE_CHECKING:
    from jitonce._compat.types import ClosedJaxpr, Jaxpr

MIN_EQUATIONS = 500  # which take about a second to compile
MANY_ITERATIONS = 16  # A loop that long is named whatever else the program holds.
FEW_ITERATIONS = 3  # A shorter one, as over layers, only if it makes most of the program.
MIN_DEPTH = 4  # of a recursion, or of nested derivatives
_GROWTH = 3  # of an operation's equations, with each further derivative
_NEST = 3  # loops that are named
_RECURSION_ADVICE = "Compute it level by level on whole arrays, so that nothing is traced twice."
_COPYING_ADVICE: dict[str | None, str] = {
    "scan": "`unroll` writes out the loop's body for each turn. Lower it, or leave it out.",
    "cond": "Each branch is compiled. If they differ in numbers alone, index an array of those.",
}


class SizeCause(NamedTuple):
    """What has made a program large."""

    place: Place
    detail: str
    advice: str
    is_always_reported: bool = True  # Otherwise it is reported only if the compile is slow.


class _LocatedEqn(NamedTuple):
    """A sampled equation, with the user's lines and loops that it came from."""

    source: EqnSource
    iterations: float  # how many times its operation was traced
    line: Place  # the innermost of the user's
    lines: list[Place]  # all of those, outermost first
    loops: list[tuple[Place, Place]]  # around it, outermost first, each with the line in its body


def size_cause_of(jaxpr: "Jaxpr | ClosedJaxpr", equations: int, call: Place) -> SizeCause | None:
    if equations < MIN_EQUATIONS:
        return None
    program = _ProgramSize(jaxpr, equations, call)
    return (
        program.long_loop()
        or program.copied_body()
        or program.high_derivative()
        or program.short_loop()
        or program.repeated_code()
    )


class _ProgramSize:
    """Tries explanations of a program's size. Each public method gives one, or None."""

    def __init__(self, jaxpr: "Jaxpr | ClosedJaxpr", equations: int, call: Place) -> None:
        self._reader, self._equations, self._call = SourceReader(), equations, call
        self._parts = _located(list(self._reader.sources(jaxpr, ())), call)
        self._often = [part for part in self._parts if part.iterations > MANY_ITERATIONS - 0.5]

    def long_loop(self) -> SizeCause | None:
        if not (parts := _largest([p for p in self._parts if _nest(p)], lambda p: _nest(p)[0])):
            return None
        most = _largest(parts, lambda part: part.line)[-1]
        # Some operations of a short loop's body come many times too, most of all in a gradient.
        whole_loop = [p for p in self._parts if p.loops and p.loops[0][0] == _nest(most)[0]]
        if self._share(parts) <= self._share(whole_loop) / 2:
            return None
        if self._share(parts) * self._equations < MIN_EQUATIONS:
            # What a loop gets from a pullback or from `linearize` has the lines of the original.
            replayed = [part for part in self._often if not part.loops]
            if self._share(replayed) <= 0.5:
                return None
            parts = [*parts, *replayed]
        is_loop = any(_nest(most)[0] == loop for loop, _ in most.loops)
        advice = _loop_advice(self._reader.codes.values()) if is_loop else _RECURSION_ADVICE
        return SizeCause(most.line, self._from_loops(parts, most.line, _nest(most)), advice)

    def copied_body(self) -> SizeCause | None:
        copied = [part for part in self._parts if part.source.copying_primitive in _COPYING_ADVICE]
        if (
            self._share(parts := _largest(copied, lambda part: part.source.copying_primitive))
            <= 0.5
        ):
            return None
        most = _largest(parts, lambda part: part.line)[0]
        return SizeCause(
            most.line,
            self._from(parts, "this line"),
            _COPYING_ADVICE[most.source.copying_primitive],
        )

    def high_derivative(self) -> SizeCause | None:
        if self._share(parts := [p for p in self._parts if p.source.order >= MIN_DEPTH]) <= 0.5:
            return None
        what = f"derivatives nested {max(part.source.order for part in parts)} deep"
        advice = "For high orders along one direction, use jax.experimental.jet."
        return SizeCause(self._call, self._from(parts, what), advice)

    def short_loop(self) -> SizeCause | None:
        parts = self._parts
        while parts := _largest([p for p in parts if p.loops], lambda part: part.loops[0][0]):
            if self._share(parts) > 0.5 and _usual_iterations(parts) > FEW_ITERATIONS - 0.5:
                loop, line = _largest(parts, lambda part: part.loops[0])[0].loops[0]
                detail = self._from_loops(parts, line, [loop])
                return SizeCause(line, detail, _loop_advice(self._reader.codes.values()))
            parts = [part._replace(loops=part.loops[1:]) for part in parts]
        return None

    def repeated_code(self) -> SizeCause | None:
        if self._share(self._often) <= 0.5:
            return None
        # The innermost line that nearly all of it has come through is the one that repeats it.
        parts, line = self._often, self._call
        while parts := _largest([p for p in parts if p.lines], lambda part: part.lines[0]):
            if self._share(parts) > 0.75 * self._share(self._often) or line is self._call:
                line = parts[0].lines[0]
            parts = [part._replace(lines=part.lines[1:]) for part in parts]
        advice = "If it goes over leaves, layers or rows, stack those and use vmap or scan."
        detail = self._from(self._often, "code that is traced many times over")
        return SizeCause(line, detail, advice, is_always_reported=False)

    def _share(self, parts: list[_LocatedEqn]) -> float:
        return min(sum(part.source.equations for part in parts) / self._equations, 1)

    def _from(self, parts: list[_LocatedEqn], what: str) -> str:
        size = f"A program has {self._equations:,} equations"
        return f"{size}, {self._share(parts):.0%} of them from {what}."

    def _from_loops(self, parts: list[_LocatedEqn], near: Place, nest: list[Place]) -> str:
        where = ", and in it ".join(_quoted(loop, near) for loop in nest[:_NEST])
        return self._from(parts, f"repeating {where}")


def _located(sources: list[EqnSource], call: Place) -> list[_LocatedEqn]:
    """Finds the lines and loops of each equation, and estimates how often it was traced.

    In a sample, each other equation of an operation stands for `iterations` of them.
    """
    counts = collections.Counter(source.operation_key for source in sources)
    found = []
    for source in sources:
        iterations = (1 + (counts[source.operation_key] - 1) * source.iterations) / _GROWTH ** max(
            source.order - 1, 0
        )
        places = [places_of(code.co_filename, code, at) for code, at in source.frames]
        loops = [(loop, line) for line, nest in reversed(places) for loop in nest]
        lines = [line for line, _ in reversed(places)]
        found.append(_LocatedEqn(source, iterations, lines[-1] if lines else call, lines, loops))
    return found


def _largest(parts: list[_LocatedEqn], key: Callable[[_LocatedEqn], Hashable]) -> list[_LocatedEqn]:
    """Groups the parts by `key`, and returns the group with the most equations."""
    groups = collections.defaultdict(list)
    for part in parts:
        groups[key(part)].append(part)
    return max(groups.values(), key=lambda g: sum(p.source.equations for p in g), default=[])


def _nest(part: _LocatedEqn) -> list[Place]:
    """Returns the long loops around an equation, or else a deep recursion."""
    loops = [loop for loop, _ in part.loops] if part.iterations > MANY_ITERATIONS - 0.5 else []
    return list(dict.fromkeys(loops)) or _recursion(part.source.frames)


def _usual_iterations(parts: list[_LocatedEqn]) -> float:
    """Estimates a loop's iterations by the median, as a derivative multiplies some operations."""
    if any(part.source.iterations > 1 for part in parts):  # In a sample, only the mean is right.
        return statistics.fmean(part.iterations for part in parts)
    return statistics.median(
        {part.source.operation_key: part.iterations for part in parts}.values()
    )


def _recursion(frames: Frames) -> list[Place]:
    if len(frames) < MIN_DEPTH:
        return []
    code, depth = collections.Counter(code for code, _ in frames).most_common(1)[0]
    return [place_at(code.co_filename, code.co_firstlineno)] if depth >= MIN_DEPTH else []


def _loop_advice(codes: Collection[CodeType]) -> str:
    """Advises how to roll up a loop, given the code objects that have made the program.

    A library that keeps state in a trace has loops of its own.
    """
    users = (code for code in codes if is_users_file(code.co_filename))
    usual = "jax.lax.scan or jax.vmap"
    if "numpyro" in sys.modules and any("sample" in code.co_names for code in users):
        return f"If it samples, use numpyro.contrib.control_flow.scan or a plate. Else use {usual}."
    for package, scan in (("flax", "nn.scan or nnx.scan"), ("haiku", "hk.layer_stack")):
        if any(f"{os.sep}{package}{os.sep}" in code.co_filename for code in codes):
            return f"For like layers, use {scan} and stack their parameters. Else {usual}."
    return f"If its turns have the same shapes, write it with {usual}."


def _quoted(loop: Place, near: Place) -> str:
    where = f"line {loop.line}" if loop.file == near.file else label(loop.file, loop.line)
    return f"{where}, `{code_at(loop.file, loop.line)}`"
