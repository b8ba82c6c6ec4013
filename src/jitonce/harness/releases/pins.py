"""What to install with a release of JAX.

An old JAX sets no upper bounds, and meets a NumPy, SciPy or ml_dtypes that it cannot use. So
packages are taken as they were on the release's date.
"""

import contextlib
import datetime
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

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


def distribution_of(module: str) -> str:
    return _DISTRIBUTIONS.get(module, canonicalize_name(module))


def requirement(text: str) -> str:
    """One `--with` as a line of requirements. A folder is installed in place, so never is stale."""
    path = Path(text).expanduser()
    if text.startswith((".", "~", "/")) or ("/" in text and not re.search("[:@]", text)):
        if not path.exists():
            raise InputError(f"--with {text}: no such file or folder")
        return "-e " * path.is_dir() + path.resolve().as_uri()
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
    """Before 0.4.27 only an extra asks for jaxlib."""
    return f"jax[{f'cuda{cuda}' if cuda else 'cpu'}]=={release.name}"


def compiled(lines: Sequence[str], python: str, *options: str) -> list[str]:
    """Complete pins for an interpreter, or for a version of Python. Raises `uv.Refusal`."""
    command = ["pip", "compile", "--quiet", "--no-header", "--no-annotate", "--python", python]
    binary = ["--only-binary", "jaxlib,numpy,scipy,ml-dtypes"]
    return uv.run(*command, *binary, *options, "-", stdin="\n".join(lines)).splitlines()


def of_its_date(release: Release, python: str, lines: Sequence[str], *options: str) -> list[str]:
    cutoff = ["--exclude-newer", (release.date + _GRACE).isoformat()]
    # JAX bounds its jaxlib itself, and an old one has been uploaded again.
    cutoff += ["--exclude-newer-package", "jaxlib=2999-01-01"]
    return compiled(lines, python, *cutoff, *options)


def with_later(release: Release, python: str, jax: str, lines: Sequence[str]) -> list[str]:
    """JAX and its dependencies as of its date, and `lines` as new as those allow."""
    named = set(map(name_in, lines)) - {"jax"}
    kept = [pin for pin in of_its_date(release, python, [jax]) if name_in(pin) not in named]
    return compiled([jax, *kept, *lines], python)


def resolve(
    release: Release, python: str, device: str, required: Sequence[str], optional: Sequence[str]
) -> list[str]:
    """Pins with all that is required, and those of the optional packages that fit."""
    *others, last = _builds(release, device, required)
    for jax in others:
        with contextlib.suppress(uv.Refusal):
            if any("cuda" in pin for pin in of_its_date(release, python, [jax])):
                return _resolve(release, python, jax, required, optional)
    return _resolve(release, python, last, required, optional)


def _builds(release: Release, device: str, required: Sequence[str]) -> Iterator[str]:
    """CUDA 12 comes first: it runs on more drivers, and both sides then have the same."""
    is_chosen = any(name_in(line) == "jax" and "[cuda" in line for line in required)
    for cuda in (12, 13) if device == "gpu" and not is_chosen else (None,):
        yield jax_requirement(release, cuda)


def _resolve(
    release: Release, python: str, jax: str, required: Sequence[str], optional: Sequence[str]
) -> list[str]:
    with contextlib.suppress(uv.Refusal):
        return _whatever_jax_it_names(release, python, jax, [*required, *optional])
    try:
        found = _whatever_jax_it_names(release, python, jax, required)
    except uv.Refusal:  # they may be younger than this JAX
        found = with_later(release, python, jax, required)
    for package in optional:
        with contextlib.suppress(uv.Refusal):
            chosen = set(map(name_in, found))
            dated = of_its_date(release, python, [jax, package])
            found += [pin for pin in dated if name_in(pin) not in chosen]
    return found


def _whatever_jax_it_names(
    release: Release, python: str, jax: str, lines: Sequence[str]
) -> list[str]:
    """As of its date. A local project is there to be tried on releases that it does not allow."""
    try:
        return of_its_date(release, python, [jax, *lines])
    except uv.Refusal:
        if not any(line.startswith("-e ") for line in lines):
            raise
    jaxlib = [pin for pin in of_its_date(release, python, [jax]) if name_in(pin) == "jaxlib"]
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as overrides:
        print(jax, *jaxlib, sep="\n", file=overrides, flush=True)
        return of_its_date(release, python, [jax, *lines], "--override", overrides.name)
