"""What XLA does with a loop's constants: it may show them to LLVM, or move work on them out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jitonce

ORDINARY = [[0.97, 0.98, 0.99, 0.93], [0.13, 0.37, 0.41, 0.59], [0.23, 0.57, 0.83, 0.61]]
W = np.float32([0.31, 0.67, 1.13, 0.79])


def looped(body, size=4):
    """A step that runs `body` of the state, a kept argument and a constant, from many starts."""
    starts = np.random.default_rng(0).uniform(-1, 1, (16, 2, size)).astype(np.float32)

    def step(c):
        c = jnp.asarray(c)
        jitted = jax.jit(lambda s, y: lax.fori_loop(0, 5, lambda _, s: body(s, y, c), s))
        return [jitted(*start) for start in starts]

    return step


# Name -> (a body, a last array that XLA has a shortcut for)
ELEMENTS = {
    "a one": (lambda s, y, c: s * c - s * s, [1, 0.99, 1, 0.3]),
    "a two": (lambda s, y, c: s * c - s * s, [2, 0.99, 2, 0.3]),
    "a minus sign": (lambda s, y, c: jnp.full(4, (s * 0.7 - c * s).sum()), [-0.3, 0.9, -0.1, 0.2]),
    "another constant": (lambda s, y, c: (s * c - y) * (s * 0.7 - y), [0.7, 0.9, 0.1, 0.2]),
    "a constant arm": (lambda s, y, c: s - jnp.where(y > 0, s, 0.7) * c, [0.11, 0.19, 0.03, 0.3]),
    "two products": (lambda s, y, c: s * c + y * s, [0.11, 0.19, 0.03, 0.3]),
}


@pytest.mark.parametrize(("body", "last"), ELEMENTS.values(), ids=ELEMENTS)
@pytest.mark.parametrize("first", [ORDINARY[0], [1, 1, 1, 1]], ids=["ordinary", "uniform"])
def test_the_elements_of_an_array_in_a_small_loop(against_plain, body, first, last):
    against_plain(looped(body), np.float32([first, *ORDINARY[1:], last]))


@pytest.mark.parametrize("size", [24, 28, 32])
def test_an_array_that_is_written_out_only_as_a_constant(against_plain, size):
    arrays = np.random.default_rng(1).uniform(0.2, 1.4, (2, size)).astype(np.float32)
    against_plain(looped(lambda s, y, c: s * c + jnp.tanh(s), size), arrays)
    against_plain(looped(lambda s, y, c: s * s - (c + jnp.tanh(s)), size), arrays)


def test_a_mask_in_a_small_loop(against_plain):
    masks = np.array([[1, 0, 0, 1], [0, 1, 1, 1], [1, 1, 0, 0]], bool)
    against_plain(looped(lambda s, y, c: jnp.where(c, s * y, y) - y), masks)


def test_equal_elements_of_a_matrix_in_a_small_loop(against_plain):
    matrices = np.float32([*ORDINARY, [0, 0.2, 0.7, 0.7]]).reshape(-1, 2, 2)
    against_plain(looped(lambda s, y, c: s + s @ c, size=2), matrices)


@pytest.mark.parametrize(
    "body", [lambda s, y, c: jnp.sin(s) * c + y, lambda s, y, c: jnp.sin(s) * (1.5 - c)]
)
def test_an_ordinary_array_in_a_small_loop_is_shared(against_plain, body):
    assert against_plain(looped(body), np.float32(ORDINARY))[1:] == [1, 0]


@pytest.mark.parametrize("derive", [jnp.negative, jnp.square, lambda c: c + 1])
def test_a_divisor_that_the_loop_computes(against_plain, derive):
    arrays = np.random.default_rng(1).uniform(0.2, 1.4, (2, 512)).astype(np.float32)
    against_plain(looped(lambda s, y, c: (y - s) / derive(c), size=512), arrays)


WORK = {
    "on an iota": lambda s: s * jnp.tanh(jnp.arange(4.0)),
    "a reduction": lambda s: s + (jnp.asarray(W)[:2, None] * W).sum(0),
    "a divisor": lambda s: s / jnp.square(W),
    "a mask": lambda s: jnp.where(jnp.arange(4) % 2 == 0, s * s, s),
}


@pytest.mark.parametrize("work", WORK.values(), ids=WORK)
@pytest.mark.parametrize("values", [(0.3, 0.7, 0.9), np.float32(ORDINARY)], ids=["number", "array"])
def test_work_on_other_constants_stays_in_the_loop(against_plain, work, values):
    against_plain(looped(lambda s, y, c: jnp.sin(work(s) - c)), values)


def test_rows_that_a_scan_does_not_read_are_no_variable_of_it(against_plain):
    def step(c):
        turn = lambda s, _: (WORK["on an iota"](s) * (c - s), None)
        return jax.jit(lambda s: lax.scan(turn, s, jnp.stack([s, -s, s]))[0])(W)

    against_plain(step, np.float32(ORDINARY))


def test_the_summary_says_why_a_loop_keeps_its_constants():
    step = looped(lambda s, y, c: jnp.sin(WORK["on an iota"](s)) - c)
    with jitonce.reuse() as reusing:
        step(0.3), step(0.7), step(0.9)
    assert "move other work out of a loop" in str(reusing)


def test_a_loop_that_keeps_a_variable_is_shared_whatever_work_it_has(against_plain):
    step = looped(lambda s, y, c: jnp.sin(WORK["on an iota"](s) + y) - c)
    assert against_plain(step, (0.3, 0.7, 0.9))[1:] == [1, 0]
