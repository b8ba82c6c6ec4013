"""One trace of a call, tied to its program so that later calls can run without tracing."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jitonce._capture.codegen import FunctionWriter, as_tuple
from jitonce._capture.graph import Graph
from jitonce._capture.names import Trait
from jitonce._capture.node import ImpurityKind
from jitonce._capture.referents import reached_by
from jitonce._compat import core
from jitonce._jit import tracing
from jitonce._jit.compilable import Compilable
from jitonce._jit.identity import has_static_arguments
from jitonce._jit.placement import ConstantPlacer
from jitonce._programs.program import CacheMiss
from jitonce._programs.tokens import identity


def is_host(constant: object) -> bool:
    """Whether a constant is an array in host memory, such as NumPy's, and not one of JAX's."""
    return hasattr(constant, "__array__") and not core.is_array(constant)


def _copies_of_host_arrays(constants: list[Any], is_nested: bool) -> list[Any]:
    """Copies of NumPy constants, which the user may go on to change, ready to be passed."""
    copies = [c if core.is_weak(c) else np.array(c) for c in constants]
    if is_nested or not copies:
        return copies
    placed = iter(jax.device_put([c for c in copies if c.dtype.itemsize]))
    return [next(placed) if c.dtype.itemsize else c for c in copies]


class Specialisation:
    """Runs a program on the leaves of a call: the captured ones, and then the passed ones.

    A captured array is *pinned* if the program may depend on it in another way than as an input.
    It must then be the very same array, or the call is traced again.
    """

    def __init__(self, compilable: Compilable, graph: Graph) -> None:
        self.key, self.build = compilable.key, compilable.packing.build
        self.identity = object()  # stands for it where it must not be kept alive
        self.has_static_arguments = has_static_arguments(graph)
        captured = graph.at(graph.captured)
        self._count = len(captured)
        positions = {id(array): position for position, array in enumerate(captured)}
        constants = compilable.constants
        hosts = iter(_copies_of_host_arrays(list(filter(is_host, constants)), compilable.is_nested))
        # For each constant, its position among the leaves, or else the array itself.
        sources = [next(hosts) if is_host(c) else positions.get(id(c), c) for c in constants]
        self._use(sources, compilable.placer(len(sources)))
        self.program, numbers = compilable.program(self.inputs([*captured, *graph.passed_leaves()]))
        sources = [*_copies_of_host_arrays(numbers, is_nested=False), *sources]
        self._use(sources, compilable.placer(len(sources)))
        self.nbytes = sum(getattr(source, "nbytes", 0) for source in sources)

        # The nodes whose very objects its callbacks, rules and results hold.
        self.reach = reached_by(graph, compilable.retained)
        self._embedded = compilable.embedded
        arrays = [array for array in (*constants, *self._embedded) if not is_host(array)]
        uncaptured = [array for array in arrays if id(array) not in positions]
        self.holds_tracer = any(isinstance(array, core.Tracer) for array in uncaptured)
        # All captured arrays are pinned if another constant may have been computed from them, or
        # if code that is not read may hold them.
        pins_all = (
            uncaptured
            or graph.has_impurity(ImpurityKind.UNREAD)
            or Trait.READS_PLACEMENT in graph.facts.known
        )
        reached, embedded = graph.below(self.reach), set(map(id, self._embedded))
        self._pins = {
            position: identity(array)
            for position, (index, array) in enumerate(zip(graph.captured, captured))
            if pins_all
            or tracing.concrete.get(id(array)) is array
            or index in reached
            or id(array) in embedded
        }
        # The program checks the types of its inputs, but the trace may have asked for any shape.
        used = set(map(id, constants))
        self._types = {p: core.aval_of(a) for p, a in enumerate(captured) if id(a) not in used}
        is_sensitive = compilable.has_rules or numbers or any(map(is_host, constants))
        self._is_nested = compilable.is_nested if is_sensitive else None

    def _use(self, sources: list[object], placer: ConstantPlacer) -> None:
        self._sources, self._placer, self.count = sources, placer, len(sources)

    def changed_pins(self, leaves: Sequence[object]) -> list[int]:
        """The positions of the pinned arrays that are no longer the same objects."""
        return [p for p, pin in self._pins.items() if not pin.matches(leaves[p])]

    def inputs(self, leaves: Sequence[object]) -> Sequence[Any]:
        """The inputs of the program for the leaves of a call."""
        constants = [leaves[s] if type(s) is int else s for s in self._sources]
        inputs = (*constants, *leaves[self._count :])
        return self._placer(inputs) if self._placer.is_needed else inputs

    def result(self, outputs: object, graph: Graph) -> object:
        return outputs if self.build is None else self.build(outputs, graph.at(graph.returnable))

    def run_traced(self, leaves: Sequence[object]) -> tuple[object, bool]:
        """Runs it for the call that has just been traced. Also says whether that has compiled."""
        is_new = not self.program.calls
        try:
            return self.program.run_traced(self.inputs(leaves)), is_new
        except ValueError as error:
            if not (core.is_device_clash(error) and self._sources):
                raise
        self._keep_on_host(leaves)
        return self.program.run_traced(self.inputs(leaves)), is_new

    def _keep_on_host(self, leaves: Sequence[object]) -> None:
        """Pins the captured arrays as NumPy ones, for a program that names other devices."""
        for position, source in enumerate(self._sources):
            array = leaves[source] if type(source) is int else source
            if type(array) is core.ArrayImpl:
                self._sources[position] = np.asarray(array)
                self.nbytes += array.nbytes
                self._pins.update({source: identity(array)} if type(source) is int else {})

    @functools.cached_property
    def run(self) -> Callable[..., Any]:
        """The function that the fast path calls with a call's leaves.

        It raises `CacheMiss` for leaves that the program was not traced for.
        """
        writer, names = FunctionWriter(), [f"leaf{position}" for position in range(self._count)]
        checks = [writer.is_same(names[p], pin) for p, pin in self._pins.items()]
        checks += [
            f"({writer.call(core.aval_of, names[p])} == {writer.constant(aval)})"
            for p, aval in self._types.items()
            if p not in self._pins
        ]
        if self._is_nested is not None:
            checks.append(f"{writer.call(core.is_tracing)} is {self._is_nested}")
        inputs = [names[s] if type(s) is int else writer.constant(s) for s in self._sources]
        if inputs == names and not (checks or self._placer.is_needed):
            return self.program.run
        writer.lines += [
            f"if not ({check}): raise {writer.constant(CacheMiss)}" for check in checks
        ]
        inputs.append("*passed")
        if self._placer.is_needed:
            inputs = ["*" + writer.call(self._placer, as_tuple(inputs))]
        return writer.function(
            [*names, "*passed"], writer.call(self.program.run, *inputs), catches_errors=False
        )
