"""The releases of JAX on the package index.

uv is asked, since it has the user's mirrors, certificates, credentials and retries. It lists no
versions, but it names the newest that meets a requirement, with its files and their dates.
"""

import datetime
import functools
import itertools
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import packaging.tags
import packaging.utils
from packaging.version import InvalidVersion, Version

from jitonce._errors import InputError, Unavailable
from jitonce.harness.releases import uv

LATEST, PREVIOUS = "latest", "previous"
_OLDEST_PYTHON = 10  # that the measuring code runs on


class _LockEntry(NamedTuple):
    """One package's entry in a lock file that uv has written."""

    version: Version
    date: datetime.datetime | None
    wheels: list[str]


@dataclass(frozen=True)
class Release:
    version: Version
    date: datetime.datetime | None  # none if the index gives no dates
    is_yanked: bool = False

    @property
    def name(self) -> str:
        return str(self.version)

    @functools.cached_property
    def jaxlib(self) -> _LockEntry | None:
        """The newest jaxlib up to this version, with its wheels for every Python.

        Some releases came with no jaxlib of their own.
        """
        oldest = f"3.{_OLDEST_PYTHON}"
        return _lock_entry(f"jaxlib<={self.version}", "--universal", "--python-version", oldest)

    @property
    def pythons(self) -> tuple[int, ...]:
        """The minor versions for which it has a jaxlib on this platform."""
        wheels = self.jaxlib.wheels if self.jaxlib else ()
        ours = set(packaging.tags.platform_tags())
        tags = [tag for wheel in wheels for tag in packaging.utils.parse_wheel_filename(wheel)[3]]
        found = [re.fullmatch(r"cp3(\d+)", tag.abi) for tag in tags if tag.platform in ours]
        return tuple(sorted({int(match[1]) for match in found if match}))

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


def find(text: str) -> Release:
    """Looks up a release. Raises InputError if there is none, or if the index does not answer."""
    name = name_of(text)
    if name not in (LATEST, PREVIOUS):
        newest = _jax(f"<={name}")
        if newest and newest.version == Version(name):
            return newest
        if yanked := _yanked(Version(name)):
            return yanked
        near = filter(None, (newest, _jax(f">{name}", "lowest")))
        if names := " and ".join(release.name for release in near):
            raise InputError(f"there is no JAX {name} that uv can see. The nearest: {names}")
    if (latest := _jax("")) is None:
        raise InputError("the package index lists no jax: check uv's settings for it")
    if name == LATEST:
        return latest
    if previous := _installable_before(latest.version):
        return previous
    raise InputError(f"no release before JAX {latest.name} can be installed")


def between(first: str, last: str) -> list[Release]:
    """Lists the releases from `first` to `last`, both included. Both must be installable."""
    old, new = find(first), find(last)
    if old.version >= new.version:
        raise InputError(f"--from must be older than --to, and {old.name} is not before {new.name}")
    old.check_installable()
    new.check_installable()
    inner = itertools.takewhile(lambda r: r.version > old.version, _before(new.version))
    listed = [new, *inner, old]
    yanked = [release for pair in itertools.pairwise(listed) for release in _yanked_between(*pair)]
    return sorted([*listed, *yanked], key=lambda release: release.version)


def last_of_each_series() -> list[Release]:
    """Lists the newest installable release of 0.4, of 0.5 and so on."""
    found: list[Release] = []
    latest = find(LATEST)
    release = _installable_before(latest.version) if latest.obstacle else latest
    while release:
        found.insert(0, release)
        release = _installable_before(Version(f"{release.version.major}.{release.version.minor}"))
    return found


def _before(version: Version) -> Iterator[Release]:
    """Yields the releases before `version`, newest first, without those that were yanked."""
    while release := _jax(f"<{version}"):
        yield release
        version = release.version


def _installable_before(version: Version) -> Release | None:
    for release in _before(version):
        if not release.obstacle:
            return release
        if release.jaxlib is None:  # nor has any earlier one
            break
    return None


def _yanked_between(new: Release, old: Release) -> Iterator[Release]:
    """Yields the yanked releases between two neighbouring ones.

    uv shows a yanked release only when asked for it, so the numbers in the gap are tried.
    """
    for series in dict.fromkeys(release.version.release[:2] for release in (old, new)):
        start = old.version.micro + 1 if series == old.version.release[:2] else 0
        for micro in itertools.count(start):
            version = Version(".".join(map(str, (*series, micro))))
            if version >= new.version or (release := _yanked(version)) is None:
                break
            yield release


def _yanked(version: Version) -> Release | None:
    """Looks up a version that uv has left out of a range. If it exists, it was yanked."""
    found = _jax(f"=={version}")
    return found and Release(found.version, found.date, is_yanked=True)


def _jax(specifier: str, resolution: str = "highest") -> Release | None:
    # No release of JAX asks for a later Python than this.
    found = _lock_entry(f"jax{specifier}", "--python-version", "3.99", resolution=resolution)
    return found and Release(found.version, found.date)


def _lock_entry(requirement: str, *options: str, resolution: str = "highest") -> _LockEntry | None:
    """Resolves one requirement, and returns the newest entry of its lock file, or None."""
    options = (*options, "--no-deps", "--format", "pylock.toml")
    try:
        text = uv.resolve([requirement], sys.executable, *options, resolution=resolution)
    except uv.UvError:
        return None
    entries = []
    for entry in text.split("[[packages]]")[1:]:
        times = re.findall(r"upload-time = (\d[\d-]+T[\d:]+)", entry)
        date = datetime.datetime.fromisoformat(f"{max(times)}+00:00") if times else None
        version = Version(re.findall(r'^version = "(.+)"', entry, re.MULTILINE)[0])
        entries.append(_LockEntry(version, date, re.findall(r"jaxlib-[\w.-]+\.whl", entry)))
    return max(entries, key=lambda entry: entry.version)
