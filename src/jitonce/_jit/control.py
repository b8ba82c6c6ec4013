"""`jax.lax`'s control flow, compiling once for bodies of equal value."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax import lax

from jitonce._capture.kinds import NUMBERS
from jitonce._compat import core
from jitonce._compat.types import PyTree
from jitonce._jit import cache
from jitonce._jit.jit import Jitted
from jitonce._jit.markers import Static
from jitonce._jit.options import JitOptions

Carry = TypeVar("Carry")
X = TypeVar("X")
Y = TypeVar("Y")


def _scan(f: Callable[..., Any], init: PyTree, xs: PyTree, options: dict[str, Any]) -> PyTree:
    return lax.scan(f, init, xs, **options)


def _fori_loop(
    lower: object,
    upper: object,
    body_fun: Callable[..., Any],
    init_val: PyTree,
    options: dict[str, Any],
) -> PyTree:
    return lax.fori_loop(lower, upper, body_fun, init_val, **options)


def _jitted(
    operation: Callable[..., Any], bodies: tuple[int, ...], body: object
) -> Jitted[..., Any]:
    """The cached `jit` of a `lax` operation for bodies with the code of `body`.

    `bodies` are the positions of the operation's arguments that are functions.
    """
    # Inlined, an enclosing jaxpr shows the loop itself, and which of its carries pass through.
    is_inlined = core.is_staging()
    hint = operation, cache.hint_for(body), is_inlined
    code_cache = cache.code_caches.get(hint) or cache.code_cache_for(hint)
    if code_cache.jitted is None:
        options = JitOptions({"inline": core.INLINE} if is_inlined else {}, bodies)
        code_cache.jitted = Jitted(operation, options, hint)
    return code_cache.jitted


def scan(
    f: Callable[[Carry, X], tuple[Carry, Y]],
    init: Carry,
    xs: X | None = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    **options: Any,
) -> tuple[Carry, Y]:
    """`jax.lax.scan`, compiling once however often its body is rebuilt.

    - `f`: the body, from `(carry, x)` to `(carry, y)`.
    - `init`: the first carry.
    - `xs`: a pytree of arrays to go through along their first axis, or None.
    - `length`: the number of turns. It is needed only if there are no `xs`.
    - `reverse`: whether to go from the last item to the first.
    - `unroll`: how many turns to write out in each turn of the compiled loop.
    - `**options`: any others that your release of `jax.lax.scan` takes.

    Returns the last carry, and the `y` of all turns, stacked.

    >>> rate = jnp.float32(0.5)
    >>> total, _ = jitonce.scan(lambda c, x: (rate * c + x, None), 0.0, jnp.ones(2))
    >>> float(total)
    1.5
    """
    is_plain = length is None and reverse is False and type(unroll) is int and unroll == 1
    try:
        if is_plain and not options:  # so there is less to check
            return _jitted(lax.scan, (0,), f)(f, init, xs)
        options.update(length=length, reverse=reverse, unroll=unroll)
        return _jitted(_scan, (0,), f)(f, init, xs, Static(options))
    except IndexError:
        if NUMBERS.isdisjoint(map(type, jax.tree_util.tree_leaves(xs))):
            raise
    return lax.scan(f, init, xs, **options)  # says what is wrong, given numbers and not tracers


def while_loop(
    cond_fun: Callable[[Carry], Any], body_fun: Callable[[Carry], Carry], init_val: Carry
) -> Carry:
    """`jax.lax.while_loop`, compiling once however often its functions are rebuilt.

    - `cond_fun`: says of a carry whether to go on.
    - `body_fun`: gives the next carry.
    - `init_val`: the first carry.

    Returns the last carry.

    >>> limit = jnp.int32(100)
    >>> int(jitonce.while_loop(lambda n: n < limit, lambda n: 2 * n, 1))
    128
    """
    return _jitted(lax.while_loop, (0, 1), body_fun)(cond_fun, body_fun, init_val)


def fori_loop(
    lower: Any, upper: Any, body_fun: Callable[[Any, Carry], Carry], init_val: Carry, **options: Any
) -> Carry:
    """`jax.lax.fori_loop`, compiling once however often its body is rebuilt.

    As there, concrete bounds are static, which is what lets the loop be differentiated in reverse
    mode. For bounds that change, use `while_loop`.

    - `lower`: the first index.
    - `upper`: the index at which it stops.
    - `body_fun`: from `(index, carry)` to the next carry.
    - `init_val`: the first carry.
    - `**options`: any others that your release of `jax.lax.fori_loop` takes, such as `unroll`.

    Returns the last carry.

    >>> int(jitonce.fori_loop(0, 5, lambda i, total: total + i, 0))
    10
    """
    bounds = [b if isinstance(b, core.Tracer) else Static(b) for b in (lower, upper)]
    return _jitted(_fori_loop, (2,), body_fun)(*bounds, body_fun, init_val, Static(options))


def cond(
    pred: Any, true_fun: Callable[..., Y], false_fun: Callable[..., Y], *operands: Any, **named: Any
) -> Y:
    """`jax.lax.cond`, compiling once however often its branches are rebuilt.

    - `pred`: a boolean scalar.
    - `true_fun`: the branch to take if it is true.
    - `false_fun`: the other branch, whose result must have the same types.
    - `*operands`: the arguments of either branch.
    - `**named`: passed on to `jax.lax.cond`.

    Returns the result of the branch.

    >>> float(jitonce.cond(False, lambda x: x + 1, lambda x: x - 1, 3.0))
    2.0
    """
    return _jitted(lax.cond, (1, 2), true_fun)(pred, true_fun, false_fun, *operands, **named)


def switch(index: Any, branches: Sequence[Callable[..., Y]], *operands: Any, **named: Any) -> Y:
    """`jax.lax.switch`, compiling once however often its branches are rebuilt.

    - `index`: an integer scalar. One that is out of range takes the nearest branch.
    - `branches`: functions whose results have the same types.
    - `*operands`: the arguments of any branch.
    - `**named`: passed on to `jax.lax.switch`.

    Returns the result of the branch.

    >>> float(jitonce.switch(1, [lambda x: x, lambda x: 10 * x], 3.0))
    30.0
    """
    branches = tuple(branches)
    first = branches[0] if branches else None
    return _jitted(lax.switch, (1,), first)(index, branches, *operands, **named)
