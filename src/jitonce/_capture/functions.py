"""Nodes for functions and their variables."""

import contextlib
import functools
import importlib.util
from collections.abc import Collection, Iterator, Sequence
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import jax

from jitonce._capture import purity
from jitonce._capture.codegen import FunctionWriter
from jitonce._capture.data import class_edges
from jitonce._capture.facts import CodeFacts
from jitonce._capture.frameworks import is_framework
from jitonce._capture.names import (
    REFLECTION,
    Chain,
    CodeNames,
    Trait,
    chains_of,
    is_dunder,
    names_in,
)
from jitonce._capture.node import (
    CopyContext,
    Edge,
    Impurity,
    ImpurityKind,
    InputRole,
    Node,
    most_severe,
)
from jitonce._compat import core
from jitonce._programs import key
from jitonce._programs.tokens import Key, Same

_NOTHING = CodeNames()


def argument_chains(function: Any, position: int) -> Collection[Chain] | None:
    """The attribute chains that a callable reads from an argument, or None if they are unknown."""
    while hasattr(type(function), "_is_jitted"):
        function = function.__wrapped__
    if type(function) is not FunctionType or is_framework(function.__globals__):
        return None
    code = function.__code__
    return chains_of(code, code.co_varnames[position]) if position < code.co_argcount else None


def contents(cell: CellType) -> list[object]:
    """The value in a closure cell as a list of one, or an empty list if the cell is unset."""
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


_code_keys: dict[int, tuple[CodeType, Key]] = {}


def _key_of(code: CodeType) -> Key:
    # By identity, since code objects that hold 1 and True in a frozenset can compare equal.
    if (found := _code_keys.get(id(code))) is None:
        if len(_code_keys) > 4096:
            _code_keys.clear()
        found = _code_keys[id(code)] = code, Key(key.constant_token(code))
    return found[1]


class Imported(NamedTuple):
    """Stands for an `import` statement inside a function."""

    name: str


class ClosureCell(Node):
    """A variable of an enclosing function."""

    shared = True

    def __init__(self, cell: CellType, in_framework: bool) -> None:
        # What a framework's closure reads from a module is part of that framework's purity.
        chains = () if in_framework else None
        self.edges = [Edge(value, "", chains=chains, escapes=False) for value in contents(cell)]
        self.token = CellType, len(self.edges)

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        if not self.children:
            writer.require(f"not {writer.call(contents, name)}")
        return [f"{name}.cell_contents"]

    def make(self, ctx: CopyContext) -> CellType:
        return CellType()

    def fill(self, shell: CellType, values: list[object], ctx: CopyContext) -> None:
        for value in values:
            shell.cell_contents = value


class Function(Node):
    """A Python function: code, closure, defaults, attributes and, if its code is read, globals."""

    shared = returnable = True

    def __init__(self, function: FunctionType, facts: CodeFacts) -> None:
        self.code = code = function.__code__
        self.globals = namespace = function.__globals__
        self.is_read = not is_framework(namespace)
        self.metadata = (
            function.__name__,
            function.__qualname__,
            function.__module__,
            function.__doc__,
        )
        # `singledispatch` remembers the functions that it finds, in a cache that no copy owns.
        self.uncopyable = namespace is vars(functools)
        facts.learn([Trait.INSPECTS] if self.uncopyable else [])
        self.names = names = names_in(code) if self.is_read else _NOTHING
        facts.learn([*names.attributes, *names.traits])
        self.read = [name for name in names.globals if name in namespace]
        self.missing = [name for name in names.globals if name not in namespace]
        self.size, chains = len(namespace), names.globals
        self.reflects = not (names.is_understood and REFLECTION.isdisjoint(self.missing))
        if self.reflects:
            named = code.co_names if REFLECTION.isdisjoint(self.missing) else namespace
            self.read, chains = [n for n in named if n in namespace and not is_dunder(n)], {}
            facts.learn([Trait.REFLECTS])
        self.impurity = self._find_impurity()
        self.imports = list(dict.fromkeys(self._imports()))
        self.attributes = [name for name in vars(function) if name != core.JIT_INFO]
        self.attribute_count = len(vars(function))
        self.defaults = [n for n in ("__defaults__", "__kwdefaults__") if getattr(function, n)]
        cells = zip(code.co_freevars, function.__closure__ or ())
        self.edges = [
            *(self._cell_edge(name, cell) for name, cell in cells),
            *(
                Edge(namespace[n], n, variable=(id(namespace), n), chains=chains.get(n))
                for n in self.read
            ),
            *(Edge(vars(function)[name], f".{name}") for name in self.attributes),
            *(Edge(getattr(function, name), f".{name}") for name in self.defaults),
            *(Edge(imported, imported.name) for imported in self.imports),
        ]
        layout = (*self.read,), (*self.attributes,), (*self.defaults,), (*self.imports,)
        self.code_key = _key_of(code)
        self.own_names = self.metadata[:2] if facts.has(Trait.READS_NAMES) else None
        self.token = self.code_key, self.is_read or Same(namespace), self.own_names, *layout

    def _cell_edge(self, name: str, cell: CellType) -> Edge:
        if not self.is_read:
            return Edge(cell, name, in_framework=True)
        chains = () if name == "__class__" else chains_of(self.code, name)
        return Edge(cell, name, chains=chains)

    def _imports(self) -> Iterator[Imported]:
        for name, level in self.names.imports:
            with contextlib.suppress(ImportError, TypeError):
                package = self.globals.get("__package__")
                full = importlib.util.resolve_name("." * level + name, package)
                yield from (Imported(full), Imported(full.partition(".")[0]))

    def _find_impurity(self) -> Impurity | None:
        name, names = self.metadata[1], self.names
        if self.code.co_name in ("__hash__", "__repr__"):  # these only serve caches and messages
            return None
        impurities = list(filter(None, map(purity.builtin_impurity, self.missing)))
        if not names.is_understood:
            impurities.append(Impurity(ImpurityKind.UNREAD, f"the bytecode of {name}"))
        if names.unread:
            impurities.append(Impurity(ImpurityKind.UNREAD, f"{names.unread} in {name}"))
        if names.assigns:
            impurities.append(Impurity(ImpurityKind.EFFECT, f"an assignment in {name}"))
        return most_severe(impurities)

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require_type(name, FunctionType)
        code = f"{name}.__code__"
        equal = f"{writer.call(_key_of, code)} == {writer.constant(self.code_key)}"
        if not self.is_read:  # its globals are not compared, so they must be the same dict
            equal += f" and {name}.__globals__ is {writer.constant(self.globals)}"
        writer.require(f"{code} is {writer.constant(self.code)} or {equal}")
        if self.own_names:
            own_names = writer.constant(self.own_names)
            writer.require(f"({name}.__name__, {name}.__qualname__) == {own_names}")
        count = len(self.code.co_freevars)
        found = writer.unpack(f"{name}.__closure__", count) if count else []
        if self.read or self.missing:
            namespace = writer.let(f"{name}.__globals__")
            found += [f"{namespace}[{variable!r}]" for variable in self.read]
            for variable in self.missing:
                writer.require(f"{variable!r} not in {namespace}")
            if self.reflects:
                writer.require(f"len({namespace}) == {self.size}")
        if self.attribute_count:
            writer.require(f"len({name}.__dict__) == {self.attribute_count}")
            found += [f"{name}.__dict__[{attribute!r}]" for attribute in self.attributes]
        unset = [n for n in ("__defaults__", "__kwdefaults__") if n not in self.defaults]
        unset = unset if self.is_read else []
        unset += [] if self.attribute_count else ["__dict__"]
        if unset:
            writer.require(" and ".join(f"not {name}.{attribute}" for attribute in unset))
        found += [f"{name}.{attribute}" for attribute in self.defaults]
        return found + [writer.constant(imported) for imported in self.imports]

    def make(self, ctx: CopyContext) -> FunctionType:
        cells = tuple(ctx.child(position) for position in range(len(self.code.co_freevars)))
        has_own_globals = self._has_own_globals(ctx)
        namespace = vars(ctx.namespace(self.globals)) if has_own_globals else self.globals
        copy = FunctionType(self.code, namespace, None, None, cells)
        copy.__name__, copy.__qualname__, copy.__module__, copy.__doc__ = self.metadata
        return copy

    def fill(self, shell: FunctionType, values: list[object], ctx: CopyContext) -> None:
        rest = iter(values[len(self.code.co_freevars) :])
        variables = dict(zip(self.read, rest))
        if self._has_own_globals(ctx):
            shell.__globals__.update(variables)
        vars(shell).update(zip(self.attributes, rest))
        for name, value in zip(self.defaults, rest):
            setattr(shell, name, value)

    def _has_own_globals(self, ctx: CopyContext) -> bool:
        start = len(self.code.co_freevars)
        return any(map(ctx.is_copied, range(start, start + len(self.read))))

    def describe(self) -> str:
        return f"the function {self.metadata[1]}"


class Method(Node):
    """A bound method."""

    returnable = True

    def __init__(self, method: MethodType) -> None:
        self.token, chains = MethodType, argument_chains(method.__func__, 0)
        self.edges = [Edge(method.__func__, ""), Edge(method.__self__, "self", chains=chains)]

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require_type(name, MethodType)
        return [f"{name}.__func__", f"{name}.__self__"]

    def make(self, ctx: CopyContext) -> MethodType:
        return MethodType(*self.copies(ctx))


class Partial(Node):
    """A `functools.partial`, or a `jax.tree_util.Partial`, which is a pytree."""

    returnable = is_one_object = True

    def __init__(self, partial: functools.partial[object], role: InputRole) -> None:
        """`role` applies to the bound arguments of JAX's `Partial`. Others' are captured."""
        self.cls, self.count = type(partial), len(partial.args)
        self.keywords = tuple(partial.keywords)
        self.attributes = tuple(name for name in vars(partial) if not is_dunder(name))
        self.size = len(vars(partial))
        role = role if isinstance(partial, jax.tree_util.Partial) else InputRole.CAPTURED
        self.token = self.cls, self.count, self.keywords, self.attributes
        self.edges = [
            Edge(partial.func, ".func"),
            *(Edge(value, f".args[{i}]", role) for i, value in enumerate(partial.args)),
            *(Edge(value, f".keywords[{k!r}]", role) for k, value in partial.keywords.items()),
            *(Edge(vars(partial)[name], f".{name}") for name in self.attributes),
            *class_edges(self.cls),
        ]

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require_type(name, self.cls)
        keywords = f"tuple({name}.keywords) == {writer.constant(self.keywords)}"
        writer.require(keywords if self.keywords else f"not {name}.keywords")
        writer.require(
            f"len({name}.__dict__) == {self.size}" if self.size else f"not {name}.__dict__"
        )
        return [
            f"{name}.func",
            *writer.unpack(f"{name}.args", self.count),
            *(f"{name}.keywords[{key!r}]" for key in self.keywords),
            *(f"{name}.__dict__[{attribute!r}]" for attribute in self.attributes),
            writer.constant(self.cls),
        ]

    def make(self, ctx: CopyContext) -> object:
        rest = iter(self.copies(ctx))
        function, args = next(rest), [next(rest) for _ in range(self.count)]
        base: Any = (
            jax.tree_util.Partial
            if issubclass(self.cls, jax.tree_util.Partial)
            else functools.partial
        )
        copy = base.__new__(self.cls, function, *args, **dict(zip(self.keywords, rest)))
        vars(copy).update(zip(self.attributes, rest))
        return copy
