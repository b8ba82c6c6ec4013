"""Checkpoints and pickles hold a stable's leaves by position, so their order is a stored format."""

import functools
import json
import pickle
import sys
from pathlib import Path

import jax
import pytest

import jitonce

from helpers import needs_jax

FOLDER = Path(__file__).parent / "released"
LAYOUTS = json.loads((FOLDER / "layouts.json").read_text())


@pytest.fixture
def callables(install, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    module = __import__("callables")
    install("lib", module.LIBRARY)
    return module


def test_every_callable_was_recorded(callables):
    assert list(callables.SOURCES) == list(LAYOUTS)


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_leaves_are_those_of_the_release(name, callables):
    expected, python = LAYOUTS[name], "{}.{}".format(*sys.version_info)
    if type(expected) is dict and (expected := expected.get(python)) is None:
        pytest.skip(f"it differs between Pythons, and was not recorded on {python}")
    stable = functools.partial(jitonce.stable, frozen=False)
    assert callables.layout(stable(callables.build(name, stable))) == expected


@needs_jax("0.7.2")
def test_a_pickle_of_the_release_has_every_array_in_its_place(callables):
    loaded = pickle.loads((FOLDER / "stables.pickle").read_bytes())
    assert list(map(callables.layout, loaded)) == [[70, 10, 20], [], [70, 30, 20]]
    results = [jax.jit(lambda f: f(1.0))(stable).tolist() for stable in loaded]
    assert results[1:] == [[1, 2, 8], [30, 20, 71]]
