"""The releases of JAX, as the package index lists them."""

import bisect
import datetime
import os
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import packaging.tags
import packaging.utils
from packaging.version import InvalidVersion, Version

from jitonce._errors import InputError

LATEST, PREVIOUS = "latest", "previous"
_OLDEST_PYTHON = 10  # that the measuring code runs on


class Unavailable(InputError):
    """One release, or commit, cannot be installed or run, though others may."""

    def __init__(self, release: str, reason: str, title: str | None = None) -> None:
        super().__init__(f"{title or f'JAX {release}'} {reason}")
        self.release, self.reason = release, reason


@dataclass(frozen=True)
class Release:
    version: Version
    date: datetime.datetime
    is_yanked: bool
    pythons: tuple[int, ...]  # the minor versions for which it has a jaxlib on this platform

    @property
    def name(self) -> str:
        return str(self.version)

    @property
    def obstacle(self) -> str | None:
        """What keeps it from being installed, as far as the index shows."""
        if self.is_yanked:
            return "was yanked"
        return None if self.pythons else "has no jaxlib for this platform on the package index"

    def check_installable(self) -> None:
        if self.obstacle:
            raise Unavailable(self.name, self.obstacle)


def name_of(text: str) -> str:
    """A release as JAX writes it: `v0.9` and `jax==0.9` are 0.9.0."""
    bare = re.sub(r"^jax\s*==\s*", "", text.strip(), flags=re.IGNORECASE)
    if bare in (LATEST, PREVIOUS):
        return bare
    try:
        version = Version(bare)
    except InvalidVersion:
        raise InputError(f"{text!r} is not a release of JAX, such as 0.9.2 or {LATEST}") from None
    return f"{version}.0" if re.fullmatch(r"\d+\.\d+", str(version)) else str(version)


def find(text: str, known: list[Release]) -> Release:
    name = name_of(text)
    if name == LATEST:
        return next(release for release in reversed(known) if not release.is_yanked)
    if name == PREVIOUS:
        earlier = known[: known.index(find(LATEST, known))]
        return next(release for release in reversed(earlier) if not release.obstacle)
    position = bisect.bisect_left(known, Version(name), key=lambda release: release.version)
    if position < len(known) and known[position].version == Version(name):
        return known[position]
    near = " and ".join(release.name for release in known[max(position - 1, 0) : position + 1])
    raise InputError(f"there is no JAX {name}. The nearest: {near}")


def between(first: str, last: str, known: list[Release]) -> list[Release]:
    """With both ends, which must be installable."""
    old, new = find(first, known), find(last, known)
    if old.version >= new.version:
        raise InputError(f"--from must be older than --to, and {old.name} is not before {new.name}")
    old.check_installable()
    new.check_installable()
    return [release for release in known if old.version <= release.version <= new.version]


def fetch() -> list[Release]:
    """All of them, in order. Raises InputError if the index does not answer."""
    ours, pythons = set(packaging.tags.platform_tags()), {}
    for version, files in _files_of("jaxlib").items():
        wheels = [file.filename for file in files if file.filename.endswith(".whl")]
        tags = [tag for wheel in wheels for tag in packaging.utils.parse_wheel_filename(wheel)[3]]
        found = [re.fullmatch(r"cp3(\d+)", tag.abi) for tag in tags if tag.platform in ours]
        minors = {int(match[1]) for match in found if match}
        pythons[version] = tuple(sorted(minor for minor in minors if minor >= _OLDEST_PYTHON))
    releases = []
    for version, files in sorted(_files_of("jax").items()):
        dates = [file.upload_time for file in files if file.upload_time]
        if not dates:
            raise InputError("the package index gives no upload dates, and resolving needs them")
        # Some releases of JAX came with no jaxlib of their own.
        jaxlib = max((other for other in pythons if other <= version), default=None)
        usable = pythons[jaxlib] if jaxlib else ()
        releases.append(Release(version, max(dates), all(f.is_yanked for f in files), usable))
    return releases


def _files_of(project: str) -> dict[Version, list[Any]]:
    import pypi_simple  # slow to import, and a cached environment does without
    import requests

    chosen = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL", "")
    chosen = re.sub(r"^[\w.-]+=", "", chosen)  # uv lets an index have a name
    try:
        with pypi_simple.PyPISimple(chosen or pypi_simple.PYPI_SIMPLE_ENDPOINT) as client:
            files = client.get_project_page(project, timeout=30).packages
    except (pypi_simple.NoSuchProjectError, pypi_simple.UnsupportedContentTypeError):
        raise InputError(f"the package index lists no {project}: check UV_DEFAULT_INDEX") from None
    except requests.RequestException as error:  # whose text may hold a password
        cause = type(error).__name__ if error.response is None else error.response.reason
        raise InputError(
            f"the package index cannot be reached ({cause}). Listing JAX's releases and building "
            "an environment need the network, or a mirror in UV_DEFAULT_INDEX."
        ) from None
    found = defaultdict(list)
    for file in files:
        if re.fullmatch(r"\d+(\.\d+)+", file.version or ""):
            found[Version(file.version or "")].append(file)
    if not found:
        raise InputError(f"the package index lists no {project}: check UV_DEFAULT_INDEX")
    return found
