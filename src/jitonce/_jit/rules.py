"""Ways to change what counts as part of a callable's value."""

from types import ModuleType

from jitonce import _origin
from jitonce._capture import objects, purity
from jitonce._jit.cache import clear_cache


def follow(package: str | ModuleType) -> None:
    """Treats an installed package or module as your own, so that its code is read."""
    _set_installed(package, False)


def trust(package: str | ModuleType) -> None:
    """Vouches that a package or module keeps no state, so that its code need not be read."""
    _set_installed(package, True)


def ignore_fields(cls: type, *names: str) -> None:
    """Leaves these attributes out of the value of every instance of `cls` and its subclasses.

    This is for ids and caches that cannot change a result. A trace is used whatever they hold.
    """
    if not isinstance(cls, type) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"expected a class and attribute names, but got {(cls, *names)!r}")
    key = objects.class_name(cls)
    objects.ignored_fields[key] = objects.ignored_fields.get(key, frozenset()).union(names)
    clear_cache()


def _set_installed(package: str | ModuleType, installed: bool) -> None:
    name = package.__name__ if isinstance(package, ModuleType) else package
    if not isinstance(name, str):
        raise TypeError(f"expected a module or its name, but got {package!r}")
    _origin.overrides[name] = installed
    purity.forget()
    clear_cache()
