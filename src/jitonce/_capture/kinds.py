"""Chooses the kind of node for an object."""

import collections
import enum
import functools
import operator
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jitonce._capture import classes, containers, data, functions, instances, modules, objects
from jitonce._capture.facts import CodeFacts, ReadOptions
from jitonce._capture.frameworks import is_framework_function, is_framework_module, is_read_class
from jitonce._capture.node import Edge, InputRole, Node
from jitonce._compat import core, libraries
from jitonce._programs.tokens import ATOMS

MIN_TREE_LEAVES = 200  # leaves
NUMBERS = frozenset({bool, int, float, complex})
# Objects of these types have no code of their own, so they need no check for purity.
PLAIN = ATOMS | {tuple, list, dict, types.CellType, types.MethodType, functions.Imported}

# Nodes for the library's own types, which register themselves.
registered: dict[type, Callable[[Any, InputRole, CodeFacts], Node]] = {}


def _arguments(getter: object) -> Sequence[object]:
    return getter.__reduce__()[1:]


# Type -> (take apart, put together, the labels of the parts)
_COMPOSITES: dict[type, tuple[Callable[[Any], Any], Callable[..., Any], tuple[str, ...]]] = {
    staticmethod: (lambda method: (method.__func__,), staticmethod, ("",)),
    classmethod: (lambda method: (method.__func__,), classmethod, ("",)),
    property: (operator.attrgetter("fget", "fset", "fdel"), property, ("", ".fset", ".fdel")),
    slice: (operator.attrgetter("start", "stop", "step"), slice, (".start", ".stop", ".step")),
    operator.itemgetter: (_arguments, lambda items: operator.itemgetter(*items), ("",)),
    operator.attrgetter: (_arguments, lambda names: operator.attrgetter(*names), ("",)),
    frozenset: (lambda items: (tuple(items),), frozenset, ("",)),
    types.MappingProxyType: (lambda view: (dict(view),), types.MappingProxyType, ("",)),
}


def is_traced(value: Any, role: InputRole) -> bool:
    """Whether `value` becomes an input of the compiled program when it has this role."""
    cls = type(value)
    if cls in ATOMS:
        return cls in NUMBERS and (role is InputRole.PASSED or role is InputRole.BOUND)
    if core.is_array_type(cls):
        return role is not InputRole.STATIC
    if role is InputRole.CAPTURED or role is InputRole.STATIC:
        return False
    if issubclass(cls, (np.ndarray, np.generic)):
        return value.dtype.kind not in "OSUMmT" and value.dtype.names is None
    is_number = issubclass(cls, (int, float, complex)) and not issubclass(cls, enum.Enum)
    return (is_number and role is InputRole.PASSED) or core.is_other_argument_type(cls)


def leaf_for(edge: Edge, read_options: ReadOptions) -> data.Leaf | None:
    """The node for the object of an edge if that is a leaf, and else None."""
    value, role = edge.value, edge.role
    if not is_traced(value, role):
        # JAX traces an `IntEnum`. It may also be a flag, so it stays static if code needs that.
        is_number = role in (InputRole.PASSED, InputRole.BOUND) and issubclass(
            type(value), (int, float)
        )
        if is_number and read_options.binds_numbers and not read_options.is_for_stable:
            return data.Leaf(value, InputRole.BOUND)
        return None
    if read_options.is_for_stable:
        is_plain = isinstance(value, (np.ndarray, np.generic, jax.ShapeDtypeStruct))
        is_leaf = is_plain or type(value) in NUMBERS or core.is_array(value)
        return data.Leaf(value, role) if is_leaf else None
    if role.is_passed:
        return data.Leaf(value, role)
    if core.is_array(value):
        return data.Leaf(value, InputRole.CAPTURED, is_any_type=False)
    return data.Leaf(value, role) if read_options.binds_numbers else None


def is_container(value: object) -> bool:
    """Whether JAX takes `value` apart when it is passed."""
    return core.is_named_tuple(value) or core.pytree_rule(type(value)) is not None


def node_for(edge: Edge, facts: CodeFacts, depth: int) -> Node:
    """The node for an object that is no leaf. Its parts are listed as edges, and not yet read."""
    value, role, cls = edge.value, edge.role, type(edge.value)
    if cls in ATOMS or cls in core.JAXPR_TYPES or core.is_array_type(cls):
        return data.Immutable(value)
    if cls is types.CellType:
        return functions.ClosureCell(value, edge.in_framework)
    if is_framework_module(value):
        return modules.FrameworkModule(value, edge.chains, facts)
    if cls is functions.Imported:
        return modules.Import(value.name)
    if cls in registered:
        return registered[cls](value, role, facts)
    if issubclass(cls, functools.partial):
        is_passed = role.is_passed or facts.read_options.is_for_stable
        return functions.Partial(value, InputRole.PASSED if is_passed else InputRole.CAPTURED)
    if (fields := libraries.equinox_fields(cls)) is not None:
        return objects.EquinoxModule(value, role, fields)
    if cls in weakref.ProxyTypes:
        return objects.Opaque(value, contents=instances.behind_proxy)
    if cls is operator.attrgetter:
        facts.learn_name(cls.__name__)
    node = None
    if role.is_passed:
        is_bound = facts.read_options.is_for_stable
        is_argument = depth <= 1 and role is InputRole.PASSED and not is_bound
        node = (is_argument and _leaf_tree(value)) or _passed_container(value, role, is_bound)
    return node or _container(value) or _code(value, facts) or instances.node_for(value, facts)


def _leaf_tree(value: object) -> Node | None:
    """One node for a whole argument, if that is a large pytree of nothing but leaves."""
    if type(value) not in (list, tuple, dict) and not core.is_named_tuple(value):
        return None
    try:
        leaves, structure = jax.tree_util.tree_flatten(value)
    except (TypeError, ValueError, RecursionError):  # the walk will say what is wrong
        return None
    if len(leaves) < MIN_TREE_LEAVES or (named_tuples := core.plain_classes(structure)) is None:
        return None
    one_of_each = dict(zip(map(type, leaves), leaves)).values()
    is_plain = all(is_traced(leaf, InputRole.PASSED) for leaf in one_of_each)
    hosts = [leaf for leaf in leaves if type(leaf) is np.ndarray]
    is_plain = is_plain and all(is_traced(leaf, InputRole.PASSED) for leaf in hosts)
    return data.LeafTree(leaves, structure, named_tuples) if is_plain else None


def _passed_container(value: Any, role: InputRole, is_bound: bool) -> Node | None:
    """The node for a pytree container in an argument, or None for any other object.

    JAX sorts the keys of a passed dict, but one that `is_bound` by a `Partial` keeps its order.
    """
    cls = type(value)
    if cls is tuple or cls is list:
        return containers.Tuple(value, role)
    if cls is dict and all(type(key) is str for key in value):
        return containers.PassedDict(value, role, keeps_order=is_bound)
    if rule := core.pytree_rule(cls):
        if is_bound and cls in (dict, collections.defaultdict):
            rule = containers.keeping_order(rule)
        return containers.Pytree(value, role, rule)
    return containers.Tuple(value, role) if core.is_named_tuple(value) else None


def _container(value: Any) -> Node | None:
    cls = type(value)
    if (cls is tuple or cls is list) and containers.Scalars.accepts(value):
        return (containers.Scalars if cls is tuple else containers.ScalarList)(value)
    may_be_frozen = cls is tuple or cls is core.PyTreeDef or cls.__name__ == "HashablePartial"
    if may_be_frozen and (token := data.frozen_token(value)):
        return data.Frozen(value, token)
    if cls is tuple or cls is list or core.is_named_tuple(value):
        return (containers.List if cls is list else containers.Tuple)(value, InputRole.CAPTURED)
    if cls is dict:
        return containers.Dict(value)
    if cls is np.ndarray and not value.dtype.hasobject:
        return data.HostArray(value)
    if issubclass(cls, np.generic) and cls is not np.void:  # which is a view of an array
        return data.Immutable(value)
    if cls in _COMPOSITES:
        return containers.Composite(value, *_COMPOSITES[cls])
    return None


def _code(value: Any, facts: CodeFacts) -> Node | None:
    cls = type(value)
    if issubclass(cls, types.ModuleType):
        return modules.PythonModule(value, facts)
    if issubclass(cls, type) and is_read_class(value):
        return classes.Class(value, facts)
    if cls is types.MethodType:
        return functions.Method(value)
    if issubclass(cls, type) or is_framework_function(value):
        facts.learn_name(value.__name__)
        return objects.Opaque(value, is_known=True)
    if cls is types.FunctionType:
        return functions.Function(value, facts)
    if cls in (types.BuiltinMethodType, types.MethodWrapperType):
        owner = value.__self__
        if value.__name__ not in ("append", "extend", "add") and isinstance(owner, _BOUND_TO):
            return containers.Composite(value, _BOUND_PARTS, getattr, (".__self__", ".__name__"))
        return objects.Opaque(value, by_value=True)
    return None


_BOUND_TO = (dict, list, tuple, set, str, int, float, np.ndarray)
_BOUND_PARTS = operator.attrgetter("__self__", "__name__")
