"""Rules for calls, branches and loops.

A loop makes its real number of iterations, so effects happen as often as in plain JAX.
"""

import functools
from collections.abc import Sequence

import jax
import numpy as np
from jax import lax

from jitonce._compat import jaxprs, libraries
from jitonce._programs.padded.arrays import Padded, masked, varies, zeros_of
from jitonce._programs.padded.body import Body
from jitonce._programs.padded.context import Iterations, Operand, PadContext, PadRule
from jitonce._programs.padded.decline import PadDeclineReason, require

LoopState = tuple[list[jax.Array], Iterations]  # the carry, and the iteration counts
_ScanState = tuple[LoopState, list[jax.Array]]  # and the stacked outputs


def _run(
    ctx: PadContext, body: Body, operands: Sequence[Operand], iterations: Iterations
) -> LoopState:
    results, iterations = ctx.run(body, operands, iterations)
    return [result.array for result in results], iterations


def call(ctx: PadContext) -> list[Padded]:
    ((_, body),), operands = ctx.equation.bodies, ctx.operands
    require(not jaxprs.is_constrained(ctx.params), PadDeclineReason.PLACEMENT)
    results, ctx.iterations = ctx.run(body, operands, ctx.iterations)
    return results


def checkpoint(ctx: PadContext) -> list[Padded]:
    """As in JAX's lowering, a barrier keeps XLA from storing what is meant to be recomputed."""
    chosen = np.broadcast_to(ctx.params["prevent_cse"], len(ctx.operands)).nonzero()[0]
    if ctx.params["differentiated"]:
        for at, array in zip(chosen, lax.optimization_barrier([ctx.arrays[i] for i in chosen])):
            ctx.operands[at] = Padded(array, (), ctx.operands[at].is_zeroed)
    return call(ctx)


def branches(ctx: PadContext) -> Sequence[Operand]:
    bodies, (index, *operands) = ctx.bodies("branches"), ctx.operands
    if platforms := ctx.params.get("branches_platforms"):
        body = next(b for b, names in zip(bodies, platforms) if not names or ctx.platform in names)
        results, ctx.iterations = ctx.run(body, operands, ctx.iterations)
        return results
    functions = [functools.partial(_run, ctx, body, operands) for body in bodies]
    arrays, ctx.iterations = lax.switch(index.array, functions, ctx.iterations)
    return arrays


def while_loop(ctx: PadContext) -> list[jax.Array]:
    """Counts its iterations. Under `vmap` the condition is an array, whose padding is ignored."""
    (test,), (body,) = ctx.bodies("cond_jaxpr"), ctx.bodies("body_jaxpr")
    first = ctx.params["cond_nconsts"]
    second = first + ctx.params["body_nconsts"]

    def condition(state: LoopState) -> jax.Array:
        (answer,), _ = ctx.run(test, [*ctx.operands[:first], *state[0]], state[1])
        return masked(answer, False)

    def iterate(state: LoopState) -> LoopState:
        new, iterations = _run(ctx, body, [*ctx.operands[first:second], *state[0]], state[1])
        if test.results[0].shape:
            is_active = condition(state)
            masks = [lax.broadcast_in_dim(is_active, x.shape, range(is_active.ndim)) for x in new]
            new = list(map(lax.select, masks, new, state[0]))
        return new, tuple(n + 1 if i == ctx.equation.loop else n for i, n in enumerate(iterations))

    start = ctx.arrays[second:], ctx.iterations
    results, ctx.iterations = lax.while_loop(lambda state: condition(state).any(), iterate, start)
    return results


def scan(ctx: PadContext) -> list[jax.Array]:
    """Becomes a `fori_loop` over the real length if that varies."""
    (body,), length, unroll = ctx.bodies("jaxpr"), ctx.sized["length"], ctx.sized["unroll"]
    fixed, carried = jaxprs.scan_inputs(ctx.equation.eqn)
    start, inputs = (ctx.arrays[fixed:][:carried], ctx.iterations), ctx.operands[fixed + carried :]
    is_reversed, arrays = ctx.params["reverse"], [x.array for x in inputs]

    def iterate(state: LoopState, rows: Sequence[jax.Array]) -> tuple[LoopState, list[jax.Array]]:
        given = [Padded(row, (), x.is_zeroed) for row, x in zip(rows, inputs)]
        new, iterations = _run(ctx, body, [*ctx.operands[:fixed], *state[0], *given], state[1])
        return (new[:carried], iterations), new[carried:]

    def iterate_at(count: jax.Array, so_far: _ScanState) -> _ScanState:
        at = length - 1 - count if is_reversed else count
        state, rows = iterate(
            so_far[0], [lax.dynamic_index_in_dim(x, at, 0, False) for x in arrays]
        )
        return state, [
            lax.dynamic_update_index_in_dim(*pair, at, 0) for pair in zip(so_far[1], rows)
        ]

    if varies(length):
        atoms = zip(ctx.shapes[carried:], ctx.equation.results[carried:])
        stacks = [zeros_of(shape, atom.aval.dtype) for shape, atom in atoms]
        end, stacks = lax.fori_loop(np.int32(0), length, iterate_at, (start, stacks))
    else:
        unroll = 1 if varies(unroll) else unroll or True
        end, stacks = lax.scan(iterate, start, arrays, length, is_reversed, unroll)
    state, ctx.iterations = end
    return [*state, *stacks]


def callback(ctx: PadContext) -> list[jax.Array]:
    """Declines a callback with varying sizes, unless it is one of Equinox's errors.

    Such an error only stands in for an array: it raises before any is made or read.
    """
    if not ctx.equation.varies:
        return ctx.bind(*ctx.arrays)
    require(libraries.equinox_error(ctx.params["callback"]) is not None, PadDeclineReason.CALLBACK)
    avals = zip(ctx.params["result_avals"], ctx.shapes)
    return ctx.bind(*ctx.arrays, result_avals=tuple(a.update(shape=shape) for a, shape in avals))


RULES: dict[str, PadRule] = {
    **dict.fromkeys(("jit", "closed_call", "eval_jaxpr"), call),
    "cond": branches,
    "pure_callback": callback,
    "remat2": checkpoint,
    "scan": scan,
    "while": while_loop,
}
