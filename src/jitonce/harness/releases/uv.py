"""Runs uv, isolated from the settings of the user's project and virtual environment."""

import contextlib
import datetime
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from jitonce import _extras
from jitonce._errors import InputError

# These would aim it at another environment, or at other versions. Mirrors and caches stay.
_UNSET = (
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_PROJECT"),
    *("UV_CONSTRAINT", "UV_OVERRIDE"),
)
_PATHS = ("UV_CACHE_DIR", "UV_CONFIG_FILE", "SSL_CERT_FILE", "SSL_CLIENT_CERT", "NETRC")

# A package is to blame only if uv says one of the first, and none of the second. For an index that
# refuses it, or that is switched off, it too finds no solution.
_PACKAGE_FAILURE = re.compile("No solution found|Failed to build|No interpreter found")
_NETWORK_FAILURE = re.compile(
    "Failed to (fetch|download)|could not be queried|403 Forbidden|network was disabled"
)


class UvError(Exception):
    """uv cannot resolve or build a package, or find a Python, and a retry would not help."""


def program() -> str:
    with contextlib.suppress(ImportError, FileNotFoundError):
        import uv

        return uv.find_uv_bin()
    if found := shutil.which("uv"):
        return found
    raise _extras.needed_by("installing a release of JAX", ["uv"])


def run(*arguments: str | Path, stdin: str = "", holding: Sequence[int] = ()) -> str:
    """Runs uv, and returns its output. Raises `UvError`, or `InputError` if a retry may help.

    `holding` are locks that must last as long as uv does, even if this process is killed.
    """
    variables = {name: value for name, value in os.environ.items() if name not in _UNSET}
    variables |= {name: os.path.abspath(variables[name]) for name in _PATHS if variables.get(name)}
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
    if not done.returncode:
        return done.stdout
    text = " ".join(re.sub("[\xd7\u2500-\u25ff]|error:", " ", done.stderr).split())
    if _NETWORK_FAILURE.search(text):
        raise InputError(f"the package index, or a download, cannot be reached. uv said: {text}")
    if _PACKAGE_FAILURE.search(text):
        raise UvError(text)
    raise InputError(f"uv has failed: {text}")


def dated(cutoff: datetime.datetime | None) -> list[str]:
    """The options for packages up to a date, or of any, whatever the user's uv.toml says."""
    # JAX bounds its jaxlib itself, and an old one has been uploaded again.
    exempt = (f"--exclude-newer-package={name}=false" for name in ("jax", "jaxlib"))
    return ["--exclude-newer", cutoff.isoformat() if cutoff else "false", *exempt]


def resolve(
    lines: Sequence[str],
    python: str,
    *options: str | Path,
    cutoff: datetime.datetime | None = None,
    resolution: str = "highest",
) -> str:
    """What `uv pip compile` prints for some requirements."""
    command = ["pip", "compile", "--no-header", "--no-annotate", "--no-generate-hashes"]
    command += ["--resolution", resolution, "--prerelease", "if-necessary"]
    return run(*command, "--python", python, *dated(cutoff), *options, "-", stdin="\n".join(lines))


def python_among(minors: Sequence[int]) -> str:
    """Chooses a Python: this one if it fits, else the nearest installed, else one to download."""
    own = sys.version_info.minor
    if own in minors and sys.implementation.name == "cpython":
        return sys.executable
    nearest = [f"3.{minor}" for minor in sorted(minors, key=lambda minor: abs(minor - own))]
    for request in nearest:
        with contextlib.suppress(UvError):
            return run("python", "find", "--system", request).strip()
    return nearest[0]
