"""What to install with a release of JAX.

An old JAX sets no upper bounds, and meets a NumPy, SciPy or ml_dtypes that it cannot use. So
packages are taken as they were on the release's date.
"""

import contextlib
import datetime
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from jitonce._errors import InputError
from jitonce.harness.releases import uv
from jitonce.harness.releases.index import Release

_GRACE = datetime.timedelta(days=1)  # a release's plugins may follow it by some hours

# Well-known modules whose name, on the index, is another package's or nobody's.
_DISTRIBUTIONS = {
    "haiku": "dm-haiku",
    "tree": "dm-tree",
    "ott": "ott-jax",
    "orbax": "orbax-checkpoint",
    "sklearn": "scikit-learn",
    "skimage": "scikit-image",
    "yaml": "pyyaml",
    "PIL": "pillow",
    "cv2": "opencv-python",
}


class Resolution(NamedTuple):
    """The exact requirements of an environment, as uv has resolved them."""

    pins: list[str]
    is_dated: bool  # false if some packages may be from after the release


def distribution_of(module: str) -> str:
    return _DISTRIBUTIONS.get(module, canonicalize_name(module))


def requirement(text: str) -> str:
    """Turns one `--with` into a requirement. A folder is installed editable, so is never stale."""
    path = Path(text).expanduser()
    may_be_path = "/" in text or text.endswith((".whl", ".tar.gz"))
    if text.startswith((".", "~", "/")) or (may_be_path and not re.search("[:@]", text)):
        if not path.exists():
            raise InputError(f"--with {text}: no such file or folder")
        return ("-e " if path.is_dir() else "") + path.resolve().as_uri()
    try:
        found = Requirement(text)
    except InvalidRequirement:
        raise InputError(
            f"--with {text}: not a path, nor a package such as diffrax, 'numpy<2' or 'NAME @ URL'"
        ) from None
    if canonicalize_name(found.name) in ("jax", "jaxlib") and (found.specifier or found.url):
        raise InputError(f"--with {text}: the release is chosen by a side, --jax, --from or --to")
    return str(found)


def name_in(line: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", line)[0])


def jax_requirement(release: Release, cuda: int | None) -> str:
    """Returns the requirement for a release, with an extra: before 0.4.27 only that adds jaxlib."""
    return f"jax[{f'cuda{cuda}' if cuda else 'cpu'}]=={release.name}"


def compiled(
    lines: Sequence[str],
    python: str,
    *options: str,
    preferred: Sequence[str] = (),
    cutoff: datetime.datetime | None = None,
) -> list[str]:
    """Resolves complete pins for an interpreter or a version of Python. Raises `uv.UvError`."""
    binary = ["--only-binary", "jaxlib,numpy,scipy,ml-dtypes"]
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "pins.txt")  # uv keeps what it finds in there, where it can
        file.write_text("\n".join(preferred))
        uv.resolve(lines, python, *binary, *options, "-o", file, cutoff=cutoff)
        lines = file.read_text().splitlines()
    return [line for line in lines if line and not line.startswith(("--", "#"))]


def of_its_date(release: Release, python: str, lines: Sequence[str], *options: str) -> list[str]:
    """Resolves pins from the packages that existed on a release's date."""
    return compiled(lines, python, *options, cutoff=release.date and release.date + _GRACE)


def with_later(
    release: Release,
    python: str,
    jax: str,
    lines: Sequence[str],
    *options: str,
    preferred: Sequence[str] = (),
) -> list[str]:
    """Pins JAX and its dependencies as of its date, and the rest as preferred or at the newest."""
    named = set(map(name_in, lines)) - {"jax"}
    kept = [pin for pin in of_its_date(release, python, [jax]) if name_in(pin) not in named]
    return compiled([jax, *kept, *lines], python, *options, preferred=preferred)


def resolve(
    release: Release, python: str, device: str, required: Sequence[str], optional: Sequence[str]
) -> Resolution:
    """Pins all the required packages, and those of the optional ones that fit."""
    jax = _jax_for_device(release, python, device, required)
    with tempfile.TemporaryDirectory() as scratch:
        options = _overrides(release, python, jax, required, Path(scratch, "overrides.txt"))

        def dated(*lines: str) -> list[str]:
            with contextlib.suppress(uv.UvError):
                return of_its_date(release, python, [jax, *lines], *options)
            return []

        if found := dated(*required, *optional):
            return Resolution(found, is_dated=release.date is not None)
        is_dated = bool(found := dated(*required)) and release.date is not None
        if not found:  # some are younger than this JAX, and the others keep its date
            others = dated(*filter(dated, required))
            found = with_later(release, python, jax, required, *options, preferred=others)
        for package in optional:
            chosen = set(map(name_in, found))
            found += [pin for pin in dated(package) if name_in(pin) not in chosen]
    return Resolution(found, is_dated)


def _jax_for_device(release: Release, python: str, device: str, required: Sequence[str]) -> str:
    """Returns the requirement for JAX on a device.

    CUDA 12 is preferred: it runs on more drivers, and both sides then have the same.
    """
    if chosen := re.search(r"^jax\[cuda(\d+)\]", "\n".join(required), re.MULTILINE):
        return jax_requirement(release, int(chosen[1]))
    if device == "cpu":
        return jax_requirement(release, None)
    with contextlib.suppress(uv.UvError):
        if any("cuda" in p for p in of_its_date(release, python, [jax_requirement(release, 12)])):
            return jax_requirement(release, 12)
    return jax_requirement(release, 13)


def _overrides(
    release: Release, python: str, jax: str, required: Sequence[str], file: Path
) -> list[str]:
    """Returns uv's options that override a local project's bounds on JAX, to try any release."""
    if not any(line.startswith("-e ") for line in required):
        return []
    jaxlib = [pin for pin in of_its_date(release, python, [jax]) if name_in(pin) == "jaxlib"]
    file.write_text("\n".join([jax, *jaxlib]))
    return ["--override", str(file)]
