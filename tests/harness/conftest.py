import json
import sys
import textwrap

import pytest

from jitonce.harness import scenario
from jitonce.harness.runner import Harness

from helpers import cli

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


@pytest.fixture
def compare(tmp_path):
    """Gives the finished process, with its rows by key. It samples only what seems changed."""

    def compare(*arguments, **options):
        out = tmp_path / "out.json"
        done = cli("compare", *arguments, "--budget", 0, "--json", out, **options)
        done.document = json.loads(out.read_text(), parse_constant=sys.exit) if out.exists() else {}
        done.rows = {row["key"]: row for row in done.document.get("comparisons", ())}
        done.verdicts = {key: row["verdict"] for key, row in done.rows.items()}
        return done

    return compare
