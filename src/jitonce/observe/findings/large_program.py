"""A program that is large because tracing has unrolled a Python loop, or is just large and slow."""

import collections
import linecache
import os
import sys
from collections.abc import Collection, Hashable, Iterator
from types import CodeType
from typing import Any

from jitonce._origin import is_users_file
from jitonce._programs.digest import Digest
from jitonce.observe.findings.sources import Frames, Reader, Source, places_of
from jitonce.observe.records import Clue, Place
from jitonce.observe.stack import Stack, place_at
from jitonce.observe.text import label

MIN_EQUATIONS, MIN_TURNS = 500, 16  # of a loop
MIN_DEPTH = 4  # of a recursion, or of nested derivatives
_GROWTH = 3  # of an operation's equations, with each further derivative
SLOW_S = 5.0  # for a program without such a loop

_NEST = 3  # loops that are named


def clues(jaxpr: Any, digest: Digest, stack: Stack, seconds: float, at: float) -> list[Clue]:
    if digest.equations < MIN_EQUATIONS:
        return []
    reader = Reader()
    sources = list(reader.sources(jaxpr, ()))
    loops, nests = _equations_by_loop(sources, stack.place)
    size = f"A program has {digest.equations:,} equations"
    loop = max(filter(None, loops), key=lambda found: sum(loops[found].values()), default=None)
    if loop is not None and (unrolled := sum(loops[loop].values())) >= MIN_EQUATIONS:
        place = max(loops[loop], key=loops[loop].__getitem__)
        share = min(unrolled / digest.equations, 1)
        nest = list(dict.fromkeys(nests[loop, place]))[:_NEST]
        where = ", and in it ".join(_quoted(found, place) for found in nest)
        detail = f"{size}, {share:.0%} of them from repeating {where}."
        advice = " ".join(_loop_advice(reader.codes.values()))
        return [Clue("large_program", loop.key, place, seconds, detail, advice, at)]
    lines = loops[None]
    place = max(lines, key=lines.__getitem__)
    detail = f"{size}, {min(lines[place] / digest.equations, 1):.0%} of them from this line."
    advice = (
        "JAX's disk cache spares later runs the compile. Where one function is applied many times, "
        "as by tree_map or a model's layers, stack its inputs and use jax.vmap or lax.scan."
    )
    if sum(source.equations for source in sources if source.is_scan) > digest.equations / 2:
        advice = "`unroll` writes out a loop's body for each turn. Lower it, or leave it out."
        return [Clue("large_program", place.key, place, seconds, detail, advice, at)]
    if sum(s.equations for s in sources if s.order >= MIN_DEPTH) > digest.equations / 2:
        detail = f"{size}, from derivatives nested {max(s.order for s in sources)} deep."
        advice = (
            "Each further derivative multiplies the program. For high orders along one direction, "
            "use jax.experimental.jet."
        )
        return [Clue("large_program", stack.place.key, stack.place, seconds, detail, advice, at)]
    return [Clue("large_program", (place.key, "slow"), place, seconds, detail, advice, at, 0.0)]


def _loop_advice(codes: Collection[CodeType]) -> Iterator[str]:
    """`codes` have made the program. A library that keeps state in a trace has its own loops."""
    yield (
        "Tracing unrolls Python's loops and recursion. Write the long one with jax.lax.scan or "
        "fori_loop, or with jax.vmap."
    )
    users = (code for code in codes if is_users_file(code.co_filename))
    if "numpyro" in sys.modules and any("sample" in code.co_names for code in users):
        yield (
            "If it holds numpyro.sample, use numpyro.contrib.control_flow.scan or a plate "
            "instead: JAX's own loops cannot hold its sites."
        )
    if any(f"{os.sep}flax{os.sep}" in code.co_filename for code in codes):
        yield (
            "If it makes or walks Flax's layers, use nn.scan or nnx.scan instead, and stack their "
            "parameters: JAX's own loops would run one layer on every turn."
        )


def _quoted(loop: Place, near: Place) -> str:
    where = f"line {loop.line}" if loop.file == near.file else label(loop.file, loop.line)
    return f"{where}, `{linecache.getline(loop.file, loop.line).strip()}`"


def _equations_by_loop(
    sources: list[Source], call: Place
) -> tuple[dict[Place | None, dict[Place, float]], dict[Hashable, list[Place]]]:
    """For each outermost unrolled loop its equations by line, and the loops around each line.

    Under None are all the equations.
    """
    turns: dict[Hashable, float] = collections.defaultdict(float)
    for source in sources:
        turns[source.whole] += source.turns / _GROWTH ** max(source.order - 1, 0)
    found: dict[Place | None, dict[Place, float]] = {}
    nests: dict[Hashable, list[Place]] = {}
    for source in sources:
        places = [places_of(code.co_filename, code, at) for code, at in source.frames]
        line = places[0][0] if places else call
        is_repeated = turns[source.whole] > MIN_TURNS - 0.5
        nest = [loop for _, loops in reversed(places) for loop in loops] if is_repeated else []
        nest = nest or _recursion(source.frames)
        for key in {None, *nest[:1]}:
            found.setdefault(key, collections.defaultdict(float))[line] += source.equations
            nests[key, line] = nest
    return found, nests


def _recursion(frames: Frames) -> list[Place]:
    if len(frames) < MIN_DEPTH:
        return []
    code, depth = collections.Counter(code for code, _ in frames).most_common(1)[0]
    return [place_at(code.co_filename, code.co_firstlineno)] * (depth >= MIN_DEPTH)


def with_compile(clue: Clue, seconds: float, at: float) -> Clue:
    """Adds the compile to a clue that its lowering gave."""
    is_slow = clue.seconds + seconds >= SLOW_S
    return clue._replace(seconds=seconds, at=at, evidence=float(is_slow), count=0)
