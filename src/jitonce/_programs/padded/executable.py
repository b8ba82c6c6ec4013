"""Traces and compiles a padded program, and binds it to the sizes and data of one trace."""

import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jitonce._compat import core, devices, jaxprs, transfers
from jitonce._programs.data import Datum, DatumKind
from jitonce._programs.padded import host, memory
from jitonce._programs.padded.arrays import Padded, zeros_of
from jitonce._programs.padded.body import Body, BodyAtom
from jitonce._programs.padded.buckets import Capacities
from jitonce._programs.padded.cost import CostModel
from jitonce._programs.padded.interpreter import PaddedInterpreter, shape_under
from jitonce._programs.padded.pattern import SizePattern
from jitonce._programs.padded.request import SplitRequest
from jitonce._programs.program import BYTES_PER_EQUATION, BYTES_PER_PROGRAM

# Runs a program, and gives its results and the iteration count of each of its `while` loops.
BoundCall = Callable[[Sequence[Any]], tuple[list[jax.Array], list[int]]]


class PaddedTrace:
    """A padded program that is traced but not compiled, which shows whether the rules cover it.

    The program takes the varying sizes, the varying data, and then its own arguments.
    """

    temporaries = size = 0  # in bytes

    def __init__(
        self,
        split: SplitRequest,
        pattern: SizePattern,
        body: Body,
        cost: CostModel,
        capacities: Capacities,
    ) -> None:
        self.pattern, self.cost, self.capacities = pattern, cost, capacities
        self._device, self._is_committed = split.device, split.is_committed
        self._groups = np.flatnonzero(pattern.varies).tolist()
        constants = [constant for part in body.each() for constant in part.constants]
        passed = {
            self._argument_key(*c): c for c in constants if self._argument_key(*c) is not None
        }
        self._data = [(number, shape_under(capacities, atom)) for atom, number in passed.values()]
        self._shapes = [shape_under(capacities, atom) for atom in body.inputs]
        self._embedded = [
            number for atom, number in constants if self._argument_key(atom, number) is None
        ]
        self._build(split, body, list(passed))

    def _build(self, split: SplitRequest, body: Body, keys: list[Hashable]) -> None:
        self._trace(split, body, keys)

    def _argument_key(self, atom: BodyAtom, number: int) -> Hashable:
        """A key that is equal for constants passed as one argument. None if it is compiled in."""
        if _is_empty(atom):
            return None
        if isinstance(group := self.pattern.data[number], int):
            return group, atom.shape
        return number if atom.varies() else None

    def _trace(self, split: SplitRequest, body: Body, keys: list[Hashable]) -> "jax.stages.Traced":
        def program(sizes: jax.Array, *given: jax.Array) -> list[jax.Array]:
            passed = dict(zip(keys, given))

            def constant(atom: BodyAtom, number: int) -> jax.Array:
                if _is_empty(atom):
                    return zeros_of(shape_under(self.capacities, atom), atom.aval.dtype)
                array = passed.get(self._argument_key(atom, number), split.data[number].array)
                if jaxprs.is_key(atom.aval):
                    return jax.random.wrap_key_data(array, impl=jaxprs.key_impl(atom.aval))
                return array

            real = {group: sizes[at] for at, group in enumerate(self._groups)}
            interpreter = PaddedInterpreter(
                real, self.capacities, constant, devices.platform(self._device)
            )
            inputs = [Padded(jaxprs.typed(x, False), (), True) for x in given[len(keys) :]]
            results, iterations = interpreter.run(body, inputs, (jnp.int32(0),) * self.cost.loops)
            weak = [core.is_weak(atom.aval) for atom in body.results]
            counts = [jnp.stack(iterations)] if iterations else []
            return [*[jaxprs.typed(r.array, w) for r, w in zip(results, weak)], *counts]

        program.__name__ = program.__qualname__ = split.request.name
        sharding = transfers.sharding_on(self._device) if self._is_committed else None
        leading = [x.aval for x in self._leading(split.data, [0] * len(self.pattern.varies))]
        own = [atom.aval.update(shape=shape) for atom, shape in zip(body.inputs, self._shapes)]
        types = [transfers.placeholder(aval, sharding) for aval in (*leading, *own)]
        donated = [len(leading) + at for at in split.request.donated]
        with transfers.default_tracing():
            return jax.jit(program, donate_argnums=donated).trace(*types)

    def _leading(self, data: Sequence[Datum], real: Sequence[int]) -> list[jax.Array]:
        """The arguments that go ahead of the program's own: the varying sizes and data."""
        sizes = np.array([real[group] for group in self._groups], np.int32)
        leading = [host.to_device(sizes, self._device)]
        for number, shape in self._data:
            array = data[number].array
            is_ready = data[number].kind is DatumKind.HOISTED and core.is_array(array)
            if not (is_ready and data[number].aval.shape == shape):
                array = host.to_device(host.padded(array, shape, array.dtype), self._device)
            leading.append(array)
        return leading


class PaddedExecutable(PaddedTrace):
    """A padded program, compiled for one set of capacities."""

    def _build(self, split: SplitRequest, body: Body, keys: list[Hashable]) -> None:
        start, traced = time.perf_counter(), self._trace(split, body, keys)
        with transfers.default_tracing():
            self._compiled = traced.lower().compile()
        shardings = self._compiled.input_shardings[0][1 + len(keys) :]  # None if it is unused
        self._donated = [at for at in split.request.donated if shardings[at] is not None]
        self.temporaries = memory.temporaries_of(self._compiled)
        embedded = sum(split.data[number].array.nbytes for number in self._embedded)
        self.size = BYTES_PER_PROGRAM + BYTES_PER_EQUATION * self.cost.equations + embedded
        self.seconds = time.perf_counter() - start

    def bind(self, split: SplitRequest, real: Sequence[int]) -> BoundCall:
        """Gives a function that runs the executable with the sizes and data of one trace.

        The function holds nothing of the jaxpr, which JAX must be free to drop.
        """
        jaxpr, leading = split.request.jaxpr, self._leading(split.data, real)
        inputs = enumerate(zip(self._shapes, jaxpr.in_avals))
        grown = {at: (shape, aval) for at, (shape, aval) in inputs if shape != aval.shape}
        copied, avals = [at for at in self._donated if at in grown], list(jaxpr.out_avals)

        def run(arguments: Sequence[Any]) -> tuple[list[jax.Array], list[int]]:
            given = list(arguments)
            for at, (shape, aval) in grown.items():
                given[at] = host.padded_argument(given[at], shape, aval, self._device)
            results = self._compiled(*leading, *given)
            del given
            iterations = np.asarray(results.pop()).tolist() if self.cost.loops else []
            for at in copied:
                if core.is_array(arguments[at]):
                    arguments[at].delete()
            for at, aval in enumerate(avals):
                if results[at].shape != aval.shape:
                    results[at] = host.cut(results[at], aval, self._device, self._is_committed)
            return results, iterations

        return run


def _is_empty(atom: BodyAtom) -> bool:
    return not atom.aval.size or atom.aval.dtype == jax.dtypes.float0
