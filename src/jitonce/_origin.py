"""Tells the user's own code from installed code."""

import contextlib
import functools
import os
import site
import sys
import sysconfig
from pathlib import Path
from types import FunctionType, ModuleType

from jitonce._caching import by_class

JAX_ECOSYSTEM = frozenset(
    {"jax", "jaxlib", "jax_plugins", "equinox", "optax", "flax", "chex", "jaxtyping", "jitonce"}
)

# Package or module name -> whether it counts as installed, whatever its location says.
overrides: dict[str, bool] = {}


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [paths[name] for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)


@functools.lru_cache(maxsize=4096)
def is_installed_file(path: str) -> bool:
    real = os.path.realpath(path)
    in_packages = {"site-packages", "dist-packages"}.intersection(real.split(os.sep))
    if in_packages or real.startswith(_installed_folders()):
        return True
    file = Path(real)
    return any(part.name in _recorded_in(part.parent) for part in (file, *file.parents))


@functools.lru_cache(maxsize=256)
def _recorded_in(folder: Path) -> frozenset[str]:
    """Lists what an installer has put in a folder, as `pip install --target` does."""
    names: set[str] = set()
    with contextlib.suppress(OSError):
        for record in folder.glob("*.dist-info/RECORD"):
            lines = record.read_text("utf-8", "replace").splitlines()
            names.update(line.partition(",")[0].partition("/")[0] for line in lines)
    return frozenset(names - {""})


def override_for(name: str) -> bool | None:
    """Returns what `trust` or `follow` has set for a dotted name, or for its longest prefix."""
    while name and overrides:
        if name in overrides:
            return overrides[name]
        name = name.rpartition(".")[0]
    return None


def is_installed(namespace: dict[str, object]) -> bool:
    """Whether the module with these globals is in the standard library or an installed package."""
    name = namespace.get("__name__")
    if not isinstance(name, str) or name == "__main__":
        return False
    if (override := override_for(name)) is not None:
        return override
    root = name.partition(".")[0]
    if root in JAX_ECOSYSTEM:
        return True
    file = namespace.get("__file__")
    if isinstance(file, str):
        return is_installed_file(file)
    if folders := list(namespace.get("__path__") or ()):  # type: ignore[call-overload]
        return is_installed_file(folders[0])
    if root != name and root in sys.modules:
        return is_installed(vars(sys.modules[root]))
    return root in sys.stdlib_module_names


@functools.lru_cache(maxsize=4096)
def is_users_file(path: str) -> bool:
    """Whether a file holds the user's own code. Used where its globals are not at hand."""
    is_ours = path.startswith(os.path.join(os.path.dirname(__file__), ""))
    if path.startswith("<"):
        return not path.startswith(("<frozen", "<string>"))
    return not (is_ours or is_installed_file(path))


def module_name_of(cls: type) -> str:
    """The name of a class's module. A few classes that are written in C have none."""
    return str(getattr(cls, "__module__", ""))


@by_class
def is_jax_class(cls: type) -> bool:
    return module_name_of(cls).partition(".")[0] in ("jax", "jaxlib")


def is_our_class(cls: type) -> bool:
    return module_name_of(cls).startswith("jitonce.")


def is_jax_function(function: FunctionType) -> bool:
    return str(function.__globals__.get("__name__")).startswith("jax.")


@by_class
def is_installed_class(cls: type) -> bool:
    """Whether `cls` was defined by installed code."""
    if not cls.__flags__ & (1 << 9):  # not a heap type, so written in C
        return True
    name = str(getattr(cls, "__module__", "builtins"))
    module = sys.modules.get(name)
    if not isinstance(module, ModuleType):
        return is_installed({"__name__": name})
    # Classes from `make_dataclass` and `type(...)` can claim a module that only helped make them.
    if name in ("types", "abc") and getattr(module, cls.__name__, None) is not cls:
        return bool(cls.__flags__ & (1 << 8))  # immutable, so written in C after all
    return is_installed(vars(module))


def defining_module(value: object) -> ModuleType | None:
    """The module from which `value` can be imported under its own name."""
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    if not isinstance(name, str):
        return None
    for home in (getattr(value, "__module__", None), "jax.numpy"):
        module = sys.modules.get(home) if isinstance(home, str) else None
        if module is not None and vars(module).get(name) is value:
            return module
    return None


def is_installed_constant(value: object) -> bool:
    module = defining_module(value)
    return module is not None and is_installed(vars(module))


def user_stacklevel() -> int:
    """Returns the `stacklevel` at which the caller's warning names the user's own line."""
    frame, distance = sys._getframe(1), 1
    while frame.f_back and is_installed(frame.f_globals):
        frame, distance = frame.f_back, distance + 1
    return distance
