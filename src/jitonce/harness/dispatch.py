"""The dispatch benchmark: the library's cost per call, as a ratio to its peers'.

Each case's contenders take turns in short bursts within one process, and the ratio is the median
over the rounds. That cancels the drift that makes times from two processes incomparable.
"""

import contextlib
import functools
import gc
import statistics
import time
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jitonce
from jitonce.harness.records import DISPATCH_CASES

ROUNDS = 31
BURST_S = 0.003

Calls = dict[str, Callable[[], Any]]


def _array(*shape: int) -> jax.Array:
    return jax.device_put(np.ones(shape, np.float32))


def _add(x: Any, y: Any) -> Any:
    return x + y


def _apply(function: Callable[..., Any], x: Any) -> Any:
    return function(x)


def _kept() -> Calls:
    x, y = _array(4), _array(4)
    ours, theirs = jitonce.jit(_add), jax.jit(_add)
    return {"jitonce": lambda: ours(x, y), "jax.jit": lambda: theirs(x, y)}


def _new_closure() -> Calls:
    x, y = _array(4), _array(4)
    kept, caller = jax.jit(_add), jax.jit(_apply)
    return {
        "jitonce": lambda: jitonce.jit(lambda x: x + y)(x),
        "jax.jit": lambda: kept(x, y),
        "Partial": lambda: caller(jax.tree_util.Partial(_add, y), x),
    }


def _mlp_step() -> Calls:
    model = eqx.nn.MLP(8, 8, 8, depth=7, key=jax.random.PRNGKey(0))  # eight linear layers
    optimiser, x = optax.adam(1e-3), _array(4, 8)
    state = optimiser.init(eqx.filter(model, eqx.is_array))

    def step(model: Any, state: Any, x: Any) -> Any:
        loss, grads = eqx.filter_value_and_grad(lambda m: jnp.mean(jax.vmap(m)(x) ** 2))(model)
        updates, state = optimiser.update(grads, state)
        return eqx.apply_updates(model, updates), state, loss

    ours, theirs = jitonce.jit(step), eqx.filter_jit(step)
    return {"jitonce": lambda: ours(model, state, x), "filter_jit": lambda: theirs(model, state, x)}


def _squared_error(predicted: Any, target: Any) -> Any:
    return jnp.mean((predicted - target) ** 2)


class _Regression:
    def __init__(self) -> None:
        self.weights, self.bias, self.scale = _array(4), _array(), 0.5
        self.history: list[float] = []

    def loss(self, batch: dict[str, Any]) -> Any:
        return self.scale * _squared_error(batch["x"] @ self.weights + self.bias, batch["y"])


def _everyday() -> Calls:
    method, batch = _Regression().loss, {"x": _array(3, 4), "y": _array(3)}
    ours, theirs = jitonce.jit(method), eqx.filter_jit(method)
    return {"jitonce": lambda: ours(batch), "filter_jit": lambda: theirs(batch)}


def _watched() -> Calls:
    x, y, kept = _array(4), _array(4), jax.jit(_add)
    return {"jitonce": _UnderWatch(kept, x, y), "unwatched": functools.partial(kept, x, y)}


class _UnderWatch(functools.partial[Any]):
    """A call whose bursts are to run inside `jitonce.watch`."""


def _first(tree: Any, x: Any) -> Any:
    return tree[0] + x


def _leaves(count: int) -> Calls:
    tree, x = [_array(4) for _ in range(count)], _array(4)
    ours, plain, filtered = jitonce.jit(_first), jax.jit(_first), eqx.filter_jit(_first)
    caller = jax.jit(_apply)
    return {
        "jitonce": lambda: ours(tree, x),
        "jax.jit": lambda: plain(tree, x),
        "Partial": lambda: caller(jax.tree_util.Partial(_first, tree), x),
        "filter_jit": lambda: filtered(tree, x),
    }


_CASES: dict[str, Callable[[], Calls]] = {
    "kept": _kept,
    "new_closure": _new_closure,
    "mlp_step": _mlp_step,
    "everyday": _everyday,
    "watched": _watched,
    **{f"leaves_{count}": functools.partial(_leaves, count) for count in (1, 10, 100, 1000)},
}


def _burst(call: Callable[[], Any], count: int) -> float:
    is_watched = isinstance(call, _UnderWatch)
    with jitonce.Watch(remember_earlier=False) if is_watched else contextlib.nullcontext():
        start = time.perf_counter()
        for _ in range(count):
            result = call()
        jax.block_until_ready(result)
        return (time.perf_counter() - start) / count


def _race(calls: Calls) -> dict[str, list[float]]:
    counts = {}
    for name, call in calls.items():
        _burst(call, 3)
        counts[name] = max(5, round(BURST_S / _burst(call, 10)))
    times: dict[str, list[float]] = {name: [] for name in calls}
    gc.collect()
    for round_ in range(ROUNDS):
        for name in list(calls)[:: -1 if round_ % 2 else 1]:
            times[name].append(_burst(calls[name], counts[name]))
    return times


def measure() -> list[dict[str, Any]]:
    """One entry for each case and peer, with the fields of `records.Dispatch`."""
    jitonce.follow(__name__)  # this code stands for a user's, whose globals are checked
    found = []
    for case, peers in DISPATCH_CASES.items():
        times = _race(_CASES[case]())
        ours = times["jitonce"]
        for peer in peers:
            found.append(
                {
                    "case": case,
                    "peer": peer,
                    "ratio": statistics.median(a / b for a, b in zip(ours, times[peer])),
                    "call_s": statistics.median(ours),
                    "peer_call_s": statistics.median(times[peer]),
                }
            )
    return found
