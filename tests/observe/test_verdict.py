"""The command that a report opens with. `test_advice.py` holds it to its claim on many programs."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jitonce
from jitonce._compat import backend
from jitonce.observe.aggregator import Losses
from jitonce.observe.records import Gain
from jitonce.observe.verdict import verdict_of

from helpers import array

pytestmark = pytest.mark.skipif(not backend.can_reuse(), reason="needs a JAX that reuse runs on")

X = array(1, 2, 3)


def equal_functions():
    return [jax.jit(lambda x: x + 1)(X) for _ in range(4)]


def varying_data():
    return [jax.jit(lambda x: x * rate)(X) for rate in (0.3, 0.4, 0.6, 0.7)]


def functions_that_print():
    return [jax.jit(lambda x: jax.debug.callback(lambda _: None, x) or x)(X) for _ in range(4)]


def varying_sizes():
    total = jax.jit(lambda x: jnp.sin(x).sum())
    return [total(np.ones(n, np.float32)) for n in range(9, 16)]


@pytest.mark.parametrize(
    ("program", "command", "compiles"),
    [
        (equal_functions, "jitonce reuse", 3),
        (varying_data, "jitonce reuse", 2),
        (functions_that_print, "jitonce reuse", 3),
        (varying_sizes, "jitonce reuse --pad", 5),
    ],
)
def test_the_command_spares_what_it_claims(program, command, compiles):
    with jitonce.watch() as plain:
        program()
    verdict = plain.verdict
    assert (verdict.command, verdict.compiles) == (command, compiles)
    assert 0 < verdict.seconds < plain.seconds
    assert json.loads(plain.to_json())["verdict"] == vars(verdict)
    assert str(plain).startswith(f"jitonce: `{command}` would save ")
    jax.clear_caches()
    with jitonce.reuse(pad="--pad" in command), jitonce.watch() as cured:
        program()
    jitonce.clear_cache()
    assert (plain.compiles - cured.compiles, cured.verdict) == (compiles, None)


def test_what_reuse_would_decline_gets_the_edit():
    with jitonce.watch() as seen:
        for shift in (0.3, 0.4, 0.6, 0.7):
            jax.jit(lambda x: (x + shift) - shift)(X)
    assert json.loads(seen.to_json())["verdict"] is None
    assert str(seen).startswith("jitonce: the repair for ")
    assert "reuse" not in str(seen)


def test_the_warm_up_is_not_claimed():
    with jitonce.watch() as seen:
        equal_functions()
        jitonce.end_warmup()
    assert seen.verdict is None


@pytest.mark.parametrize(
    ("losses", "stored", "run", "expected"),
    [
        (Losses(), Gain(5, 2), 10, ("jitonce reuse a.py", 5, 2, True)),
        (Losses(), Gain(0.5, 2), 0.6, None),
        (Losses(), Gain(5, 2), 1000, None),
        (Losses(Gain(9, 9)), Gain(5, 2), 20, None),
        (Losses(*[Gain(2, 4)] * 3), Gain(5, 2), 10, ("jitonce reuse a.py", 2, 4, False)),
        (Losses(*[Gain(1, 4)] * 3), Gain(9, 2), 20, ("jitonce reuse a.py", 10, 6, True)),
    ],
)
def test_the_store_is_named_where_it_matters_most(losses, stored, run, expected):
    found = verdict_of(losses, stored, run, "a.py")
    assert (found and tuple(vars(found).values())) == expected
