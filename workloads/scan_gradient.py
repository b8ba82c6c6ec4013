"""The gradient through a `scan` of a small recurrent network over 4,000 inputs."""

import jax

from _inputs import Step
from _recurrence import energy, make_inputs

KIND = "workload"
STEPS = 3


def workload(size: str) -> Step:
    run, inputs = jax.jit(jax.grad(energy)), make_inputs()
    return lambda i: run(*inputs)
