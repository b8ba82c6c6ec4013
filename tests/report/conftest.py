import dataclasses
import itertools

import pytest
from click.testing import CliRunner

from jitonce.cli import main
from jitonce.harness.records import Lesson, Result, Run


def result(variant, recompiles, step_s, **changes):
    timings = {"first_step_s": 0.1, "trace_s": 0.01, "lower_s": 0.02, "compile_s": 0.05}
    samples = {"step_s": [0.9 * step_s, step_s, 1.1 * step_s]}
    made = Result("toy", variant, "small", "ok", version="v1", steps=20, samples=samples, **timings)
    return dataclasses.replace(made, **{"recompiles": recompiles, "step_s": step_s, **changes})


@pytest.fixture
def store(tmp_path):
    """Writes a run of one made-up scenario. `naive`, `fixed` and `every` change its results."""
    numbers = itertools.count()

    def store(jax="0.4.3", naive=(), fixed=(), every=(), lesson=None, **environment):
        results = [
            result(
                **{
                    "variant": variant,
                    "recompiles": count,
                    "step_s": step_s,
                    **dict(every),
                    **dict(own),
                }
            )
            for variant, count, step_s, own in [
                ("naive", 20, 0.05, naive),
                ("fixed", 0, 1e-4, fixed),
            ]
            if own is not None
        ]
        code = {"naive": "def naive(size):\n  slow()", "fixed": "def fixed(size):\n  fast()"}
        lessons = {results[0].scenario: lesson or Lesson("A toy.", "The story.", code=code)}
        where = {
            "jax": jax,
            "device": "cpu",
            "device_name": "Chip",
            "machine": "one",
            **environment,
        }
        path = tmp_path / f"run{next(numbers)}.json"
        path.write_text(Run(where, results, lessons).to_json())
        return path

    return store


@pytest.fixture
def report():
    return lambda *arguments: CliRunner().invoke(main, ["report", *map(str, arguments)])
