"""What JAX keys a call on, in words, and the difference between two such records."""

import contextlib
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from jitonce._compat import core, frames, libraries
from jitonce.observe.portrait import Portrait, array_type, attributes, portray
from jitonce.observe.stack import Call, Via

# The order in which causes are blamed when several things have changed at once.
CAUSES = (
    *("structure", "static_value", "shape", "dtype", "weak_type"),
    *("static_identity", "context", "placement"),
)
_NUMBERS = (bool, int, float, complex)


class Change(NamedTuple):
    cause: str
    path: str | None = None
    before: str | None = None
    after: str | None = None


class Traced(NamedTuple):
    """The fields are named after the causes."""

    shape: str
    dtype: str
    weak_type: str
    placement: str


class Static(NamedTuple):
    """`portrait` is of what JAX compares. `names`, if any, shows the same under better paths."""

    portrait: Portrait
    hash: int | None
    names: Portrait | None = None


@dataclass
class Signature:
    """Holds none of the user's objects."""

    style: str = ""
    nodes: dict[str, str] = field(default_factory=dict)
    traced: dict[str, Traced] = field(default_factory=dict)
    static: dict[str, Static] = field(default_factory=dict)
    transformations: set[str] = field(default_factory=set)
    keyed_settings: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)


def sign(call: Call) -> Signature:
    signature = Signature()
    signature.keyed_settings, signature.settings = frames.settings()
    names = _parameter_names(call)
    if call.via in (Via.JIT, Via.NNX):
        signature.style = f"({', '.join([*names, *(f'{name}=' for name in sorted(call.kwargs))])})"
    walker = _Walker(signature, call.via)
    numbers_are_static = call.via is Via.FILTER_JIT
    if call.via is Via.JITONCE:
        signature.static["<captured>"] = Static(portray(call.function, "function"), None)
    elif call.via is Via.FILTER_JIT and core.pytree_rule(type(call.function)):
        walker.visit(call.function, "self", numbers_are_static)
    for slot, name, value in [
        *zip(range(len(names)), names, call.args),
        *((k, k, v) for k, v in sorted(call.kwargs.items())),
    ]:
        if slot in call.static or (isinstance(slot, int) and slot - len(names) in call.static):
            signature.static[name] = _static(value, name)
        else:
            walker.visit(value, name, numbers_are_static)
    if call.via is Via.JITONCE:  # it compares by value
        for static in signature.static.values():
            static.portrait.identities.clear()
    return signature


def _parameter_names(call: Call) -> list[str]:
    names: list[str] = []
    rest = "args"
    with contextlib.suppress(TypeError, ValueError):
        for p in inspect.signature(call.function).parameters.values():
            if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD):
                names.append(p.name)
            elif p.kind is p.VAR_POSITIONAL:
                rest = p.name
    extra = [f"{rest}[{i}]" for i in range(len(call.args) - len(names))]
    return [*names, *extra][: len(call.args)]


def _static(value: Any, path: str) -> Static:
    try:
        hashed = hash(value)
    except Exception:
        hashed = None
    return Static(portray(value, path), hashed)


def traced(aval: Any, placement: str) -> Traced:
    weak = "weakly typed" if getattr(aval, "weak_type", False) else "not weakly typed"
    return Traced(array_type(aval), str(aval.dtype), weak, placement)


class _Walker:
    def __init__(self, signature: Signature, via: Via) -> None:
        self.signature, self.via = signature, via

    def visit(self, value: Any, path: str, numbers_are_static: bool) -> None:
        signature, cls = self.signature, type(value)
        if aval := self.type_of(value, numbers_are_static):
            signature.nodes[path] = "an array"
            signature.traced[path] = traced(aval, core.placement(value))
            if tracers := core.transformations(value):
                argument = re.split(r"[.\[]", path)[0]
                signature.transformations.add(f"{argument}: {tracers}")
            return
        if cls is dict:
            children = [(f"[{key!r}]", value[key]) for key in sorted(value)]
            signature.nodes[path] = f"dict with keys {sorted(value)}"
        elif cls in (tuple, list) or core.is_named_tuple(value):
            children = list(zip(core.item_labels(value), value))
            signature.nodes[path] = f"{cls.__name__} of {len(value)}"
        elif value is None:
            children, signature.nodes[path] = [], "None"
        elif rule := core.pytree_rule(cls):
            children = self.custom(value, path, rule[0])
            numbers_are_static |= (
                self.via is Via.JITONCE and libraries.equinox_fields(cls) is not None
            )
        else:
            children, signature.nodes[path] = [], "static data"
            signature.static[path] = _static(value, path)
        for label, child in children:
            self.visit(child, path + label, numbers_are_static)

    def type_of(self, value: Any, numbers_are_static: bool) -> Any:
        is_number = type(value) in _NUMBERS and not numbers_are_static
        is_host = isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind not in "OSU"
        if isinstance(value, jax.ShapeDtypeStruct):
            return value
        return core.type_of(value) if is_number or is_host or core.is_array(value) else None

    def custom(self, value: Any, path: str, flatten: Any) -> list[tuple[str, Any]]:
        items, metadata = flatten(value)
        items = list(items)
        named = attributes(value)
        labels = core.child_labels(value) or [None] * len(items)
        for position, item in enumerate(items):
            if labels[position] is None:
                free = (f".{n}" for n, v in named.items() if v is item and f".{n}" not in labels)
                labels[position] = next(free, f"[{position}]")
        names = Portrait({}, {})
        for name, item in named.items():
            if f".{name}" not in labels and not any(item is child for child in items):
                part = portray(item, f"{path}.{name}")
                names.looks.update(part.looks)
                names.identities.update(part.identities)
        self.signature.nodes[path] = f"{type(value).__name__} of {len(items)}"
        self.signature.static[path] = _static(metadata, f"{path}.<metadata>")._replace(names=names)
        return [(str(label), item) for label, item in zip(labels, items)]


def changes(old: Signature, new: Signature) -> list[Change]:
    """Every difference, the one to blame first."""
    found = list(_changes(old, new))
    return sorted(found, key=lambda change: CAUSES.index(change.cause))


def _changes(old: Signature, new: Signature) -> Iterator[Change]:
    if old.style != new.style:
        keywords = [set(style.strip("()").split(", ")) for style in (old.style, new.style)]
        yield Change(
            "structure", min(keywords[0] ^ keywords[1]).rstrip("=") or None, old.style, new.style
        )
    for path in {**old.nodes, **new.nodes, **old.static, **new.static}:
        before, after = (
            s.nodes.get(path, "static data" if path in s.static else "absent") for s in (old, new)
        )
        if before != after:
            yield Change("structure", path, before, after)
        elif path in old.static and path in new.static:
            yield from _static_changes(old.static[path], new.static[path], path)
        elif path in old.traced:
            yield from traced_changes(old.traced[path], new.traced[path], path)
    if old.keyed_settings != new.keyed_settings:
        yield _context_change(old, new)


def traced_changes(old: Traced, new: Traced, path: str) -> Iterator[Change]:
    is_new_kind_of_key = old.dtype != new.dtype and "key<" in old.dtype + new.dtype
    if (
        old.shape.removeprefix(old.dtype) != new.shape.removeprefix(new.dtype)
        and not is_new_kind_of_key
    ):
        yield Change("shape", path, old.shape, new.shape)
    for cause in ("dtype", "weak_type", "placement"):
        if getattr(old, cause) != getattr(new, cause):
            yield Change(cause, path, getattr(old, cause), getattr(new, cause))


def _static_changes(old: Static, new: Static, path: str) -> Iterator[Change]:
    # An object with an `__eq__` of its own may ignore what we can see, and its hash then tells.
    if old.hash is not None and old.hash == new.hash and not _may_hide_changes(old, new):
        return
    change = difference(old.portrait, new.portrait)
    if change is None and old.hash != new.hash:
        text = next(iter(new.portrait.looks.values()))
        change = Change("static_identity", path, text, f"an equal-looking {text}")
    if change is not None:
        named = difference(old.names, new.names) if old.names and new.names else None
        if named is not None and named.cause == change.cause:
            yield named
        else:
            yield change._replace(path=str(change.path).partition(".<metadata>")[0])


def _may_hide_changes(old: Static, new: Static) -> bool:
    """Equal hashes prove nothing of 1 and 1.0, of -1 and -2, or of a `__hash__` on its own."""
    root = next(iter(old.portrait.looks))
    texts = {*old.portrait.looks.values(), *new.portrait.looks.values()}
    differs = old.portrait.looks[root] != new.portrait.looks[root]
    return differs or root in old.portrait.identities or {"-1", "-2"} <= texts


def difference(old: Portrait, new: Portrait) -> Change | None:
    """The first field that looks different, or else what looks the same but is another object."""
    # JAX never looks inside an object that compares by identity and is still the same one.
    kept = [
        path for path, identity in new.identities.items() if old.identities.get(path) == identity
    ]

    def is_compared(path: str) -> bool:
        return not any(_is_within(path, owner) for owner in kept)

    for path, text in new.looks.items():
        if old.looks.get(path, text) != text and is_compared(path):
            return Change("static_value", path, old.looks[path], text)
    if odd := list(filter(is_compared, old.looks.keys() ^ new.looks.keys())):
        path = min(odd)
        return Change(
            "static_value", path, old.looks.get(path, "absent"), new.looks.get(path, "absent")
        )
    others = [
        p for p, i in new.identities.items() if old.identities.get(p, i) != i and p in new.looks
    ]
    if not others:
        return None
    shared = [p for p in new.looks if all(_is_within(other, p) for other in others)]
    path = max(shared, key=len, default=others[0])
    return Change(
        "static_identity", path, old.looks[path], f"another, equal-looking {new.looks[path]}"
    )


def _is_within(path: str, owner: str) -> bool:
    return path == owner or path.startswith((f"{owner}.", f"{owner}["))


def _context_change(old: Signature, new: Signature) -> Change:
    pairs = [pair for pair in zip(old.keyed_settings, new.keyed_settings) if pair[0] != pair[1]]
    for name, after in new.settings.items():
        before = old.settings.get(name, after)
        if before != after and any(before in a and after in b for a, b in pairs):
            return Change("context", None, f"{name}={before}", f"{name}={after}")
    return (
        Change("context", None, *(text[:200] for text in pairs[0])) if pairs else Change("context")
    )
