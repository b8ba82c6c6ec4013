"""A `scan` of a small recurrent network over 4,000 inputs."""

import jax

from _inputs import Step
from _recurrence import energy, make_inputs

KIND = "workload"
SOURCES = ("https://github.com/jax-ml/jax/issues/26145",)
STEPS = 3


def workload(size: str) -> Step:
    run, inputs = jax.jit(energy), make_inputs()
    return lambda i: run(*inputs)
