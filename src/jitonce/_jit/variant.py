"""One trace of a call, tied to its program so that later calls can run without tracing."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jitonce._capture.graph import Graph
from jitonce._capture.source import Source, as_tuple
from jitonce._compat import core
from jitonce._jit import tracing
from jitonce._jit.compilable import Compilable
from jitonce._programs.program import Miss
from jitonce._programs.tokens import identity


def is_host(constant: Any) -> bool:
    return hasattr(constant, "__array__") and not core.is_array(constant)


def has_same_content(left: Any, right: Any) -> bool:
    """Whether two constants are equal once the first has the dtype of the second."""
    if left is right or not all(hasattr(c, "dtype") and core.has_content(c) for c in (left, right)):
        return left is right
    left, right = core.to_host(left), core.to_host(right)
    return left.shape == right.shape and left.astype(right.dtype).tobytes() == right.tobytes()


def _snapshots(constants: list[Any], is_nested: bool) -> list[Any]:
    """Copies of NumPy constants, which the user may go on to change, ready to be passed."""
    copies = [c if core.is_weak(c) else np.array(c) for c in constants]
    if is_nested or not copies:
        return copies
    placed = iter(jax.device_put([c for c in copies if c.dtype.itemsize]))
    return [next(placed) if c.dtype.itemsize else c for c in copies]


def _spare(donated: Sequence[int], count: int, inputs: Sequence[Any]) -> Sequence[Any]:
    """Lets an array be one of the `count` constants and be donated too, as `jax.jit` does."""
    given = {id(inputs[position]) for position in donated}
    return [jnp.copy(c) if id(c) in given else c for c in inputs[:count]] + list(inputs[count:])


class Variant:
    """Runs a program on the leaves of a call: the captured ones, and then the passed ones.

    A captured array is *pinned* if the program may depend on it in another way than as an input.
    It must then be the very same array, or the call is traced again.
    """

    def __init__(
        self, compilable: Compilable, graph: Graph, swappable: Collection[int] | None
    ) -> None:
        """Only the `swappable` captured positions may hold other arrays. None means all."""
        self.program, self.key = compilable.program(), compilable.key
        self.build = compilable.packing.build
        self._donated = compilable.donated
        captured = graph.at(graph.captured)
        positions: dict[int, int] = {}
        for position, array in enumerate(captured):
            positions.setdefault(id(array), position)
        constants = compilable.constants
        hosts = iter(_snapshots(list(filter(is_host, constants)), compilable.is_nested))
        # For each constant, its position among the leaves, or else the array itself.
        self._sources = [next(hosts) if is_host(c) else positions.get(id(c), c) for c in constants]
        self.held = [source for source in self._sources if type(source) is not int]
        self.nbytes = sum(getattr(array, "nbytes", 0) for array in self.held)
        self.embedded = compilable.embedded
        embedded = set(map(id, self.embedded))
        self.pins = {
            position: identity(array)
            for position, (index, array) in enumerate(zip(graph.captured, captured))
            if graph.reads_placement  # which no trace shows, and nothing watches
            or tracing.concrete.get(id(array)) is array
            or index in compilable.reached
            or id(array) in embedded
            or (swappable is not None and position not in swappable)
        }
        self.wary_of = {p for p in self.pins if swappable is not None and p not in swappable}
        self._count = len(captured)
        used = {source for source in self._sources if type(source) is int}
        firsts = [positions[id(array)] for array in captured]
        # JAX made one constant of an array that stands in two places.
        self._aliases = [
            (p, first) for p, first in enumerate(firsts) if first in used and first != p
        ]
        # The program checks the types of its inputs, but the trace may have asked for any shape.
        self._types = {p: core.aval_of(captured[p]) for p, f in enumerate(firsts) if f not in used}
        is_sensitive = compilable.has_rules or any(map(is_host, constants))
        self._is_nested = compilable.is_nested if is_sensitive else None

    def changed_pins(self, leaves: Sequence[Any]) -> list[int]:
        return [
            position for position, pin in self.pins.items() if not pin.matches(leaves[position])
        ]

    def accepts(self, leaves: Sequence[Any]) -> bool:
        """Whether it serves leaves that are known to have the right types."""
        is_aliased = all(leaves[p] is leaves[first] for p, first in self._aliases)
        return is_aliased and not self.changed_pins(leaves)

    def inputs(self, leaves: Sequence[Any]) -> Sequence[Any]:
        constants = [leaves[s] if type(s) is int else s for s in self._sources]
        inputs = (*constants, *leaves[self._count :])
        return _spare(self._donated, len(constants), inputs) if self._donated else inputs

    def result(self, outputs: Any, graph: Graph) -> Any:
        return outputs if self.build is None else self.build(outputs, graph.at(graph.returnable))

    def computes_as(self, other: "Variant") -> bool:
        return self.key == other.key and all(map(has_same_content, self.held, other.held))

    def run_traced(self, leaves: Sequence[Any]) -> Any:
        """Runs it for the call that has just been traced."""
        try:
            return self.program.run_traced(self.inputs(leaves))
        except ValueError as error:
            if not (core.is_device_clash(error) and self._sources):
                raise
        self._keep_on_host(leaves)
        return self.program.run_traced(self.inputs(leaves))

    def _keep_on_host(self, leaves: Sequence[Any]) -> None:
        """Pins the captured arrays as NumPy ones, since `jax.jit` does not mind their devices."""
        for place, source in enumerate(self._sources):
            array = leaves[source] if type(source) is int else source
            if type(array) is core.ArrayImpl:
                self._sources[place] = np.asarray(array)
                self.nbytes += array.nbytes
                self.pins.update({source: identity(array)} if type(source) is int else {})

    @functools.cached_property
    def run(self) -> Callable[..., Any]:
        """The fast way to run it. Raises `Miss` for leaves that it was not traced for."""
        source, names = Source(), [f"leaf{position}" for position in range(self._count)]
        checks = [source.is_same(names[p], pin) for p, pin in self.pins.items()]
        checks += [f"{names[p]} is {names[first]}" for p, first in self._aliases]
        checks += [
            f"({source.call(core.aval_of, names[p])} == {source.constant(aval)})"
            for p, aval in self._types.items()
            if p not in self.pins
        ]
        if self._is_nested is not None:
            checks.append(f"{source.call(core.is_tracing)} is {self._is_nested}")
        inputs = [names[s] if type(s) is int else source.constant(s) for s in self._sources]
        is_sparing = bool(self._donated and inputs)
        if inputs == names and not (checks or is_sparing):
            return self.program.run
        source.lines += [f"if not ({check}): raise {source.constant(Miss)}" for check in checks]
        inputs.append("*passed")
        if is_sparing:
            spare = functools.partial(_spare, self._donated, len(self._sources))
            inputs = ["*" + source.call(spare, as_tuple(inputs))]
        return source.function(
            [*names, "*passed"], source.call(self.program.run, *inputs), failing=False
        )
