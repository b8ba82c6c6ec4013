"""Traces a program's equations back to the user's lines, and to the loops around those."""

import functools
import random
from collections.abc import Hashable, Iterator, Sequence
from types import CodeType
from typing import NamedTuple

from jitonce._compat import frames, jaxprs
from jitonce._compat.types import ClosedJaxpr, Jaxpr, JaxprEqn
from jitonce._origin import is_users_file
from jitonce.observe.places import Place, place_at
from jitonce.observe.reading.source import loops_around

_SAMPLES = 1500  # equations of one jaxpr
_SMALL = 50  # equations of an inner jaxpr that is not looked into
_BRANCHES = 16  # of a `switch` that is itself to blame for their size

Frames = tuple[tuple[CodeType, int], ...]  # the user's, innermost first, with their instructions


class EqnSource(NamedTuple):
    """Where a sampled equation came from, and how many equations it stands for."""

    frames: Frames
    operation_key: Hashable  # equal for the equations that one operation makes on each iteration
    iterations: float
    equations: float
    order: int  # of the derivative that it belongs to
    copying_primitive: str | None = None  # its primitive, if that writes out a body many times


def line_of(eqn: JaxprEqn) -> Place | None:
    """Returns the user's line that an equation comes from, inside its own trace."""
    for code, instruction in SourceReader().user_frames(*jaxprs.traceback_of(eqn))[0]:
        return place_at(code.co_filename, jaxprs.line_of(code, instruction))
    return None


def line_of_callback(jaxpr: Jaxpr | ClosedJaxpr) -> Place | None:
    """Returns the user's line behind the first equation that calls the host."""
    for eqn in jaxprs.opened(jaxpr).eqns:
        if jaxprs.calls_the_host(eqn) and (place := line_of(eqn)):
            return place
        if found := next(filter(None, map(line_of_callback, jaxprs.inner_jaxprs(eqn))), None):
            return found
    return None


class SourceReader:
    """Reads the user's frames from the tracebacks that JAX stores with equations."""

    def __init__(self) -> None:
        self.codes: dict[int, CodeType] = {}  # all that were met inside the trace
        self._sizes: dict[int, int] = {}
        self._is_users: dict[int, bool | None] = {}
        self._remaining = 4 * _SAMPLES

    def sources(
        self, jaxpr: Jaxpr | ClosedJaxpr, outer: Frames, scale: float = 1.0
    ) -> Iterator[EqnSource]:
        """Yields the sources of a sample of the equations. Each stands for `scale` of them."""
        eqns = jaxprs.opened(jaxpr).eqns
        if len(eqns) > _SAMPLES:
            eqns, scale = random.Random(0).sample(eqns, _SAMPLES), scale * len(eqns) / _SAMPLES
        self._remaining -= len(eqns)
        for eqn, order in zip(eqns, jaxprs.derivative_orders(eqns)):
            codes, instructions = jaxprs.traceback_of(eqn)
            own, depth = self.user_frames(codes, instructions)
            inner = list(jaxprs.inner_jaxprs(eqn))
            size = sum(jaxprs.size(found, self._sizes) for found in inner)
            operation_key = own, outer, tuple(instructions[:depth])
            copies, name = jaxprs.copies_of_body(eqn), eqn.primitive.name
            if copies > 1 or len(inner) >= _BRANCHES:
                yield EqnSource(
                    own + outer, (operation_key, name), scale, scale * copies * size, order, name
                )
                continue
            if size < _SMALL or self._remaining <= 0:
                yield EqnSource(
                    own + outer, (operation_key, name), scale, scale * (1 + size), order
                )
                continue
            for found in inner:
                for source in self.sources(found, own + outer, scale):
                    yield source._replace(
                        operation_key=(source.operation_key, operation_key),
                        order=source.order + order,
                    )

    def user_frames(
        self, codes: Sequence[CodeType], instructions: Sequence[int]
    ) -> tuple[Frames, int]:
        """Returns the user's frames inside the trace, and how many frames there are in all."""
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
    """Returns a frame's line, and the loops of its own function around that, outermost first."""
    line = jaxprs.line_of(code, instruction)
    return place_at(file, line), [loop.place for loop in loops_around(file, code, line)]
