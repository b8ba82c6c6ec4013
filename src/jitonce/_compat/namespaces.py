"""Finds the dicts in which a framework keeps its code, and what has been put into one of them."""

import contextlib
import enum
import functools
import gc
import inspect
import re
import sys
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from numbers import Number
from types import FunctionType, GetSetDescriptorType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np
from jax._src.core import Primitive

from jitonce._compat.dict_writes import AnyDict
from jitonce._origin import is_installed_class, is_our_class, module_name_of

# The packages of `_capture/pure.txt`. Of the standard library, `math` alone computes for them.
LISTED_PACKAGES = {
    *("jax", "jaxlib", "numpy", "ml_dtypes", "equinox", "optax", "flax", "chex", "lineax"),
    *("optimistix", "diffrax", "einops", "jaxtyping", "math"),
}
# The packages whose code lies all over those as they are shipped, and our hooks.
_EXPECTED = {
    *LISTED_PACKAGES,
    *("scipy", "opt_einsum", "typing_extensions", "jitonce"),
    *(sys.stdlib_module_names - {"unittest"}),
}
_WITH_RULES = Primitive, jax.custom_jvp, jax.custom_vjp
_MAX_WRAPPERS = 4  # how deep a value is searched for foreign code. Closures can be cyclic.
_BOOKKEEPING = {"__loader__", "__spec__"}  # An import hook, such as pytest's, puts itself there.
_PLAIN = {type(None), bool, int, str, tuple, dict, ModuleType, GetSetDescriptorType}
_CONSTANT = (
    *(Number, str, bytes, np.dtype, jax.Array, Primitive),
    *(property, staticmethod, classmethod, functools.partialmethod),
)
_MISSING = object()


@dataclass(frozen=True)
class Patch:
    """A value in the place of a framework's own, or foreign code that has been added to one."""

    place: str  # such as `jax._src.lax.lax.exp`
    author: str | None  # the module whose code it runs, if that is foreign to the frameworks
    is_rule: bool  # whether it is a primitive's entry in one of JAX's tables
    value_id: int
    value: object = field(compare=False)  # kept alive, so that the id stays its own

    @property
    def is_in_jax(self) -> bool:
        return is_jax_module(self.place)

    @property
    def is_foreign_lowering(self) -> bool:
        """Whether lowering runs its foreign code, so that equal jaxprs may compile apart."""
        is_run = _is_lowering_table(self.place) or self.place.startswith("jax._src.lax.")
        return is_run and self.author is not None


def is_jax_module(name: str) -> bool:
    """Whether a dotted name lies in a package that lowers programs, as Equinox does too."""
    return name.partition(".")[0] in ("jax", "jaxlib", "equinox")


def _is_lowering_table(place: str) -> bool:
    return "_lowerings" in place


class Namespace:
    """The dict of a module, a class or a primitive, or a table of rules, and what it held at first.

    `module` is where it is defined.
    """

    def __init__(self, place: str, module: ModuleType, entries: AnyDict, owner: Any) -> None:
        self.place, self.module, self.entries, self._owner = place, module, entries, owner
        self.is_table = owner is entries
        self._first_seen = entries.copy()

    def adopt_rules(self, primitives: Container[int]) -> None:
        """Takes the present rules of some primitives, given by their dicts' ids, to be shipped."""
        rules = self.entries.copy().items()
        self._first_seen.update((p, rule) for p, rule in rules if _dict_id(p) in primitives)

    def search(self, watched: Container[int]) -> Iterator[Patch]:
        """What is foreign or replaced. In a table, only primitives with a `watched` dict count."""
        now = self.entries.copy()
        now.update(dict.fromkeys(self._first_seen.keys() - now.keys(), _MISSING))
        for key, value in now.items():
            if key in _BOOKKEEPING or (self.is_table and _dict_id(key) not in watched):
                continue
            author = _author_of(getattr(value, "rule", value) if self.is_table else value)
            is_new = self._first_seen.get(key, _MISSING) is not value and self._replaces(key, value)
            if is_new and not (author or self.is_table or _is_constant(value)):
                author = module_name_of(type(value))  # What is in it may change unseen.
            if author or is_new:
                yield Patch(f"{self.place}.{key}", author, self.is_table, id(value), value)

    def _replaces(self, key: Any, value: object) -> bool:
        """Whether a new value hides a shipped one, and not by the framework's doing or ours."""
        old = self._first_seen.get(key, _MISSING)
        if self.is_table:  # A platform's lowering rule hides the general one.
            return old is not _MISSING or _is_lowering_table(self.place)
        is_data = not (callable(value) or callable(old))
        # Python and the frameworks keep their books in such names as `__dataclass_fields__`.
        if (is_data and str(key).startswith("__")) or _is_hook(old) or _is_hook(value):
            return False
        if old is _MISSING:  # An instance's new data are a cached property's.
            is_class = isinstance(self._owner, type)
            bases = self._owner.__mro__[1:] if is_class else type(self._owner).__mro__
            return (is_class or not is_data) and any(key in vars(base) for base in bases)
        if self._owner is not self.module:
            return True
        return old is not None and not _has_statement(self.module, rf"global\b.*\b{key}")

    def imports(self, patch: Patch) -> bool:
        """Whether the module's source imports the package that the patch's code is from."""
        package = str(patch.author).partition(".")[0]
        return _has_statement(self.module, rf"(import|from) +{re.escape(package)}")

    def held_at_first(self, patch: Patch) -> bool:
        return any(value is patch.value for value in self._first_seen.values())


@functools.cache
def _has_statement(module: ModuleType, pattern: str) -> bool:
    with contextlib.suppress(OSError, TypeError):  # It has no source.
        return bool(re.search(rf"(?m)^\s*{pattern}\b", inspect.getsource(module)))
    return False


def _dict_id(primitive: object) -> int:
    return id(getattr(primitive, "__dict__", None))


def namespaces_of(
    name: str, module: ModuleType, covers: Callable[[str], bool], known: Container[int]
) -> Iterator[Namespace]:
    """The namespaces that a module holds, its own included, but for those whose id is `known`."""
    yield Namespace(name, module, vars(module), module)
    for key, value in vars(module).copy().items():
        cls = type(value)
        if issubclass(cls, type):
            if covers(home := module_name_of(value)) and _has_code(value):
                entries = gc.get_referents(vars(value))[0]  # the dict behind the read-only view
                if id(entries) not in known:
                    place = f"{home}.{value.__name__}"
                    yield Namespace(place, sys.modules.get(home, module), entries, value)
        elif issubclass(cls, _WITH_RULES):
            if hasattr(value, "__dict__") and _dict_id(value) not in known:
                yield Namespace(f"{name}.{key}", module, vars(value), value)
        elif issubclass(cls, dict) and name.startswith("jax."):
            for table in (value, *dict.copy(value).values()):  # or one for each platform
                first = next(iter(table), None) if type(table) is dict else None
                if isinstance(first, Primitive) and id(table) not in known:
                    yield Namespace(f"{name}.{key}", module, table, table)


def _has_code(cls: type) -> bool:
    """Whether a class has methods in Python that may compute something."""
    members = (member for base in cls.__mro__ for member in vars(base).values())
    return not issubclass(cls, (enum.Enum, BaseException)) and FunctionType in map(type, members)


def _is_constant(value: object) -> bool:
    """Whether a value has no state of its own, apart from any foreign code in it."""
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return value is None or value is _MISSING or callable(value) or isinstance(value, _CONSTANT)


def _is_hook(value: object) -> bool:
    """Whether a value is one that jitonce itself puts into JAX."""
    code = value.fget if type(value) is property else value
    if type(code) is FunctionType:
        return str(code.__globals__.get("__name__")).startswith("jitonce.")
    return is_our_class(type(code))


def _author_of(value: Any, depth: int = _MAX_WRAPPERS) -> str | None:
    """The module of any foreign Python code that a value is, or wraps."""
    cls = type(value)
    if cls is FunctionType:
        if not _is_expected(module := str(value.__globals__.get("__name__"))):
            return module
        parts = gc.get_referents(*value.__closure__) if value.__closure__ else []
    elif cls is property:
        parts = [value.fget]
    elif cls in (MethodType, staticmethod, classmethod):
        parts = [value.__func__]
    elif cls in (functools.partial, functools.partialmethod):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif cls is tuple and depth < _MAX_WRAPPERS:  # such as a derivative for each operand
        parts = list(value)
    elif cls in _PLAIN:  # most values are, so this is worth a shortcut
        return None
    else:
        # A class that is written in C may name any module, so it counts as no one's.
        owner = value if issubclass(cls, type) else cls
        if not _is_expected(module := module_name_of(owner)):
            # Frameworks keep other packages' data, such as what `importlib.metadata` has returned.
            is_data = not callable(value) and is_installed_class(owner)
            return module if _has_code(owner) and not is_data else None
        parts = [getattr(value, "__wrapped__", None)] if owner is cls and callable(value) else []
    for part in parts if depth else ():
        if author := _author_of(part, depth - 1):
            return author
    return None


@functools.cache
def _is_expected(module: str) -> bool:
    # A named tuple's methods are generated in a namespace of their own.
    prefixes = "namedtuple_", "jax_plugins", "jax_cuda", "jax_rocm"
    return module.partition(".")[0] in _EXPECTED or module.startswith(prefixes)
