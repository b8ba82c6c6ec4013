"""Ways to change what counts as part of a callable's value."""

from types import ModuleType

from jitonce import _origin
from jitonce._caching import forget_classes
from jitonce._capture import objects
from jitonce._jit.cache import clear_cache


def follow(package: str | ModuleType) -> None:
    """Has the code of a framework, or of a module of the standard library, read like any other.

    A function that reaches it then notices a change in its globals, and can skip its trace when
    it is rebuilt. This clears the cache.

    - `package`: a module, or its name.

    >>> import colorsys
    >>> jitonce.follow(colorsys)
    >>> for _ in range(3):
    ...     y = jitonce.jit(lambda r: colorsys.rgb_to_yiq(r, r, r))(1.0)
    >>> jitonce.cache_info().misses
    1
    """
    _set_installed(package, False)


def trust(package: str | ModuleType) -> None:
    """Vouches that a package or module keeps no state, so that its code need not be read.

    A rebuilt function that reaches it can then skip its trace. If the package does keep state,
    results can be stale. This clears the cache.

    - `package`: a module, or its name.

    >>> import statistics
    >>> jitonce.trust(statistics)
    >>> for _ in range(3):
    ...     y = jitonce.jit(lambda x: x * statistics.median([1, 2, 4]))(1.0)
    >>> jitonce.cache_info().misses
    1
    """
    _set_installed(package, True)


def ignore_fields(cls: type, *names: str) -> None:
    """Leaves some attributes out when objects are compared. This clears the cache.

    It is for ids and caches that cannot change a result. A trace is used whatever they hold.

    - `cls`: the class. Its subclasses are included.
    - `*names`: the attributes.

    >>> class Doubler:
    ...     def __init__(self, serial):
    ...         self.serial = serial
    ...     def __call__(self, x):
    ...         assert self.serial >= 0
    ...         return 2 * x
    >>> jitonce.stable(Doubler(1)) == jitonce.stable(Doubler(2))
    False
    >>> jitonce.ignore_fields(Doubler, "serial")
    >>> jitonce.stable(Doubler(1)) == jitonce.stable(Doubler(2))
    True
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
    forget_classes()  # whose code is read has changed
    clear_cache()
