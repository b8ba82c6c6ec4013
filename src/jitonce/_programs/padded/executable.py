"""A padded program, compiled, and bound to the sizes and data of one trace."""

import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jitonce._compat import core, devices, jaxprs, transfers
from jitonce._programs.data import Datum, DatumKind
from jitonce._programs.padded import host, memory
from jitonce._programs.padded.arrays import Padded, blank
from jitonce._programs.padded.body import Body, BodyAtom
from jitonce._programs.padded.buckets import Capacities
from jitonce._programs.padded.cost import CostModel
from jitonce._programs.padded.interpreter import PaddedInterpreter, shape_under
from jitonce._programs.padded.pattern import SizePattern
from jitonce._programs.padded.request import SplitRequest
from jitonce._programs.program import BYTES_PER_EQUATION, BYTES_PER_PROGRAM

# Runs a program. Also gives the turns that each of its `while` loops has made.
Bound = Callable[[Sequence[Any]], tuple[list[Any], list[int]]]


class Sketch:
    """A padded program that is only traced, which shows whether the rules cover it.

    It takes the varying sizes, the varying data, and then the program's own arguments.
    """

    temporaries = size = 0  # in bytes

    def __init__(
        self,
        reading: SplitRequest,
        pattern: SizePattern,
        body: Body,
        cost: CostModel,
        capacities: Capacities,
    ) -> None:
        self.pattern, self.cost, self.capacities = pattern, cost, capacities
        self._device, self._is_committed = reading.device, reading.is_committed
        self._groups = np.flatnonzero(pattern.varies).tolist()
        constants = [constant for part in body.each() for constant in part.constants]
        passed = {self._name(*c): c for c in constants if self._name(*c) is not None}
        self._data = [(number, shape_under(capacities, slot)) for slot, number in passed.values()]
        self._shapes = [shape_under(capacities, slot) for slot in body.inputs]
        self._held = [number for slot, number in constants if self._name(slot, number) is None]
        self._build(reading, body, list(passed))

    def _build(self, reading: SplitRequest, body: Body, names: list[Hashable]) -> None:
        self._trace(reading, body, names)

    def _name(self, slot: BodyAtom, number: int) -> Hashable:
        """Equal for the constants that are passed as one argument. None if it is compiled in."""
        if _is_void(slot):
            return None
        if isinstance(group := self.pattern.data[number], int):
            return group, slot.shape
        return number if slot.varies() else None

    def _trace(self, reading: SplitRequest, body: Body, names: list[Hashable]) -> Any:
        def program(sizes: jax.Array, *given: jax.Array) -> list[jax.Array]:
            passed = dict(zip(names, given))

            def constant(slot: BodyAtom, number: int) -> Any:
                if _is_void(slot):
                    return blank(shape_under(self.capacities, slot), slot.aval.dtype)
                array = passed.get(self._name(slot, number), reading.data[number].array)
                if jaxprs.is_key(slot.aval):
                    return jax.random.wrap_key_data(array, impl=jaxprs.key_impl(slot.aval))
                return array

            real = {group: sizes[at] for at, group in enumerate(self._groups)}
            interpreter = PaddedInterpreter(
                real, self.capacities, constant, devices.platform(self._device)
            )
            inputs = [Padded(jaxprs.typed(x, False), (), True) for x in given[len(names) :]]
            results, turns = interpreter.run(body, inputs, (jnp.int32(0),) * self.cost.loops)
            weak = [core.is_weak(slot.aval) for slot in body.results]
            counts = [jnp.stack(turns)] if turns else []
            return [*[jaxprs.typed(r.array, w) for r, w in zip(results, weak)], *counts]

        program.__name__ = program.__qualname__ = reading.request.name
        place = transfers.sharding_on(self._device) if self._is_committed else None
        leading = [x.aval for x in self._leading(reading.data, [0] * len(self.pattern.varies))]
        own = [slot.aval.update(shape=shape) for slot, shape in zip(body.inputs, self._shapes)]
        types = [transfers.placeholder(aval, place) for aval in (*leading, *own)]
        donated = [len(leading) + at for at in reading.request.donated]
        with transfers.usual_tracing():
            return jax.jit(program, donate_argnums=donated).trace(*types)

    def _leading(self, data: Sequence[Datum], real: Sequence[int]) -> list[Any]:
        sizes = np.array([real[group] for group in self._groups], np.int32)
        leading = [host.to_device(sizes, self._device)]
        for number, shape in self._data:
            array = data[number].array
            is_ready = data[number].kind is DatumKind.HOISTED and core.is_array(array)
            if not (is_ready and data[number].aval.shape == shape):
                array = host.to_device(host.padded(array, shape, array.dtype), self._device)
            leading.append(array)
        return leading


class Executable(Sketch):
    def _build(self, reading: SplitRequest, body: Body, names: list[Hashable]) -> None:
        start, traced = time.perf_counter(), self._trace(reading, body, names)
        with transfers.usual_tracing():
            self._compiled = traced.lower().compile()
        shardings = self._compiled.input_shardings[0][1 + len(names) :]  # None if it is unused
        self._donated = [at for at in reading.request.donated if shardings[at] is not None]
        self.temporaries = memory.temporaries_of(self._compiled)
        held = sum(reading.data[number].array.nbytes for number in self._held)
        self.size = BYTES_PER_PROGRAM + BYTES_PER_EQUATION * self.cost.equations + held
        self.seconds = time.perf_counter() - start

    def bind(self, reading: SplitRequest, real: Sequence[int]) -> Bound:
        """What it gives holds nothing of the jaxpr, which JAX must be free to drop."""
        jaxpr, leading = reading.request.jaxpr, self._leading(reading.data, real)
        inputs = enumerate(zip(self._shapes, jaxpr.in_avals))
        grown = {at: (shape, aval) for at, (shape, aval) in inputs if shape != aval.shape}
        copied, avals = [at for at in self._donated if at in grown], list(jaxpr.out_avals)

        def run(arguments: Sequence[Any]) -> tuple[list[Any], list[int]]:
            given = list(arguments)
            for at, (shape, aval) in grown.items():
                given[at] = host.padded_argument(given[at], shape, aval, self._device)
            results = self._compiled(*leading, *given)
            del given
            turns = np.asarray(results.pop()).tolist() if self.cost.loops else []
            for at in copied:
                if core.is_array(arguments[at]):
                    arguments[at].delete()
            for at, aval in enumerate(avals):
                if results[at].shape != aval.shape:
                    results[at] = host.cut(results[at], aval, self._device, self._is_committed)
            return results, turns

        return run


def _is_void(slot: BodyAtom) -> bool:
    return not slot.aval.size or slot.aval.dtype == jax.dtypes.float0
