import textwrap

import pytest

from jitonce.harness import scenario
from jitonce.harness.runner import Harness

PRELUDE = "import os, signal, time\nimport jax, jax.numpy as jnp, numpy as np\n"


@pytest.fixture(scope="module")
def harness():
    with Harness() as opened:
        yield opened


@pytest.fixture
def write(tmp_path):
    """Writes a scenario whose variants return these expressions, and gives its path."""

    def write(naive="lambda i: i", fixed="lambda i: i", top="", name="planted"):
        path = tmp_path / f"{name}.py"
        variants = f"def naive(size):\n    return {naive}\ndef fixed(size):\n    return {fixed}\n"
        path.write_text(f"{PRELUDE}STEPS = 4\n{textwrap.dedent(top)}\n{variants}")
        return path

    return write


@pytest.fixture
def measure(harness, write):
    """Gives the results of `naive` and `fixed`."""
    return lambda *args, repeat=1, **kwargs: harness.measure(
        scenario.load(write(*args, **kwargs)).as_written(), repeat=repeat
    )
