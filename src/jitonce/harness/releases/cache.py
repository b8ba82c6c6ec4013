"""Builds the environments of releases, and keeps them in the user's cache folder.

An environment counts only once its manifest is written, so one that was interrupted is built again.
Each has two locks: one that its builder holds alone, and one that all its users share, which keeps
it from being removed.
"""

import contextlib
import dataclasses
import hashlib
import json
import shutil
import subprocess
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from jitonce import _files
from jitonce._errors import InputError, Unavailable
from jitonce._files import cache_folder
from jitonce.harness.releases import index, pins, uv
from jitonce.harness.releases.index import Release
from jitonce.harness.scenario import PROJECT_FILES

_MANIFEST = "jitonce.json"
# Scenarios and the measuring code use these without naming them, since jitonce brings them.
_USUAL = ("equinox", "optax", "psutil")


@dataclass
class ReleaseEnvironment:
    """A virtual environment for one release of JAX. The other fields are its manifest."""

    folder: Path
    jax: str
    device: str = "cpu"
    python_version: str = ""
    asked: list[str] = dataclasses.field(default_factory=list)  # besides JAX and `_USUAL`
    pins: list[str] = dataclasses.field(default_factory=list)
    left_out: list[str] = dataclasses.field(default_factory=list)  # `NEEDS` that do not fit
    is_dated: bool = True  # false if some packages are from after the release

    @property
    def python(self) -> Path:
        return self.folder / "bin/python"

    @property
    def is_ready(self) -> bool:
        """Whether it was built to the end, and its Python has not been uninstalled since."""
        return bool(self.pins) and self.python.exists()


def home() -> Path:
    return cache_folder() / "releases"


def all_cached() -> list[ReleaseEnvironment]:
    """Lists the environments in the cache, unfinished ones too."""
    return [_read(folder) for folder in home().glob("jax-*-*") if folder.is_dir()]


def remove(environment: ReleaseEnvironment) -> bool:
    """Deletes an environment, or returns False if it is in use."""
    try:
        with _lock(environment.folder, "use", is_shared=False, waits=False):
            _delete(environment.folder)
    except BlockingIOError:
        return False
    return True


class EnvironmentSupplier(contextlib.ExitStack):
    """Builds or finds environments that all have the same extra packages.

    It is a context manager, and locks them against removal until it exits.
    """

    def __init__(
        self,
        device: str,
        extras: Sequence[str],
        needs: Sequence[str],
        report: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._device, self._report = device, report
        self._required = sorted(set(map(pins.requirement, extras)))
        named = set(map(pins.name_in, self._required))
        self._needs = sorted(set(map(pins.distribution_of, needs)) - named - set(_USUAL))

    def get(self, text: str) -> ReleaseEnvironment:
        """Returns the environment of a release. A cached one needs neither uv nor the network."""
        name = index.name_of(text)
        if name in (index.LATEST, index.PREVIOUS):
            name = index.find(name).name
        asked = [self._device, *self._required, *self._needs, *map(_local_hash, self._required)]
        folder = home() / f"jax-{name}-{hashlib.sha256(repr(asked).encode()).hexdigest()[:10]}"
        self.enter_context(_lock(folder, "use", is_shared=True))
        if not _read(folder).is_ready:
            release = index.find(name)
            release.check_installable()
            more = ", ".join([*self._required, *self._needs])
            suffix = f", with {more}" if more else ""
            self._report(f"building an environment for JAX {name}{suffix}")
            if release.date is None:
                self._report(
                    "the package index gives no upload dates, so JAX gets today's packages and not "
                    "those of its day. An old release may not work with them"
                )
            with _lock(folder, "build", is_shared=False) as lock:
                if not _read(folder).is_ready:  # another run may have built it meanwhile
                    self._build(release, folder, lock)
        return _read(folder)

    def _build(self, release: Release, folder: Path, lock: int) -> None:
        made = ReleaseEnvironment(
            folder, release.name, self._device, asked=self._required + self._needs
        )
        _delete(folder)
        try:
            request, python = uv.python_among(release.pythons), str(made.python)
            uv.run("venv", "--no-project", "--python", request, folder, holding=[lock])
            optional = [*self._needs, *_USUAL]
            found = pins.resolve(release, python, self._device, self._required, optional)
            made.pins, made.is_dated = found
            absent = set(optional) - set(map(pins.name_in, made.pins))
            made.left_out = sorted(absent.intersection(self._needs))
            install = ["pip", "install", "--no-deps", "--python", python, "-r", "-"]
            uv.run(*install, *uv.dated(None), stdin="\n".join(made.pins), holding=[lock])
            made.python_version = _first_import(made)
        except BaseException as error:
            _delete(folder)
            if isinstance(error, uv.UvError):
                raise Unavailable(release.name, f"cannot be installed: {error}") from None
            raise
        fields = {k: v for k, v in dataclasses.asdict(made).items() if k != "folder"}
        _files.write_text(folder / _MANIFEST, json.dumps(fields, indent=1))


def _local_hash(line: str) -> str:
    """Hashes a requirement's local wheel, or the files that name a local project's dependencies."""
    address = urllib.parse.urlparse(line.removeprefix("-e "))
    if address.scheme != "file":
        return ""
    path = Path(urllib.parse.unquote(address.path))
    files = [file for file in (path, *(path / name for name in PROJECT_FILES)) if file.is_file()]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _first_import(environment: ReleaseEnvironment) -> str:
    """Checks that JAX imports, and returns the version of Python.

    This also writes the bytecode, which each worker would otherwise compile.
    """
    code = (
        "import contextlib, platform, jax\n"
        "with contextlib.suppress(Exception): import equinox, optax\n"
        "print(platform.python_version())"
    )
    done = subprocess.run([environment.python, "-I", "-c", code], capture_output=True, text=True)
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        raise Unavailable(environment.jax, f"cannot be imported: {lines[-1]}")
    return done.stdout.split()[-1]


def _read(folder: Path) -> ReleaseEnvironment:
    try:
        return ReleaseEnvironment(folder, **_files.read_json(folder / _MANIFEST))
    except (InputError, TypeError):
        return ReleaseEnvironment(folder, folder.name.split("-")[1])


def _delete(folder: Path) -> None:
    (folder / _MANIFEST).unlink(missing_ok=True)  # first, in case the rest is interrupted
    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _lock(folder: Path, purpose: str, is_shared: bool, waits: bool = True) -> Iterator[int]:
    import fcntl  # Windows has none, and may still read reports

    path = folder.with_name("locks") / f"{folder.name}.{purpose}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a+")
    except OSError as error:
        text = f"{home()}: {error.strerror}. Name a folder for environments in JITONCE_CACHE_DIR."
        raise InputError(text) from None
    with file:
        kind = fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX
        fcntl.flock(file, kind if waits else kind | fcntl.LOCK_NB)
        yield file.fileno()
