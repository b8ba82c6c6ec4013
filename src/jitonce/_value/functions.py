"""Nodes for functions, their variables, and the modules that hold them."""

import functools
import importlib.util
import sys
from collections.abc import Sequence
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import jax

from jitonce._origin import is_installed
from jitonce._value.bytecode import REFLECTION, Use, parameter_use, usage_of, uses_of
from jitonce._value.data import class_edges
from jitonce._value.node import ABSENT, Edge, Facts, Mode, Node, Parts, assign
from jitonce._value.source import Source
from jitonce._value.tokens import Same, code_token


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


class Cell(Node):
    """A variable of an enclosing function."""

    shared = depends_on_use = True

    def __init__(self, cell: CellType, use: Use) -> None:
        self.edges = [Edge(value, "", use=use) for value in self.state(cell).values()]
        self.token = CellType, len(self.edges)

    def guard(self, name: str, source: Source) -> Sequence[str]:
        if not self.children:
            source.require(f"not {source.call(self.state, name)}")
        return [f"{name}.cell_contents"]

    def make(self, parts: Parts) -> Any:
        return CellType()

    def fill(self, shell: Any, values: list[Any]) -> None:
        for value in values:
            shell.cell_contents = value

    def state(self, target: Any) -> dict[Any, Any]:
        try:
            return {"contents": target.cell_contents}
        except ValueError:
            return {}

    def write(self, target: Any, slot: Any, value: Any) -> None:
        if value is ABSENT:
            del target.cell_contents
        else:
            target.cell_contents = value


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
        self.read: list[str] = []
        self.missing: list[str] = []
        self.imports: list[str] = []
        uses = self._study(function, facts) if self.is_users else {}
        self.attributes = list(vars(function))
        self.defaults = [n for n in ("__defaults__", "__kwdefaults__") if getattr(function, n)]
        named = facts.attributes() if self.attributes and self.is_users else {}

        def use(name: str) -> Use:
            return Use.ATTRIBUTES if name == "__class__" else uses.get(name, Use.WHOLE)

        cells = zip(code.co_freevars, function.__closure__ or ())
        self.edges = [
            *(Edge(cell, name, use=use(name)) for name, cell in cells),
            *(
                Edge(self.globals[n], n, use=use(n), variable=(id(self.globals), n))
                for n in self.read
            ),
            *(Edge(v, f".{n}", use=named.get(n, Use.WHOLE)) for n, v in vars(function).items()),
            *(Edge(getattr(function, name), f".{name}") for name in self.defaults),
            *(Edge(Imported(name), name) for name in self.imports),
        ]
        home = None if self.is_users else Same(self.globals)
        layout = map(tuple, (self.read, self.attributes, self.defaults, self.imports))
        self.code_token = code_token(code)
        self.token = self.code_token, home, *layout

    def _study(self, function: FunctionType, facts: Facts) -> dict[str, Use]:
        usage, uses = usage_of(self.code), uses_of(function)
        facts.learn(uses)
        self.rebound = usage.rebound
        self.read = [name for name in usage.globals if name in self.globals]
        self.missing = [name for name in usage.globals if name not in self.globals]
        for name, level in usage.imports:
            try:
                full = importlib.util.resolve_name(
                    "." * level + name, self.globals.get("__package__")
                )
            except ImportError:
                continue
            self.imports += dict.fromkeys([full, full.partition(".")[0]])
        self.reflects = bool(REFLECTION.intersection(self.missing))
        if self.reflects:
            self.read = [name for name in self.globals if not is_dunder(name)]
            self.size = len(self.globals)
            return {}
        return {name: use for (kind, name), use in uses.items() if kind == "variable"}

    @property
    def writes_out(self) -> bool:
        """Whether it assigns to a global, or to a variable of an enclosing function."""
        return not self.rebound.isdisjoint([*self.read, *self.code.co_freevars])

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require_type(name, FunctionType)
        code = f"{name}.__code__"
        equal = f"{source.call(code_token, code)} == {source.constant(self.code_token)}"
        source.require(f"{code} is {source.constant(self.code)} or {equal}")
        count = len(self.code.co_freevars)
        found = source.unpack(f"{name}.__closure__", count) if count else []
        if not self.is_users:
            source.require(f"{name}.__globals__ is {source.constant(self.globals)}")
        elif self.read or self.missing:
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
        unset += [] if self.attributes else ["__dict__"]
        if unset:
            source.require(" and ".join(f"not {name}.{attribute}" for attribute in unset))
        found += [f"{name}.{attribute}" for attribute in self.defaults]
        return found + [source.constant(Imported(module)) for module in self.imports]

    def make(self, parts: Parts) -> Any:
        cells = tuple(parts.child(position) for position in range(len(self.code.co_freevars)))
        namespace = vars(parts.namespace(self.globals)) if self.is_users else self.globals
        copy = FunctionType(self.code, namespace, None, None, cells)
        copy.__name__, copy.__qualname__, copy.__module__, copy.__doc__ = self.names
        return copy

    def fill(self, shell: Any, values: list[Any]) -> None:
        rest = iter(values[len(self.code.co_freevars) :])
        shell.__globals__.update(zip(self.read, rest))
        vars(shell).update(zip(self.attributes, rest))
        for name, value in zip(self.defaults, rest):
            setattr(shell, name, value)

    def state(self, target: Any) -> dict[Any, Any]:
        return dict(vars(target))

    def write(self, target: Any, slot: Any, value: Any) -> None:
        assign(vars(target), slot, value)

    def describe(self) -> str:
        return f"the function {self.names[1]}"


class Imported:
    """Stands for an `import` statement inside a function."""

    def __init__(self, name: str) -> None:
        self.name = name


class Import(Node):
    """A module that a function imports as it runs, and so gets as it is."""

    uncopyable = True

    def __init__(self, imported: Imported) -> None:
        self.token = "import", imported.name
        self.name = imported.name
        module = sys.modules.get(self.name)
        self.edges = [Edge(module, "", use=Use.ATTRIBUTES)]

    def guard(self, name: str, source: Source) -> Sequence[str]:
        return [source.call(sys.modules.get, source.constant(self.name))]


class Module(Node):
    """One of the user's modules."""

    shared = returnable = depends_on_use = True

    def __init__(self, module: ModuleType, use: Use, facts: Facts) -> None:
        self.module = module
        if "__getattr__" in vars(module):
            facts.learn({("attribute", "__getattr__"): Use.CALLED})
        edges = named_edges(vars(module), use, facts, skip_dunders=True)
        self.names, self.size = tuple(edges), len(vars(module))
        self.token = Same(module), self.names
        self.edges = [e._replace(variable=(id(vars(module)), n)) for n, e in edges.items()]

    def guard(self, name: str, source: Source) -> Sequence[str]:
        namespace = source.constant(vars(self.module))
        source.require(
            f"{name} is {source.constant(self.module)} and len({namespace}) == {self.size}"
        )
        return [f"{namespace}[{attribute!r}]" for attribute in self.names]

    def make(self, parts: Parts) -> Any:
        return parts.namespace(vars(self.module))

    def fill(self, shell: Any, values: list[Any]) -> None:
        vars(shell).update(zip(self.names, values))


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
    """A `functools.partial`, or a `jax.tree_util.Partial`, whose arguments count as passed."""

    returnable = is_one_object = True

    def __init__(self, partial: functools.partial[Any]) -> None:
        self.cls, self.count = type(partial), len(partial.args)
        self.keywords = tuple(partial.keywords)
        self.attributes = tuple(name for name in vars(partial) if not is_dunder(name))
        self.size = len(vars(partial))
        mode = Mode.PASSED if isinstance(partial, jax.tree_util.Partial) else Mode.CAPTURED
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
        source.require(f"tuple({name}.keywords) == {source.constant(self.keywords)}")
        source.require(f"len({name}.__dict__) == {self.size}")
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
