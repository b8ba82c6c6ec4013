"""Nodes for modules."""

import sys
from collections.abc import Collection, Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from jitonce._capture import purity
from jitonce._capture.bytecode import Use
from jitonce._capture.data import is_users_class
from jitonce._capture.functions import is_dunder, named_edges
from jitonce._capture.node import Doubt, Edge, Facts, Node, Parts, Risk
from jitonce._capture.source import Source
from jitonce._origin import is_installed
from jitonce._programs.tokens import Same

# Whichever member is taken from these, it keeps no state.
_WHOLLY_PURE = ("jax.", "math.", "operator.", "optax.", "equinox.nn.", "flax.linen.", "diffrax.")


_BY_NAME = ("getattr", "attrgetter", "methodcaller", "vars")


class Import(Node):
    """A module that a function imports as it runs, and so gets as it is."""

    uncopyable = True

    def __init__(self, name: str, use: Use) -> None:
        self.name = name
        self.token = "import", name
        self.edges = [Edge(sys.modules.get(name), "", use=max(use, Use.ATTRIBUTES))]

    def guard(self, name: str, source: Source) -> Sequence[str]:
        return [source.call(sys.modules.get, source.constant(self.name))]


class Module(Node):
    """One of the user's modules."""

    shared = depends_on_use = True

    def __init__(self, module: ModuleType, use: Use, facts: Facts) -> None:
        self.module = module
        if "__getattr__" in vars(module):
            facts.learn({("attribute", "__getattr__"): Use.CALLED})
        if type(module) is not ModuleType:
            self.doubt = Doubt(Risk.UNREAD, f"the module {module.__name__}")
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

    def fill(self, shell: Any, values: list[Any], parts: Parts) -> None:
        vars(shell).update(zip(self.names, values))


class _Member(NamedTuple):
    namespace: dict[str, Any]
    name: str
    value: Any


def _is_users(value: Any) -> bool:
    if type(value) is FunctionType:
        return not is_installed(value.__globals__)
    return is_users_class(value if issubclass(type(value), type) else type(value))


class InstalledModule(Node):
    """A module whose code is not read. The members that are taken from it compare by identity."""

    uncopyable = True

    def __init__(self, module: ModuleType, edge: Edge, facts: Facts) -> None:
        self.module = module
        self.members: list[_Member] = []
        self._met: set[int] = set()
        self._take(module, edge.chains, edge.use, facts)
        self.hidden = [m.value for m in self.members] if self.doubt else ()
        if facts.reading.is_for_stable:
            self.members = []
        self.token = Same(module), *[(m.name, Same(m.value)) for m in self.members]

    def _take(
        self, module: Any, chains: Collection[tuple[str, ...]] | None, use: Use, facts: Facts
    ) -> None:
        """Without `chains`, any attribute that the code names may be one of this module."""
        namespace, home = vars(module), module.__name__
        self.doubt = self.doubt or purity.doubt_about(module)
        if home == "jitonce":  # whose names load on first use
            return
        is_exact = chains is not None and () not in chains
        if is_exact:
            names = {chain[0] for chain in chains or ()}
        else:
            if id(module) in self._met:
                return
            self._met.add(id(module))
            names = {n for n in facts.attributes() if n in namespace or n == "random"}
            is_pure = f"{home}.".startswith(_WHOLLY_PURE)
            if use is Use.WHOLE and not is_pure and facts.mentions(_BY_NAME):
                self.doubt = self.doubt or Doubt(Risk.UNREAD, f"getattr on {home}")
        for name in sorted(names):
            value = namespace.get(name)
            self.members.append(_Member(namespace, name, value))
            if value is None or is_dunder(name):
                doubt = purity.doubt_about_name(f"{home}.{name}")
            elif not issubclass(type(value), ModuleType):
                doubt = purity.doubt_about_name(f"{home}.{name}") or purity.doubt_about(value)
                doubt = doubt or purity.doubt_about_use(type(value), facts)
                if _is_users(value):
                    doubt = Doubt(Risk.UNREAD, f"a patched {home}.{name}")
                facts.note_class(value)
            elif is_installed(vars(value)):
                below = [chain[1:] for chain in chains or () if chain[:1] == (name,)]
                self._take(value, below if is_exact else None, Use.WHOLE, facts)
                continue
            else:
                doubt = Doubt(Risk.UNREAD, f"{home}.{name}")
            self.doubt = self.doubt or doubt

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require(f"{name} is {source.constant(self.module)}")
        for namespace, member, value in self.members:
            access = f".get({member!r})" if value is None else f"[{member!r}]"
            source.require_once(f"{source.constant(namespace)}{access} is {source.constant(value)}")
        return ()

    def describe(self) -> str:
        return f"the module {self.module.__name__}"
