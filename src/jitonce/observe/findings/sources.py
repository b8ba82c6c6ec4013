"""Traces a program's equations back to the user's lines, and to the loops around those."""

import functools
import random
from collections.abc import Hashable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from jitonce._compat import frames, jaxprs
from jitonce._origin import is_users_file
from jitonce.observe.places import Place, place_at
from jitonce.observe.reading.source import loops_around

_SAMPLES = 1500  # equations of one jaxpr
_SMALL = 50  # equations of an inner jaxpr that is not looked into
_BRANCHES = 16  # of a `switch` that is itself to blame for their size

Frames = tuple[tuple[CodeType, int], ...]  # the user's, innermost first, with their instructions


class EqnSource(NamedTuple):
    frames: Frames
    whole: Hashable  # equal for the equations that one operation makes on each turn of a loop
    turns: float
    equations: float
    order: int  # of the derivative that it belongs to
    copier: str | None = None  # its primitive, if that writes out a body many times


def line_of(eqn: Any) -> Place | None:
    """The user's line that an equation comes from, inside its own trace."""
    for code, instruction in SourceReader().users(*jaxprs.traceback_of(eqn))[0]:
        return place_at(code.co_filename, jaxprs.line_of(code, instruction))
    return None


def line_of_callback(jaxpr: Any) -> Place | None:
    """The user's line behind the first equation that calls the host."""
    for eqn in jaxprs.opened(jaxpr).eqns:
        if jaxprs.calls_the_host(eqn) and (place := line_of(eqn)):
            return place
        if found := next(filter(None, map(line_of_callback, jaxprs.inner_jaxprs(eqn))), None):
            return found
    return None


class SourceReader:
    def __init__(self) -> None:
        self.codes: dict[int, CodeType] = {}  # all that were met inside the trace
        self._sizes: dict[int, int] = {}
        self._is_users: dict[int, bool | None] = {}
        self._room = 4 * _SAMPLES

    def sources(self, jaxpr: Any, outer: Frames, scale: float = 1.0) -> Iterator[EqnSource]:
        """Of a sample of the equations. Each stands for `scale` of them."""
        eqns = jaxprs.opened(jaxpr).eqns
        if len(eqns) > _SAMPLES:
            eqns, scale = random.Random(0).sample(eqns, _SAMPLES), scale * len(eqns) / _SAMPLES
        self._room -= len(eqns)
        for eqn, order in zip(eqns, jaxprs.derivative_orders(eqns)):
            codes, instructions = jaxprs.traceback_of(eqn)
            own, depth = self.users(codes, instructions)
            inner = list(jaxprs.inner_jaxprs(eqn))
            size = sum(jaxprs.size(found, self._sizes) for found in inner)
            whole = own, outer, tuple(instructions[:depth])
            copies, name = jaxprs.copies_of_body(eqn), eqn.primitive.name
            if copies > 1 or len(inner) >= _BRANCHES:
                yield EqnSource(
                    own + outer, (whole, name), scale, scale * copies * size, order, name
                )
                continue
            if size < _SMALL or self._room <= 0:
                yield EqnSource(own + outer, (whole, name), scale, scale * (1 + size), order)
                continue
            for found in inner:
                for source in self.sources(found, own + outer, scale):
                    yield source._replace(whole=(source.whole, whole), order=source.order + order)

    def users(self, codes: Any, instructions: Any) -> tuple[Frames, int]:
        """The user's frames inside the trace, and how many frames there are in all."""
        found: list[tuple[CodeType, int]] = []
        for depth, code in enumerate(codes):
            if id(code) not in self._is_users:
                is_users = None if frames.is_trace_code(code) else is_users_file(code.co_filename)
                self._is_users[id(code)], self.codes[id(code)] = is_users, code
            if (is_users := self._is_users[id(code)]) is None:
                return tuple(found), depth
            if is_users:
                found.append((code, instructions[depth]))
        return tuple(found), len(codes)


@functools.lru_cache(maxsize=1024)
def places_of(file: str, code: CodeType, instruction: int) -> tuple[Place, list[Place]]:
    """A frame's line, and the loops of its own function around that, outermost first."""
    line = jaxprs.line_of(code, instruction)
    return place_at(file, line), [loop.place for loop in loops_around(file, code, line)]
