"""Runs uv, so that neither the user's project nor their environment has a say in what it does."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from jitonce._errors import InputError

# These would aim it at another environment, or at other versions. Mirrors and caches stay.
_UNSET = (
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_PROJECT"),
    *("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE_NEWER", "UV_RESOLUTION", "UV_PRERELEASE"),
)


class Refusal(Exception):
    """What uv said when it failed, as one line."""


def program() -> str:
    with contextlib.suppress(ImportError, FileNotFoundError):
        import uv

        return uv.find_uv_bin()
    if found := shutil.which("uv"):
        return found
    raise InputError("uv builds the environments of JAX's releases, and is missing: pip install uv")


def run(*arguments: str | Path, stdin: str = "", holding: Sequence[int] = ()) -> str:
    """`holding` are locks that must last as long as uv does, even if this process is killed."""
    variables = {name: value for name, value in os.environ.items() if name not in _UNSET}
    if variables.get("UV_CACHE_DIR"):
        variables["UV_CACHE_DIR"] = os.path.abspath(variables["UV_CACHE_DIR"])
    # Of pyenv's Pythons, uv would see only those that are switched on.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions")
    variables["PATH"] = os.pathsep.join([*os.get_exec_path(), *map(str, pyenv.glob("3.*/bin"))])
    done = subprocess.run(
        [program(), "--color", "never", *map(str, arguments)],
        cwd="/",  # where it finds no project's settings
        env=variables,
        input=stdin,
        capture_output=True,
        text=True,
        errors="replace",
        pass_fds=holding,
    )
    if done.returncode:
        raise Refusal(" ".join(re.sub("[\xd7\u2500-\u25ff]|error:", " ", done.stderr).split()))
    return done.stdout


def python_among(minors: Sequence[int]) -> str:
    """This Python if it will do, or else the nearest that is installed, or one to download."""
    own = sys.version_info.minor
    if own in minors and sys.implementation.name == "cpython":
        return sys.executable
    nearest = [f"3.{minor}" for minor in sorted(minors, key=lambda minor: abs(minor - own))]
    for request in nearest:
        with contextlib.suppress(Refusal):
            return run("python", "find", "--system", request).strip()
    return nearest[0]
