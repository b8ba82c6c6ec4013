"""Which packages come only with `jitonce[bench]`, and the error for one that is missing."""

import contextlib
import importlib.metadata
import importlib.util
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from jitonce._errors import InputError

# `make gpu` has no more than these.
TO_MEASURE = ("equinox", "optax", "rich")
# The extra also brings uv, which is looked for only when a release of JAX is to be installed.
TO_REPORT = (*TO_MEASURE, "matplotlib", "packaging")


def missing(modules: Iterable[str]) -> list[str]:
    return [name for name in modules if importlib.util.find_spec(name) is None]


def needed_by(what: str, modules: Iterable[str]) -> InputError:
    """The error that names the missing modules, and the line that installs them."""
    return InputError(f"{what} needs {', '.join(modules)}. To add what it needs:\n\n{_line()}")


def _line() -> str:
    """Returns the command. It pins the installed JAX, which a new Equinox might else replace."""
    requirements, installer = ["jitonce[bench]"], ""
    try:
        installer = importlib.metadata.distribution("jitonce").read_text("INSTALLER") or ""
    except importlib.metadata.PackageNotFoundError:  # so the bare name would be sought on an index
        requirements[0] += f" @ {Path(__file__).resolve().parents[2].as_uri()}"
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        requirements.append(f"jax=={importlib.metadata.version('jax')}")
    if installer.strip() == "uv":  # whose environments have no pip
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *requirements])
    return shlex.join([sys.executable, "-m", "pip", "install", *requirements])
