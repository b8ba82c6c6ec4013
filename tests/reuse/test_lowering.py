"""What lowering reads besides the jaxpr's operations keeps two programs apart."""

import jax
import numpy as np
import pytest
from jax import lax
from jax._src.interpreters import mlir
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jitonce
from jitonce._programs.outline import KeyPurpose, outline_of

from helpers import array

X = array(1, 2, 3, 4)


@pytest.mark.parametrize(
    "wrap", [float, np.float32, lambda x: np.float32([x, 1]), lambda x: {"inner": np.float32(x)}]
)
def test_the_sign_of_a_zero_in_an_attribute_of_a_foreign_call(wrap):
    def key(zero):
        jaxpr = jax.make_jaxpr(lambda x: jax.ffi.ffi_call("target", X)(x, at=wrap(zero)))(X)
        return outline_of(jaxpr, KeyPurpose.LOWER).key

    assert key(0.0) == key(0.0) != key(-0.0)


@pytest.fixture
def lower_exp_as(monkeypatch):
    monkeypatch.setitem(mlir._lowerings, lax.exp_p, mlir._lowerings[lax.exp_p])  # to restore it
    yield lambda rule: mlir.register_lowering(lax.exp_p, rule)
    jax.clear_caches()


@pytest.mark.parametrize("function", [lax.exp, lax.logistic], ids=["itself", "through another"])
def test_a_rule_that_is_replaced_by_another_of_jaxs(against_plain, lower_exp_as, function):
    def step(other):
        lower_exp_as(mlir._lowerings[other].rule)
        return jax.jit(lambda x: function(x))(X)

    assert against_plain(step, [lax.tanh_p, lax.log_p, lax.sqrt_p]) == [1, 1, 1]


def test_a_rule_of_the_users_for_one_of_jaxs_primitives(against_plain, lower_exp_as):
    state = {}
    lower_exp_as(mlir.lower_fun(lambda x, **_: x * state["scale"], multiple_results=False))

    def step(pair):
        state["scale"], c = pair
        return jax.jit(lambda x: lax.exp(x) * c)(array(0.1, 0.7, 1.3, 1.9))

    assert against_plain(step, [(0.3, 0.7), (0.9, 0.7), (0.9, 0.1), (0.9, 0.1)]) == [1, 1, 1, 0]


@pytest.mark.parametrize("devices", [1, 2])
def test_a_sharding_is_inspected_each_time(devices):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:devices]), ("x",))
    x, seen = jax.device_put(X, NamedSharding(mesh, P("x"))), []

    def inspected(x):
        jax.debug.inspect_array_sharding(x, callback=seen.append)
        return x + 1

    with jitonce.reuse():
        for _ in range(12):  # until a new callback gets the address of an earlier one
            jax.jit(lambda x: inspected(x))(x)
    assert len(seen) == 12
