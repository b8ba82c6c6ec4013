"""Says which of the frameworks' code gives the same trace whenever it is given the same values.

A function or a type is pure if `pure.txt` lists it or `trust` names its package. Anything else has
an impurity.
"""

import collections
import functools
import inspect
import pathlib
import sys
import types
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from jitonce import _origin
from jitonce._caching import by_class
from jitonce._capture.facts import CodeFacts
from jitonce._capture.frameworks import is_framework, is_framework_class, is_framework_function
from jitonce._capture.names import Trait, nested
from jitonce._capture.node import Impurity, ImpurityKind
from jitonce._compat import switches
from jitonce._origin import module_name_of

# Anything unlisted is `UNREAD`, except these, which are known to give the trace no JAX array.
_KNOWN_IMPURE = {
    ImpurityKind.EFFECT: "print breakpoint logging warnings _warnings pdb",
    ImpurityKind.STATE: "open input io _io os posix nt pathlib time datetime random _random "
    "secrets uuid "
    "numpy.random numpy.load numpy.loadtxt numpy.genfromtxt numpy.fromfile",
}
_BUILT_IN = [value for value in vars(types).values() if isinstance(value, type)]
_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.MemberDescriptorType)
_PATH_METHODS = frozenset(dir(pathlib.Path)) - frozenset(dir(pathlib.PurePath))


@functools.cache
def _listed() -> dict[str, list[str]]:
    """For each name in the list, the modules that it is listed under."""
    found = collections.defaultdict(list)
    for paragraph in pathlib.Path(__file__).with_name("pure.txt").read_text("utf-8").split("\n\n"):
        module, *names = paragraph.split()
        for name in () if module == "#" else names:
            found[name].append(module.rstrip(":"))
    return dict(found)


def is_listed(value: object, name: str) -> bool:
    """Whether `pure.txt` lists this very object under this name."""
    modules = map(sys.modules.get, _listed().get(name, ()))
    return any(module is not None and vars(module).get(name) is value for module in modules)


def _unlisted_impurity(name: str) -> Impurity | None:
    """The impurity of the unlisted thing with this dotted name, unless its package is trusted."""
    if _origin.override_for(name):
        return None
    name = name.removeprefix("builtins.")
    for kind, prefixes in _KNOWN_IMPURE.items():
        for prefix in prefixes.split():
            if f"{name}.".startswith(f"{prefix}."):
                return Impurity(kind, prefix)
    return Impurity(ImpurityKind.UNREAD, name, is_package="." in name)


def member_impurity(module: str, name: str) -> Impurity | None:
    return None if module in _listed().get(name, ()) else _unlisted_impurity(f"{module}.{name}")


def builtin_impurity(name: str) -> Impurity | None:
    """The impurity of a global name that the function's module lacks, and so may be a built-in."""
    builtin = vars(sys.modules["builtins"]).get(name)
    if type(builtin) is FunctionType:
        return Impurity(ImpurityKind.UNREAD, f"a patched {name}")
    return None if builtin is None else member_impurity("builtins", name)


def _is_made_by_listed(cls: type) -> bool:
    """Whether a framework's class is defined inside a listed function."""
    maker, is_local, _ = cls.__qualname__.partition(".<locals>")
    home = vars(sys.modules.get(module_name_of(cls), types))
    return bool(is_local) and is_framework_class(cls) and is_listed(home.get(maker), maker)


@by_class
def _class_impurity(cls: type) -> Impurity | None:
    """The impurity of a class. Listing one also covers its bases and its metaclass."""
    if issubclass(cls, np.dtype) or _is_made_by_listed(cls):
        return None
    covered = set(_BUILT_IN)
    for base in (*cls.__mro__, *type(cls).__mro__):
        if base not in covered and is_framework_class(base):
            name = f"{module_name_of(base)}.{base.__name__}"
            if not is_listed(base, base.__name__.rpartition(".")[2]) and (
                impurity := _unlisted_impurity(name)
            ):
                return impurity
            covered.update(base.__mro__, type(base).__mro__)
    return None


def _code_of(value: object) -> Iterator[CodeType]:
    """The code of a function or of a class's methods, and of the closures that they make."""
    for member in vars(value).values() if isinstance(value, type) else [value]:
        member = getattr(member, "__func__", None) or getattr(member, "fget", member)
        if type(member) is FunctionType or (callable(member) and hasattr(member, "__wrapped__")):
            wrappers: list[object] = []
            innermost = inspect.unwrap(member, stop=wrappers.append)
            for function in (*wrappers, innermost):
                yield from nested(function.__code__) if type(function) is FunctionType else ()


@functools.cache
def _listed_code(module: str) -> set[CodeType]:
    """The code of the listed things that a module defines, and of the helpers that it names."""
    namespace = vars(sys.modules[module]) if module in sys.modules else {}
    listed = [namespace[n] for n in namespace.keys() & _listed() if is_listed(namespace[n], n)]
    waiting = [part for v in listed for part in (v.__mro__ if isinstance(v, type) else [v])]
    found: set[CodeType] = set()
    while waiting:
        new = set(_code_of(waiting.pop())) - found
        found |= new
        named = (namespace.get(name) for code in new for name in code.co_names)
        waiting += [f for f in named if callable(f) and getattr(f, "__module__", "") == module]
    return found


def _function_impurity(value: Any) -> Impurity | None:
    name, home = value.__name__, getattr(value, "__module__", None)
    if is_listed(value, name):
        return None
    if type(value) is FunctionType:
        home, code = value.__globals__["__name__"], value.__code__
        # A wrapper that has taken a public name stands for the function of that name.
        if not is_framework_function(value):
            return (
                None if code in _listed_code(home) else _unlisted_impurity(f"{home}.{code.co_name}")
            )
        home = value.__module__
        if name.startswith("_") and code in _listed_code(home):
            return None
    return _unlisted_impurity(f"{home or 'numpy'}.{name}")


def impurity_of(value: Any, facts: CodeFacts) -> Impurity | None:
    """The impurity, if any, of the frameworks' code that `value` is, or is an instance of."""
    cls = type(value)
    if issubclass(cls, ModuleType):  # only its members count
        return None
    if cls is FunctionType:
        return _function_impurity(value) if is_framework(value.__globals__) else None
    if issubclass(cls, type):
        cls = value
    elif is_framework_function(value) or _is_native_function(value):
        return _function_impurity(value)
    elif cls in _DESCRIPTORS:  # such as `str.upper`
        cls = value.__objclass__
    if issubclass(cls, pathlib.Path) and facts.has(*_PATH_METHODS):
        return Impurity(ImpurityKind.STATE, "pathlib")
    return _class_impurity(cls)


def _is_native_function(value: object) -> bool:
    return type(value) is BuiltinFunctionType and type(value.__self__) is ModuleType


def note_dependencies(value: Any, facts: CodeFacts) -> None:
    """Records the class of `value`, and the settings and `__call__` that its code may use."""
    is_class = issubclass(type(value), type)
    if type(value) is FunctionType:
        homes = [value.__globals__["__name__"]] if is_framework(value.__globals__) else []
    elif not is_class and is_framework_function(value):
        homes = [getattr(value, "__module__", None) or "numpy"]
    else:
        homes = _homes(cls := value if is_class else type(value))
        facts.classes[cls] = None
        # A framework's classes are not read, but tests and tools do patch their `__call__`.
        if type(method := vars(cls).get("__call__")) is FunctionType and is_framework_class(cls):
            facts.call_methods[cls] = method
    for home in homes:
        note_module(home, facts)


def note_module(name: str, facts: CodeFacts) -> None:
    """Records the settings that the code of a framework's module may read."""
    facts.switches.update(dict.fromkeys(switches.read_by(name)))
    if _origin.override_for(name):  # A trusted package may read any attribute.
        facts.learn([Trait.REFLECTS])


@by_class
def _homes(cls: type) -> list[str]:
    """The modules that define the framework classes among `cls` and its bases."""
    return list(dict.fromkeys(map(module_name_of, filter(is_framework_class, cls.__mro__))))
