"""Nodes for functions and their variables."""

import functools
import importlib.util
from collections.abc import Sequence
from types import CellType, FunctionType, MethodType
from typing import Any, NamedTuple

import jax

from jitonce._capture import purity
from jitonce._capture.bytecode import (
    OWN_NAMES,
    REFLECTION,
    Usage,
    Use,
    parameter_use,
    usage_of,
    uses_of,
)
from jitonce._capture.data import class_edges
from jitonce._capture.node import Doubt, Edge, Facts, Mode, Node, Parts, Risk, gravest
from jitonce._capture.source import Source
from jitonce._origin import is_installed
from jitonce._programs import key
from jitonce._programs.tokens import Key, Same

_WHOLESALE = ("__getstate__", "__getattribute__", "__reduce__", "__reduce_ex__")


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def argument_use(function: Any, position: int) -> Use:
    """How a callable uses the argument at `position`, seen through methods and `jitonce.jit`."""
    while True:
        if type(function) is MethodType:
            function, position = function.__func__, position + 1
        elif getattr(type(function), "_passes_arguments_on", False):
            function = function.__wrapped__
        else:
            return parameter_use(function, position)


def named_edges(
    namespace: Any, use: Use, facts: Facts, skip_dunders: bool = False
) -> dict[str, Edge]:
    """Edges to the entries of `namespace` that code which uses its owner thus can read."""
    named = facts.attributes()
    if use is Use.WHOLE or "__dict__" in named:
        return {
            name: Edge(value, f".{name}")
            for name, value in list(namespace.items())
            if not (skip_dunders and is_dunder(name) and name not in named)
        }
    names = sorted(named.keys() & namespace.keys())
    return {name: Edge(namespace[name], f".{name}", use=named[name]) for name in names}


def _contents(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


_code_keys: dict[int, tuple[Any, Key]] = {}


def _key_of(code: Any) -> Key:
    # By identity, since code objects that hold 1 and True in a frozenset can compare equal.
    if (found := _code_keys.get(id(code))) is None:
        if len(_code_keys) > 4096:
            _code_keys.clear()
        found = _code_keys[id(code)] = code, Key(key.constant_token(code))
    return found[1]


class Imported(NamedTuple):
    """Stands for an `import` statement inside a function."""

    name: str
    use: Use


class Cell(Node):
    """A variable of an enclosing function."""

    shared = depends_on_use = True

    def __init__(self, cell: CellType, use: Use) -> None:
        self.edges = [Edge(value, "", use=use) for value in _contents(cell)]
        self.token = CellType, len(self.edges)

    def guard(self, name: str, source: Source) -> Sequence[str]:
        if not self.children:
            source.require(f"not {source.call(_contents, name)}")
        return [f"{name}.cell_contents"]

    def make(self, parts: Parts) -> Any:
        return CellType()

    def fill(self, shell: Any, values: list[Any], parts: Parts) -> None:
        for value in values:
            shell.cell_contents = value


class Function(Node):
    """A Python function: code, closure, defaults, attributes and, if the user's, globals."""

    shared = returnable = True

    def __init__(self, function: FunctionType, facts: Facts) -> None:
        self.code = code = function.__code__
        self.globals = function.__globals__
        self.is_users = not is_installed(self.globals)
        self.names = function.__name__, function.__qualname__, function.__module__, function.__doc__
        # `singledispatch` remembers the functions that it finds, in a cache that no copy owns.
        self.uncopyable = self.globals is vars(functools)
        self.rebound: set[str] = set()
        self.assigns = False
        self.read: list[str] = []
        self.missing: list[str] = []
        self.imports: list[Imported] = []
        self.chains: dict[str, Any] = {}
        uses = self._study(function, facts) if self.is_users else {}
        self.attributes = list(vars(function))
        self.defaults = [n for n in ("__defaults__", "__kwdefaults__") if getattr(function, n)]
        named = facts.attributes() if self.attributes and self.is_users else {}

        def use(name: str) -> Use:
            return Use.ATTRIBUTES if name == "__class__" else uses.get(name, Use.WHOLE)

        chains = self.chains.get
        cells = zip(code.co_freevars, function.__closure__ or ())
        self.edges = [
            *(Edge(cell, name, use=use(name)) for name, cell in cells),
            *(
                Edge(
                    self.globals[n], n, use=use(n), variable=(id(self.globals), n), chains=chains(n)
                )
                for n in self.read
            ),
            *(Edge(v, f".{n}", use=named.get(n, Use.WHOLE)) for n, v in vars(function).items()),
            *(Edge(getattr(function, name), f".{name}") for name in self.defaults),
            *(Edge(imported, imported.name) for imported in self.imports),
        ]
        home = None if self.is_users else Same(self.globals)
        layout = (*self.read,), (*self.attributes,), (*self.defaults,), (*self.imports,)
        self.code_key = _key_of(code)
        reads_names = not facts.reading.is_for_stable and facts.mentions(OWN_NAMES)
        self.own_names = self.names[:2] if reads_names else None
        self.token = self.code_key, home, self.own_names, *layout

    def _study(self, function: FunctionType, facts: Facts) -> dict[str, Use]:
        usage, uses = usage_of(self.code), uses_of(function)
        facts.learn(uses)
        self.rebound, self.assigns = usage.rebound, usage.writes
        self.read = [name for name in usage.globals if name in self.globals]
        self.missing = [name for name in usage.globals if name not in self.globals]
        facts.reads_placement |= usage.reads_placement
        facts.compares_identity |= usage.compares_identity or "id" in self.missing
        self.reflects = bool(REFLECTION.intersection(self.missing)) or not usage.is_understood
        self.doubt = self._doubt(usage)
        if usage.reflection in _WHOLESALE and not facts.reading.is_for_stable:
            facts.learn({("attribute", "__dict__"): Use.WHOLE})
        aliases = () if facts.reading.is_for_stable else usage.imported_as
        use = max((uses.get(("variable", alias), Use.SINK) for alias in aliases), default=Use.SINK)
        for name, level in usage.imports:
            try:
                full = importlib.util.resolve_name(
                    "." * level + name, self.globals.get("__package__")
                )
            except (ImportError, TypeError):
                continue
            self.imports += [
                Imported(n, use) for n in dict.fromkeys([full, full.partition(".")[0]])
            ]
        if self.reflects:
            named = self.code.co_names if REFLECTION.isdisjoint(self.missing) else self.globals
            self.read = [name for name in named if name in self.globals and not is_dunder(name)]
            self.size = len(self.globals)
            return {}
        self.chains = usage.chains
        return {name: use for (kind, name), use in uses.items() if kind == "variable"}

    def _doubt(self, usage: Usage) -> Doubt | None:
        name = self.names[1]
        if self.code.co_name in ("__hash__", "__repr__"):  # which serve caches and messages
            return None
        doubts = [
            *filter(None, map(purity.doubt_about_builtin, self.missing)),
            *([] if usage.is_understood else [Doubt(Risk.UNREAD, f"the bytecode of {name}")]),
            *([Doubt(Risk.UNREAD, f"{usage.reflection} in {name}")] if usage.reflection else []),
            *([Doubt(Risk.EFFECT, f"an assignment in {name}")] if usage.writes else []),
        ]
        return gravest(doubts)

    @property
    def writes_out(self) -> bool:
        """Whether it assigns to a global, or to a variable of an enclosing function."""
        return not self.rebound.isdisjoint([*self.read, *self.code.co_freevars])

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require_type(name, FunctionType)
        code = f"{name}.__code__"
        equal = f"{source.call(_key_of, code)} == {source.constant(self.code_key)}"
        if not self.is_users:  # whose code object has but one home
            equal += f" and {name}.__globals__ is {source.constant(self.globals)}"
        source.require(f"{code} is {source.constant(self.code)} or {equal}")
        if self.own_names:
            own_names = source.constant(self.own_names)
            source.require(f"({name}.__name__, {name}.__qualname__) == {own_names}")
        count = len(self.code.co_freevars)
        found = source.unpack(f"{name}.__closure__", count) if count else []
        if self.read or self.missing:
            namespace = source.let(f"{name}.__globals__")
            found += [f"{namespace}[{variable!r}]" for variable in self.read]
            for variable in self.missing:
                source.require(f"{variable!r} not in {namespace}")
            if self.reflects:
                source.require(f"len({namespace}) == {self.size}")
        if self.attributes:
            source.require(f"len({name}.__dict__) == {len(self.attributes)}")
            found += [f"{name}.__dict__[{attribute!r}]" for attribute in self.attributes]
        unset = [n for n in ("__defaults__", "__kwdefaults__") if n not in self.defaults]
        unset = unset if self.is_users else []
        unset += [] if self.attributes else ["__dict__"]
        if unset:
            source.require(" and ".join(f"not {name}.{attribute}" for attribute in unset))
        found += [f"{name}.{attribute}" for attribute in self.defaults]
        return found + [source.constant(imported) for imported in self.imports]

    def make(self, parts: Parts) -> Any:
        cells = tuple(parts.child(position) for position in range(len(self.code.co_freevars)))
        has_own_globals = self._has_own_globals(parts)
        namespace = vars(parts.namespace(self.globals)) if has_own_globals else self.globals
        copy = FunctionType(self.code, namespace, None, None, cells)
        copy.__name__, copy.__qualname__, copy.__module__, copy.__doc__ = self.names
        return copy

    def fill(self, shell: Any, values: list[Any], parts: Parts) -> None:
        rest = iter(values[len(self.code.co_freevars) :])
        variables = dict(zip(self.read, rest))
        if self._has_own_globals(parts):
            shell.__globals__.update(variables)
        vars(shell).update(zip(self.attributes, rest))
        for name, value in zip(self.defaults, rest):
            setattr(shell, name, value)

    def _has_own_globals(self, parts: Parts) -> bool:
        start = len(self.code.co_freevars)
        return any(map(parts.is_copied, range(start, start + len(self.read))))

    def describe(self) -> str:
        return f"the function {self.names[1]}"


class Method(Node):
    """A bound method."""

    returnable = True

    def __init__(self, method: MethodType) -> None:
        self.token = MethodType
        use = argument_use(method.__func__, 0)
        self.edges = [Edge(method.__func__, ""), Edge(method.__self__, "self", use=use)]

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require_type(name, MethodType)
        return [f"{name}.__func__", f"{name}.__self__"]

    def make(self, parts: Parts) -> Any:
        return MethodType(*self.copies(parts))


class Partial(Node):
    """A `functools.partial`, or a `jax.tree_util.Partial`, whose arguments are leaves."""

    returnable = is_one_object = True

    def __init__(self, partial: functools.partial[Any], mode: Mode) -> None:
        """`mode` is that of the arguments, if it is JAX's."""
        self.cls, self.count = type(partial), len(partial.args)
        self.keywords = tuple(partial.keywords)
        self.attributes = tuple(name for name in vars(partial) if not is_dunder(name))
        self.size = len(vars(partial))
        mode = mode if isinstance(partial, jax.tree_util.Partial) else Mode.CAPTURED
        self.token = self.cls, self.count, self.keywords, self.attributes
        self.edges = [
            Edge(partial.func, ".func", use=Use.CALLED),
            *(
                Edge(value, f".args[{position}]", mode, argument_use(partial.func, position))
                for position, value in enumerate(partial.args)
            ),
            *(Edge(value, f".keywords[{k!r}]", mode) for k, value in partial.keywords.items()),
            *(Edge(vars(partial)[name], f".{name}") for name in self.attributes),
            *class_edges(self.cls),
        ]

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require_type(name, self.cls)
        keywords = f"tuple({name}.keywords) == {source.constant(self.keywords)}"
        source.require(keywords if self.keywords else f"not {name}.keywords")
        source.require(
            f"len({name}.__dict__) == {self.size}" if self.size else f"not {name}.__dict__"
        )
        return [
            f"{name}.func",
            *source.unpack(f"{name}.args", self.count),
            *(f"{name}.keywords[{key!r}]" for key in self.keywords),
            *(f"{name}.__dict__[{attribute!r}]" for attribute in self.attributes),
            source.constant(self.cls),
        ]

    def make(self, parts: Parts) -> Any:
        rest = iter(self.copies(parts))
        function, args = next(rest), [next(rest) for _ in range(self.count)]
        base: Any = (
            jax.tree_util.Partial
            if issubclass(self.cls, jax.tree_util.Partial)
            else functools.partial
        )
        copy = base.__new__(self.cls, function, *args, **dict(zip(self.keywords, rest)))
        vars(copy).update(zip(self.attributes, rest))
        return copy
