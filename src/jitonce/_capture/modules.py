"""Nodes for modules."""

import copy
import inspect
import sys
from collections.abc import Collection, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from jitonce._capture import purity
from jitonce._capture.codegen import FunctionWriter
from jitonce._capture.facts import AllAttributes, CodeFacts, Escapes
from jitonce._capture.frameworks import is_framework, is_framework_module, is_read_class
from jitonce._capture.names import Chain, Trait, is_dunder
from jitonce._capture.node import CopyContext, Edge, Impurity, ImpurityKind, Node, most_severe
from jitonce._programs.tokens import ATOMS, Same


class Import(Node):
    """A module that a function imports as it runs, so no copy can be put in its place."""

    uncopyable = True

    def __init__(self, name: str) -> None:
        self.name = name
        self.token = "import", name
        self.edges = [Edge(sys.modules.get(name), "")]

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        return [writer.call(sys.modules.get, writer.constant(self.name))]


class PythonModule(Node):
    """A module whose code is read."""

    shared = True

    def __init__(self, module: ModuleType, facts: CodeFacts) -> None:
        self.module, namespace = module, vars(module)
        if type(module) is not ModuleType:
            self.impurity = Impurity(ImpurityKind.UNREAD, f"the module {module.__name__}")
        escapes = facts.has(Escapes(id(module)))
        named = facts.known_among(namespace) | ({"__getattr__"} & namespace.keys())
        if facts.has(AllAttributes(id(module))) or (escapes and facts.has(Trait.REFLECTS)):
            self.names = tuple(name for name in namespace if name in named or not is_dunder(name))
        else:
            self.names = tuple(sorted(named))
        self.size = len(namespace)
        self.token = Same(module), self.names
        self.edges = [
            Edge(namespace[n], f".{n}", variable=(id(namespace), n), escapes=escapes)
            for n in self.names
        ]

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        namespace = writer.constant(vars(self.module))
        writer.require(
            f"{name} is {writer.constant(self.module)} and len({namespace}) == {self.size}"
        )
        return [f"{namespace}[{attribute!r}]" for attribute in self.names]

    def make(self, ctx: CopyContext) -> ModuleType:
        return ctx.namespace(vars(self.module))

    def fill(self, shell: ModuleType, values: list[object], ctx: CopyContext) -> None:
        vars(shell).update(zip(self.names, values))


class _Member(NamedTuple):
    """An attribute that code reads from a framework's module."""

    namespace: dict[str, object]
    name: str
    value: object


def _is_patch(value: Any) -> bool:
    """Whether a member of a framework's module is really the user's own code."""
    if type(value) is FunctionType:
        return not is_framework(value.__globals__)
    return is_read_class(value if issubclass(type(value), type) else type(value))


class _FunctionParts(NamedTuple):
    """What can be changed in a framework's function while it stays the same object."""

    code: CodeType
    defaults: tuple[object, ...] | None
    keyword_defaults: dict[str, object] | None

    @property
    def token(self) -> tuple[Same, ...]:
        named = (self.keyword_defaults or {}).values()
        return tuple(map(Same, (self.code, self.defaults, *named)))


def _functions_of(members: Sequence[_Member]) -> dict[FunctionType, _FunctionParts]:
    """The members that are Python functions, and the constructors of those that are classes."""
    values: list[Any] = [member.value for member in members]
    values += [inspect.unwrap(v.__init__) for v in values if issubclass(type(v), type)]
    return {
        f: _FunctionParts(f.__code__, f.__defaults__, copy.copy(f.__kwdefaults__))
        for f in values
        if type(f) is FunctionType
    }


class FrameworkModule(Node):
    """A module whose code is not read. The members that code uses are compared by identity."""

    uncopyable = True

    def __init__(
        self, module: ModuleType, chains: Collection[Chain] | None, facts: CodeFacts
    ) -> None:
        self.module = module
        self.members: list[_Member] = []
        self._impurities: list[Impurity | None] = []
        self._escaped: set[int] = set()
        self._add_members(module, [()] if chains is None else chains, facts)
        self.impurity = most_severe(filter(None, self._impurities))
        self._functions = _functions_of(self.members)
        members = [(m.name, Same(m.value)) for m in self.members]
        self.token = Same(module), *members, *[parts.token for parts in self._functions.values()]

    def _add_members(self, module: Any, chains: Collection[Chain], facts: CodeFacts) -> None:
        """Records the members that these attribute chains lead to, and their impurities."""
        namespace, home = vars(module), module.__name__
        # If the module itself escapes, any attribute that the code names may be read from it.
        if () in chains and id(module) not in self._escaped:
            self._escaped.add(id(module))
            chains = [*chains, *[(name,) for name in facts.known_among(dir(module))]]
            if facts.has(Trait.REFLECTS) and purity.member_impurity(home, "*"):
                self._impurities.append(Impurity(ImpurityKind.UNREAD, f"getattr on {home}"))
        for name in sorted({chain[0] for chain in chains if chain}):
            below = [chain[1:] for chain in chains if chain[:1] == (name,)]
            value = namespace.get(name)
            if name in namespace and home != "jitonce":
                self.members.append(_Member(namespace, name, value))
            if is_framework_module(value):
                self._add_members(value, below, facts)
            elif name in namespace:
                self._impurities.append(self._impurity_of(home, name, value, facts))
            else:  # It is loaded on first use, and may be a module.
                self._impurities += [
                    purity.member_impurity(home, name)
                    and purity.member_impurity(f"{home}.{name}", rest[0] if rest else "")
                    for rest in below
                ]
                purity.note_module(home, facts)

    @staticmethod
    def _impurity_of(home: str, name: str, value: object, facts: CodeFacts) -> Impurity | None:
        if type(value) in ATOMS:
            return None
        if _is_patch(value):
            return Impurity(ImpurityKind.UNREAD, f"a patched {home}.{name}")
        purity.note_dependencies(value, facts)
        purity.note_module(home, facts)
        is_class = issubclass(type(value), type)
        impurity = None if purity.is_listed(value, name) else purity.member_impurity(home, name)
        return impurity or (purity.impurity_of(value, facts) if is_class else None)

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require(f"{name} is {writer.constant(self.module)}")
        for namespace, member, value in self.members:
            writer.require_once(
                f"{writer.constant(namespace)}[{member!r}] is {writer.constant(value)}"
            )
        for function, parts in self._functions.items():
            f = writer.constant(function)
            now = f"({f}.__code__, {f}.__defaults__, {f}.__kwdefaults__)"
            writer.require_once(f"{now} == {writer.constant(parts)}")
        return ()

    def describe(self) -> str:
        return f"the module {self.module.__name__}"
