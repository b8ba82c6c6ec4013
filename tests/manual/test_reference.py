"""The reference: docstrings, the commands' help, and the pages that are written from them."""

import doctest
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import click
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jitonce
from jitonce import _origin, cli
from jitonce._caching import forget_classes
from jitonce._compat import backend

ROOT = Path(__file__).parents[2]
PUBLIC = {name: pkgutil.resolve_name(f"jitonce.{name}") for name in [*jitonce.__all__, "asv.track"]}
FUNCTIONS = [name for name, value in PUBLIC.items() if inspect.isfunction(value)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_explains_each_argument(name):
    explained = re.findall(r"^- `\**(\w+)`: ", inspect.getdoc(PUBLIC[name]), re.MULTILINE)
    assert explained == list(inspect.signature(PUBLIC[name]).parameters)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_an_example_that_runs(name, monkeypatch, request):
    if name == "reuse" and not backend.can_reuse():
        pytest.skip("reuse does not know this JAX")
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(_origin, "overrides", {})  # which `follow` and `trust` write to
    request.addfinalizer(forget_classes)
    names = {"__name__": "example", "jax": jax, "jnp": jnp, "np": np, "jitonce": jitonce}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    assert any(f"jitonce.{name}(" in line.source for line in example.examples)
    assert doctest.DocTestRunner().run(example).failed == 0


def options_of(command):
    yield from (p for p in command.params if isinstance(p, click.Option))
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from options_of(command.get_command(context, name))


def test_each_option_says_what_it_does():
    silent = [o.opts for o in options_of(cli.main) if not (o.help or "").partition("[")[0]]
    assert silent == []


def test_the_generated_pages_are_current():
    command = [sys.executable, ROOT / "docs/tools/write.py", "--check"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
