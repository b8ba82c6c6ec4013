"""Nodes for modules."""

import sys
from collections.abc import Collection, Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from jitonce._capture import purity
from jitonce._capture.facts import Facts, Handed, Whole
from jitonce._capture.frameworks import is_framework, is_framework_module, is_read_class
from jitonce._capture.names import Chain, Trait, is_dunder
from jitonce._capture.node import Edge, Impurity, ImpurityKind, Node, Parts, gravest
from jitonce._capture.source import FunctionWriter
from jitonce._programs.tokens import ATOMS, Same


class Import(Node):
    """A module that a function imports as it runs, and so gets as it is."""

    uncopyable = True

    def __init__(self, name: str) -> None:
        self.name = name
        self.token = "import", name
        self.edges = [Edge(sys.modules.get(name), "")]

    def guard(self, name: str, source: FunctionWriter) -> Sequence[str]:
        return [source.call(sys.modules.get, source.constant(self.name))]


class PythonModule(Node):
    """A module whose code is read."""

    shared = True

    def __init__(self, module: ModuleType, facts: Facts) -> None:
        self.module, namespace = module, vars(module)
        if type(module) is not ModuleType:
            self.doubt = Impurity(ImpurityKind.UNREAD, f"the module {module.__name__}")
        is_handed = facts.has(Handed(id(module)))
        named = facts.among(namespace) | ({"__getattr__"} & namespace.keys())
        if facts.has(Whole(id(module))) or (is_handed and facts.has(Trait.REFLECTS)):
            self.names = tuple(name for name in namespace if name in named or not is_dunder(name))
        else:
            self.names = tuple(sorted(named))
        self.size = len(namespace)
        self.token = Same(module), self.names
        self.edges = [
            Edge(namespace[n], f".{n}", variable=(id(namespace), n), is_handed=is_handed)
            for n in self.names
        ]

    def guard(self, name: str, source: FunctionWriter) -> Sequence[str]:
        namespace = source.constant(vars(self.module))
        source.require(
            f"{name} is {source.constant(self.module)} and len({namespace}) == {self.size}"
        )
        return [f"{namespace}[{attribute!r}]" for attribute in self.names]

    def make(self, parts: Parts) -> Any:
        return parts.namespace(vars(self.module))

    def fill(self, shell: Any, values: list[Any], parts: Parts) -> None:
        vars(shell).update(zip(self.names, values))


class _Member(NamedTuple):
    namespace: dict[str, Any]
    name: str
    value: Any


def _is_patch(value: Any) -> bool:
    if type(value) is FunctionType:
        return not is_framework(value.__globals__)
    return is_read_class(value if issubclass(type(value), type) else type(value))


class FrameworkModule(Node):
    """A module whose code is not read. The members that are taken from it compare by identity."""

    uncopyable = True

    def __init__(self, module: ModuleType, chains: Collection[Chain] | None, facts: Facts) -> None:
        self.module = module
        self.members: list[_Member] = []
        self._doubts: list[Impurity | None] = []
        self._handed: set[int] = set()
        self._take(module, [()] if chains is None else chains, facts)
        self.doubt = gravest(filter(None, self._doubts))
        self.token = Same(module), *[(m.name, Same(m.value)) for m in self.members]

    def _take(self, module: Any, chains: Collection[Chain], facts: Facts) -> None:
        namespace, home = vars(module), module.__name__
        # If the module itself is handed on, any attribute that the code names may be one of it.
        if () in chains and id(module) not in self._handed:
            self._handed.add(id(module))
            chains = [*chains, *[(name,) for name in facts.among(dir(module))]]
            if facts.has(Trait.REFLECTS) and purity.doubt_about_member(home, "*"):
                self._doubts.append(Impurity(ImpurityKind.UNREAD, f"getattr on {home}"))
        for name in sorted({chain[0] for chain in chains if chain}):
            below = [chain[1:] for chain in chains if chain[:1] == (name,)]
            value = namespace.get(name)
            if name in namespace and home != "jitonce":
                self.members.append(_Member(namespace, name, value))
            if is_framework_module(value):
                self._take(value, below, facts)
            elif name in namespace:
                self._doubts.append(self._doubt_about(home, name, value, facts))
            else:  # It is loaded on first use, and may be a module.
                self._doubts += [
                    purity.doubt_about_member(home, name)
                    and purity.doubt_about_member(f"{home}.{name}", rest[0] if rest else "")
                    for rest in below
                ]
                purity.note_module(home, facts)

    @staticmethod
    def _doubt_about(home: str, name: str, value: Any, facts: Facts) -> Impurity | None:
        if type(value) in ATOMS:
            return None
        if _is_patch(value):
            return Impurity(ImpurityKind.UNREAD, f"a patched {home}.{name}")
        purity.note(value, facts)
        purity.note_module(home, facts)
        is_class = issubclass(type(value), type)
        doubt = None if purity.is_listed(value, name) else purity.doubt_about_member(home, name)
        return doubt or (purity.doubt_about(value, facts) if is_class else None)

    def guard(self, name: str, source: FunctionWriter) -> Sequence[str]:
        source.require(f"{name} is {source.constant(self.module)}")
        for namespace, member, value in self.members:
            source.require_once(
                f"{source.constant(namespace)}[{member!r}] is {source.constant(value)}"
            )
        return ()

    def describe(self) -> str:
        return f"the module {self.module.__name__}"
