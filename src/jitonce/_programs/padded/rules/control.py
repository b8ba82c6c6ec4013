"""Calls, branches and loops. A loop makes its real number of turns, so effects happen as often."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from jitonce._compat import jaxprs, libraries
from jitonce._programs.padded.arrays import Padded, blank, masked, varies
from jitonce._programs.padded.body import Body
from jitonce._programs.padded.context import Operand, PadContext, PadRule, Turns
from jitonce._programs.padded.decline import PadDeclineReason, require

State = tuple[list[jax.Array], Turns]


def _run(step: PadContext, body: Body, operands: Sequence[Operand], turns: Turns) -> State:
    results, turns = step.run(body, operands, turns)
    return [result.array for result in results], turns


def call(step: PadContext) -> list[Padded]:
    ((_, body),), operands = step.equation.bodies, step.operands
    require(not jaxprs.is_constrained(step.params), PadDeclineReason.PLACEMENT)
    results, step.turns = step.run(body, operands, step.turns)
    return results


def checkpoint(step: PadContext) -> list[Padded]:
    """As in JAX's lowering, a barrier keeps XLA from storing what is meant to be recomputed."""
    chosen = np.broadcast_to(step.params["prevent_cse"], len(step.operands)).nonzero()[0]
    if step.params["differentiated"]:
        for at, array in zip(chosen, lax.optimization_barrier([step.arrays[i] for i in chosen])):
            step.operands[at] = Padded(array, (), step.operands[at].is_zeroed)
    return call(step)


def branches(step: PadContext) -> Sequence[Operand]:
    bodies, (index, *operands) = step.bodies("branches"), step.operands
    if platforms := step.params.get("branches_platforms"):
        body = next(b for b, names in zip(bodies, platforms) if not names or step.platform in names)
        results, step.turns = step.run(body, operands, step.turns)
        return results
    ways = [functools.partial(_run, step, body, operands) for body in bodies]
    arrays, step.turns = lax.switch(index.array, ways, step.turns)
    return arrays


def while_loop(step: PadContext) -> list[jax.Array]:
    """Under `vmap` the test has an answer for each lane, and those of the padding do not count."""
    (test,), (body,) = step.bodies("cond_jaxpr"), step.bodies("body_jaxpr")
    first = step.params["cond_nconsts"]
    second = first + step.params["body_nconsts"]

    def goes_on(state: State) -> jax.Array:
        (answer,), _ = step.run(test, [*step.operands[:first], *state[0]], state[1])
        return masked(answer, False)

    def turn(state: State) -> State:
        new, turns = _run(step, body, [*step.operands[first:second], *state[0]], state[1])
        if test.results[0].shape:
            lanes = goes_on(state)
            masks = [lax.broadcast_in_dim(lanes, x.shape, range(lanes.ndim)) for x in new]
            new = list(map(lax.select, masks, new, state[0]))
        return new, tuple(n + 1 if i == step.equation.loop else n for i, n in enumerate(turns))

    start = step.arrays[second:], step.turns
    results, step.turns = lax.while_loop(lambda state: goes_on(state).any(), turn, start)
    return results


def scan(step: PadContext) -> list[jax.Array]:
    (body,), length, unroll = step.bodies("jaxpr"), step.sized["length"], step.sized["unroll"]
    fixed, carried = jaxprs.scan_inputs(step.equation.eqn)
    start, inputs = (step.arrays[fixed:][:carried], step.turns), step.operands[fixed + carried :]
    is_reversed, arrays = step.params["reverse"], [x.array for x in inputs]

    def turn(state: State, rows: Sequence[jax.Array]) -> tuple[State, list[jax.Array]]:
        given = [Padded(row, (), x.is_zeroed) for row, x in zip(rows, inputs)]
        new, turns = _run(step, body, [*step.operands[:fixed], *state[0], *given], state[1])
        return (new[:carried], turns), new[carried:]

    def counted_turn(count: jax.Array, so_far: Any) -> Any:
        at = length - 1 - count if is_reversed else count
        state, rows = turn(so_far[0], [lax.dynamic_index_in_dim(x, at, 0, False) for x in arrays])
        return state, [
            lax.dynamic_update_index_in_dim(*pair, at, 0) for pair in zip(so_far[1], rows)
        ]

    if varies(length):
        slots = zip(step.shapes[carried:], step.equation.results[carried:])
        stacks = [blank(shape, slot.aval.dtype) for shape, slot in slots]
        end, stacks = lax.fori_loop(np.int32(0), length, counted_turn, (start, stacks))
    else:
        unroll = 1 if varies(unroll) else unroll or True
        end, stacks = lax.scan(turn, start, arrays, length, is_reversed, unroll)
    state, step.turns = end
    return [*state, *stacks]


def callback(step: PadContext) -> Any:
    """One of Equinox's errors only stands in for an array: it raises before any is made or read."""
    if not step.equation.varies:
        return step.bind(*step.arrays)
    require(libraries.equinox_error(step.params["callback"]) is not None, PadDeclineReason.CALLBACK)
    avals = zip(step.params["result_avals"], step.shapes)
    return step.bind(*step.arrays, result_avals=tuple(a.update(shape=shape) for a, shape in avals))


RULES: dict[str, PadRule] = {
    **dict.fromkeys(("jit", "closed_call", "eval_jaxpr"), call),
    "cond": branches,
    "pure_callback": callback,
    "remat2": checkpoint,
    "scan": scan,
    "while": while_loop,
}
