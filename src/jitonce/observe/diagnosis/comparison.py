"""Lists every difference between the signatures of two calls."""

import itertools
import reprlib
from collections.abc import Iterator, Sequence

import numpy as np

from jitonce._programs.content import array_type
from jitonce.observe.diagnosis import changes
from jitonce.observe.diagnosis.changes import (
    MAX_CHANGES,
    Cause,
    Change,
    ChangeDetail,
    ValueLocation,
)
from jitonce.observe.reading.description import PathStep, StepKind, ValueKind
from jitonce.observe.reading.signature import (
    NONE,
    ArgTree,
    ContainerArg,
    Signature,
    StaticArg,
    TracedArg,
)

_ORDER = {cause: position for position, cause in enumerate(Cause)}
_BUILT_IN = ("dict", "list", "tuple")
_LONG = 64  # children


def between(old: Signature, new: Signature, by_value: bool = False) -> list[Change]:
    """Lists the differences, with the one to blame first.

    `by_value` compares static objects as `jitonce.jit` does.
    """
    return in_order(list(itertools.islice(_SignatureDiff(by_value).calls(old, new), MAX_CHANGES)))


def in_order(found: list[Change]) -> list[Change]:
    return sorted(found, key=lambda change: _ORDER[change.cause])


class _SignatureDiff:
    """Walks two signatures side by side, and yields their differences."""

    def __init__(self, by_value: bool) -> None:
        self.by_value = by_value
        self._equal: set[tuple[int, int]] = set()

    def calls(self, old: Signature, new: Signature) -> Iterator[Change]:
        if old.style != new.style:
            name = min(set(old.style) ^ set(new.style), default="").rstrip("=")
            before, after = (f"({', '.join(style)})" for style in (old.style, new.style))
            yield Change(
                Cause.STRUCTURE, ValueLocation(name or None), before, after, ChangeDetail.CALL_STYLE
            )
        for name in {**old.arguments, **new.arguments}:
            pair = old.arguments.get(name), new.arguments.get(name)
            if pair[0] is not None and pair[1] is not None:
                yield from self.trees(pair[0], pair[1], name)
            elif old.style == new.style:
                before, after = map(_in_words, pair)
                yield Change(
                    Cause.STRUCTURE, ValueLocation(name), before, after, ChangeDetail.CALL_STYLE
                )
        if old.keyed_settings != new.keyed_settings:
            yield _context_change(old, new)

    def trees(self, old: ArgTree, new: ArgTree, path: str) -> Iterator[Change]:
        if isinstance(old, TracedArg) and isinstance(new, TracedArg):
            yield from between_arrays(old, new, path)
        elif isinstance(old, StaticArg) and isinstance(new, StaticArg):
            yield from self.statics(old, new, path)
        elif (old is NONE) is not (new is NONE):
            yield Change(
                Cause.STRUCTURE,
                ValueLocation(path),
                _in_words(old),
                _in_words(new),
                ChangeDetail.ABSENT,
            )
        elif not (isinstance(old, ContainerArg) and isinstance(new, ContainerArg)):
            yield Change(Cause.STRUCTURE, ValueLocation(path), _in_words(old), _in_words(new))
        elif old.kind != new.kind:
            detail = (
                ChangeDetail.NONE
                if old.kind in _BUILT_IN or new.kind in _BUILT_IN
                else ChangeDetail.CODE
            )
            yield Change(
                Cause.STRUCTURE, ValueLocation(path), _in_words(old), _in_words(new), detail
            )
        elif old.cls != new.cls:
            after = f"another class {new.kind}"
            yield Change(
                Cause.STRUCTURE, ValueLocation(path), f"class {old.kind}", after, ChangeDetail.CLASS
            )
        else:
            yield from self.nodes(old, new, path)

    def nodes(self, old: ContainerArg, new: ContainerArg, path: str) -> Iterator[Change]:
        earlier = old.children
        if old.keys != new.keys or len(earlier) != len(new.children):
            detail = (
                ChangeDetail.LENGTH
                if new.keys is None and _are_alike(*earlier, *new.children)
                else ChangeDetail.NONE
            )
            yield Change(
                Cause.STRUCTURE, ValueLocation(path), _in_words(old), _in_words(new), detail
            )
            by_label = dict(zip(old.labels(), earlier))
            earlier = tuple(map(by_label.get, new.labels(), new.children))
        elif old.metadata is not None and new.metadata is not None:
            yield from self.statics(old.metadata, new.metadata, path)
        if earlier == new.children or self._are_equal_layers(earlier, new.children):
            return
        for label, before, after in zip(new.labels(), earlier, new.children):
            if before != after:
                # A library's trace has no name that the user would know.
                is_trace = isinstance(after, StaticArg) and after.compared.kind is ValueKind.JAXPR
                yield from self.trees(before, after, path if is_trace else path + label)

    def _are_equal_layers(self, old: Sequence[ArgTree], new: Sequence[ArgTree]) -> bool:
        """Checks two long lists quickly: like layers share one node, so few pairs are distinct."""
        if len(new) < _LONG:
            return False
        pairs = dict(zip(zip(map(id, old), map(id, new)), zip(old, new))).values()
        return len(pairs) < _LONG and not any(any(self.trees(*pair, "")) for pair in pairs)

    def statics(self, old: StaticArg, new: StaticArg, path: str) -> Iterator[Change]:
        if (id(old), id(new)) in self._equal:
            return
        location = ValueLocation(path, is_field=new.named is not None)
        start = location if new.named is None else location.to(PathStep(StepKind.INSIDE, "jax"))
        if self.by_value:
            found = list(changes.captured(old.compared, new.compared, start))
        else:
            found = _unequal(old, new, start)
        if found and old.named is not None and new.named is not None:
            compare = changes.captured if self.by_value else _by_field
            found = list(compare(old.named, new.named, location)) or found
        if not found:
            self._equal.add((id(old), id(new)))
        for change in found:
            is_library_field = new.is_library_field and change.kind is ValueKind.NUMBER
            yield change._replace(detail=ChangeDetail.LIBRARY_FIELD) if is_library_field else change


def _are_alike(*items: ArgTree) -> bool:
    """Whether the items could be stacked into one array."""
    kinds = {
        (item.dtype, len(item.shape))
        if isinstance(item, TracedArg)
        else getattr(item, "kind", None)
        for item in items
    }
    return len(kinds) == 1 and kinds != {None}


def _by_field(
    old: changes.Description, new: changes.Description, location: ValueLocation
) -> Iterator[Change]:
    for step, part in new.parts.items():
        if step in old.parts:
            yield from changes.compared(old.parts[step], part, location.to(step))


def _unequal(old: StaticArg, new: StaticArg, location: ValueLocation) -> list[Change]:
    found = changes.compared(old.compared, new.compared, location)
    if old.hash != new.hash:
        return found or [changes.rebuilt(old.compared, new.compared, location)]
    # An `__eq__` of its own may ignore what we can see, and the hash then tells. But equal hashes
    # prove nothing of 1 and 1.0, of -1 and -2, or of a `__hash__` without an `__eq__`.
    hashes_prove_equal = (
        old.hash is not None
        and old.compared.shallow_key == new.compared.shallow_key
        and not new.compared.compares_by_identity
        and not any(c.was and c.value and {c.was.number, c.value.number} == {-1, -2} for c in found)
    )
    return [] if hashes_prove_equal else found


def between_arrays(old: TracedArg, new: TracedArg, path: str) -> Iterator[Change]:
    location, shapes = ValueLocation(path), (old.shape, new.shape)
    types = array_type(old.dtype, old.shape), array_type(new.dtype, new.shape)
    is_new_kind_of_key = old.dtype != new.dtype and not all(
        isinstance(t.dtype, np.dtype) for t in (old, new)
    )
    if old.batched != new.batched:
        words = [
            f"{text}, {'' if t.batched else 'not '}batched" for text, t in zip(types, (old, new))
        ]
        yield Change(Cause.SHAPE, location, words[0], words[1], ChangeDetail.BATCHING, None, shapes)
    elif old.shape != new.shape and not is_new_kind_of_key:
        words = [f"{text}, batched by vmap" if new.batched else text for text in types]
        detail = ChangeDetail.MAPPED if new.batched else ChangeDetail.NONE
        yield Change(Cause.SHAPE, location, words[0], words[1], detail, shapes=shapes)
    if old.dtype != new.dtype:
        detail = ChangeDetail.KEY if is_new_kind_of_key else ChangeDetail.NONE
        yield Change(Cause.DTYPE, location, str(old.dtype), str(new.dtype), detail, shapes=shapes)
    if old.is_weak != new.is_weak:
        weak = [f"{'' if t.is_weak else 'not '}weakly typed" for t in (old, new)]
        yield Change(Cause.WEAK_TYPE, location, weak[0], weak[1], shapes=shapes)
    if old.placement != new.placement:
        yield Change(Cause.PLACEMENT, location, old.placement, new.placement, shapes=shapes)


def _in_words(tree: ArgTree | None) -> str:
    if isinstance(tree, TracedArg):
        return f"an array, {array_type(tree.dtype, tree.shape)}"
    if isinstance(tree, StaticArg):
        return f"{tree.compared.text}, which is static"
    if tree is None or tree.kind == "None":
        return "absent" if tree is None else "None"
    if tree.kind == "dict":
        return f"dict with keys {reprlib.repr(list(tree.keys or ()))}"
    return f"{tree.kind} of {len(tree.children)}"


def _context_change(old: Signature, new: Signature) -> Change:
    pairs = [pair for pair in zip(old.keyed_settings, new.keyed_settings) if pair[0] != pair[1]]
    for name, value in new.settings.items():
        before, after = str(old.settings.get(name, value)), str(value)
        if before != after and any(before in a and after in b for a, b in pairs):
            return Change(Cause.CONTEXT, ValueLocation(None), f"{name}={before}", f"{name}={after}")
    texts = [text[:200] for text in pairs[0]] if pairs else [None, None]
    return Change(Cause.CONTEXT, ValueLocation(None), texts[0], texts[1])
