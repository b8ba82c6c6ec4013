"""What an object holds, as the garbage collector sees it."""

import gc
from collections.abc import Iterable, Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any

from jitonce._capture.frameworks import is_framework
from jitonce._capture.graph import Graph
from jitonce._capture.names import names_in
from jitonce._compat import core, jaxprs
from jitonce._programs.tokens import ATOMS

_ENDS = (type, ModuleType, FrameType, *core.MACHINERY)  # these lead everywhere


def held_by(roots: Iterable[Any], with_globals: bool = False) -> Iterator[object]:
    """Yields `roots` and all that they hold, and if asked the globals that their functions name."""
    waiting, met = list(roots), {}
    while waiting:
        item = waiting.pop()
        cls = type(item)
        if cls in ATOMS or id(item) in met:
            continue
        met[id(item)] = item
        yield item
        if cls is FunctionType:
            waiting += item.__closure__, item.__defaults__, item.__kwdefaults__
            if with_globals and not is_framework(item.__globals__):
                waiting += map(item.__globals__.get, names_in(item.__code__).globals)
        elif cls is core.PyTreeDef:  # which also holds the registry of all pytrees
            waiting += core.treedef_metadata(item)
        elif cls in core.JAXPR_TYPES:
            waiting += jaxprs.constants_of(item)
        elif not (
            issubclass(cls, _ENDS) or core.is_array_type(cls) or core.leads_back_to_trace(item)
        ):
            waiting += gc.get_referents(item)


def holds_tracer(value: object) -> bool:
    return any(issubclass(type(item), core.Tracer) for item in held_by([value]))


def reached_by(graph: Graph, items: Iterable[object]) -> set[int]:
    """The nodes that were read from any of these very objects."""
    ids = set(map(id, items))
    found = enumerate(graph.originals) if ids else ()
    return {i for i, value in found if id(value) in ids and not graph.nodes[i].is_tree}
