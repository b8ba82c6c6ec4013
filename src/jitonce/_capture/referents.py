"""What an object holds, as the garbage collector sees it."""

import gc
from collections.abc import Iterable, Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any

from jitonce._capture.bytecode import usage_of
from jitonce._compat import core, jaxprs
from jitonce._origin import is_installed
from jitonce._programs.tokens import ATOMS

_ENDS = (type, ModuleType, FrameType, *core.MACHINERY)  # these lead everywhere


def held_by(roots: Iterable[Any], with_globals: bool = False) -> Iterator[Any]:
    """`roots` and all that they hold, and perhaps the globals that the user's functions name."""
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
            if with_globals and not is_installed(item.__globals__):
                waiting += map(item.__globals__.get, usage_of(item.__code__).globals)
        elif cls is core.PyTreeDef:  # which also holds the registry of all pytrees
            waiting += core.treedef_metadata(item)
        elif cls in core.JAXPR_TYPES:
            waiting += jaxprs.constants_of(item)
        elif not (
            issubclass(cls, _ENDS) or core.is_array_type(cls) or core.leads_back_to_trace(item)
        ):
            waiting += gc.get_referents(item)


def holds_tracer(value: Any) -> bool:
    return any(issubclass(type(item), core.Tracer) for item in held_by([value]))
