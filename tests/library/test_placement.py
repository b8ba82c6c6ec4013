"""A captured array behaves as the constant that it is under `jax.jit`."""

import functools
import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jitonce
from jitonce._jit import placement

from helpers import array, assert_same, counts_traces, needs_jax

pytestmark = needs_jax("0.4.38")

DATA = np.arange(4, dtype=np.float32)


def on_mesh(data, *axes):
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("d",))
    return jax.device_put(data, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes)))


PLACES = {
    "host": lambda data: data,
    "uncommitted": jax.device_put,
    "first device": lambda data: jax.device_put(data, jax.devices()[0]),
    "last device": lambda data: jax.device_put(data, jax.devices()[-1]),
    "split": lambda data: on_mesh(data, "d"),
}


@pytest.mark.parametrize("captured", PLACES)
def test_the_arguments_alone_decide_where_the_work_is_done(captured):
    w = PLACES[captured](DATA)
    ours = jitonce.jit(lambda x: x + w)
    for place in [*PLACES.values()] * 2:
        got, wanted = ours(place(DATA)), jax.jit(lambda x: x + DATA)(place(DATA))
        assert (got.devices(), got.committed) == (wanted.devices(), wanted.committed)
        assert_same(got, wanted)


def test_a_captured_random_key_does_not_move_the_work():
    key = jax.device_put(jax.random.key(0), jax.devices()[-1])
    result = jitonce.jit(lambda: jax.random.uniform(key))()
    assert (result.committed, float(result)) == (False, float(jax.random.uniform(key)))


@counts_traces
@pytest.mark.parametrize("captured", ["host", "uncommitted", "last device"])
@pytest.mark.parametrize("passed", ["first device", "split"])
def test_a_captured_array_is_sent_once(captured, passed):
    w, x = PLACES[captured](DATA), PLACES[passed](DATA)
    jitted = jitonce.jit(lambda x: x + w)
    jitted(x), jitted(x)
    with jax.transfer_guard("disallow"):
        result = jitted(x)
    assert result.tolist() == (2 * DATA).tolist()


@counts_traces
def test_a_captured_array_outlives_its_donation():
    first = w = array(1, 1)
    step = jitonce.jit(lambda w: w + 1 - 0.5 * (w - first), donate_argnums=0)
    for _ in range(3):
        w = step(w)
    assert w.tolist() == [2.75, 2.75]


def test_a_captured_array_that_another_function_was_given_is_named():
    start = array(1, 1)
    distance = jitonce.jit(lambda w: jnp.abs(w - start).sum())
    assert distance(start) == 0
    w = jax.jit(lambda w: w + 1, donate_argnums=0)(start)
    with pytest.raises(jitonce.CaptureError, match="`start` has been deleted"):
        distance(w)


@pytest.mark.parametrize("captured", PLACES)
def test_control_flow_and_transformations_run_where_jaxs_do(captured):
    w = PLACES[captured](DATA)
    for run in (
        lambda tool: tool.scan(lambda c, _: (c + w, None), DATA, None, length=2)[0],
        lambda tool: tool.cond(True, lambda: w + 1, lambda: w - 1),
        lambda tool: jax.vmap(getattr(tool, "jit", jax.jit)(lambda x: x + w))(DATA),
    ):
        assert run(jitonce).devices() == run(jax.lax).devices()


@counts_traces
def test_a_copy_is_kept_for_each_place():
    w, arguments = PLACES["last device"](DATA), [PLACES[p](DATA) for p in ("first device", "split")]
    jitted = jitonce.jit(lambda x: x + w)
    copies = [[jitted(x), *map(id, placement._copies_of(w).values())][1:] for x in arguments * 2]
    assert copies[1] == copies[3] and len(copies[3]) == 2


def test_a_copy_does_not_keep_its_array_alive():
    for place in ("first device", "last device"):
        w = PLACES[place](DATA)
        jitonce.jit(functools.partial(jnp.add, w))(DATA)
        reference = weakref.ref(w)
        del w
        gc.collect()
        assert reference() is None


@pytest.mark.parametrize("axes", [(), ("d",)])
def test_a_sharded_capture_does_not_shard_the_result(axes):
    table, w = on_mesh(DATA, "d"), on_mesh(DATA, *axes)
    result = jitonce.jit(lambda w: w - table, donate_argnums=0)(w)
    assert result.sharding.is_equivalent_to(on_mesh(DATA, *axes).sharding, 1)
    assert w.is_deleted()


def frozen_shift(w):
    return jitonce.stable(lambda x: x + w, frozen=True)


def test_a_frozen_stable_runs_where_its_own_array_lies():
    for device in jax.devices():
        assert frozen_shift(jax.device_put(DATA, device))(1.0).devices() == {device}


def test_a_frozen_stable_outlives_the_array_of_an_equal_one():
    for _ in range(3):
        w = array(1, 2)
        assert frozen_shift(w)(1.0).tolist() == [2, 3]
        w.delete()
