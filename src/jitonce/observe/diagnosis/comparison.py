"""Every difference between the signatures of two calls."""

import itertools
import reprlib
from collections.abc import Iterator, Sequence

import numpy as np

from jitonce._programs.content import array_type
from jitonce.observe.diagnosis import changes
from jitonce.observe.diagnosis.changes import MAX_CHANGES, Cause, Change, Detail, Trail
from jitonce.observe.reading.description import PathStep, Sort, Way
from jitonce.observe.reading.signature import (
    NONE,
    ContainerArg,
    Signature,
    StaticArg,
    TracedArg,
    Tree,
)

_ORDER = {cause: position for position, cause in enumerate(Cause)}
_BUILT_IN = ("dict", "list", "tuple")
_LONG = 64  # children


def between(old: Signature, new: Signature, by_value: bool = False) -> list[Change]:
    """The one to blame comes first. `by_value` compares static objects as `jitonce.jit` does."""
    return in_order(list(itertools.islice(_SignatureDiff(by_value).calls(old, new), MAX_CHANGES)))


def in_order(found: list[Change]) -> list[Change]:
    return sorted(found, key=lambda change: _ORDER[change.cause])


class _SignatureDiff:
    def __init__(self, by_value: bool) -> None:
        self.by_value = by_value
        self._equal: set[tuple[int, int]] = set()

    def calls(self, old: Signature, new: Signature) -> Iterator[Change]:
        if old.style != new.style:
            name = min(set(old.style) ^ set(new.style), default="").rstrip("=")
            before, after = (f"({', '.join(style)})" for style in (old.style, new.style))
            yield Change(Cause.STRUCTURE, Trail(name or None), before, after, Detail.CALL_STYLE)
        for name in {**old.arguments, **new.arguments}:
            pair = old.arguments.get(name), new.arguments.get(name)
            if pair[0] is not None and pair[1] is not None:
                yield from self.trees(pair[0], pair[1], name)
            elif old.style == new.style:
                before, after = map(_in_words, pair)
                yield Change(Cause.STRUCTURE, Trail(name), before, after, Detail.CALL_STYLE)
        if old.keyed_settings != new.keyed_settings:
            yield _context_change(old, new)

    def trees(self, old: Tree, new: Tree, path: str) -> Iterator[Change]:
        if isinstance(old, TracedArg) and isinstance(new, TracedArg):
            yield from between_arrays(old, new, path)
        elif isinstance(old, StaticArg) and isinstance(new, StaticArg):
            yield from self.statics(old, new, path)
        elif (old is NONE) is not (new is NONE):
            yield Change(
                Cause.STRUCTURE, Trail(path), _in_words(old), _in_words(new), Detail.ABSENT
            )
        elif not (isinstance(old, ContainerArg) and isinstance(new, ContainerArg)):
            yield Change(Cause.STRUCTURE, Trail(path), _in_words(old), _in_words(new))
        elif old.kind != new.kind:
            detail = Detail.NONE if old.kind in _BUILT_IN or new.kind in _BUILT_IN else Detail.CODE
            yield Change(Cause.STRUCTURE, Trail(path), _in_words(old), _in_words(new), detail)
        elif old.cls != new.cls:
            after = f"another class {new.kind}"
            yield Change(Cause.STRUCTURE, Trail(path), f"class {old.kind}", after, Detail.CLASS)
        else:
            yield from self.nodes(old, new, path)

    def nodes(self, old: ContainerArg, new: ContainerArg, path: str) -> Iterator[Change]:
        earlier = old.children
        if old.keys != new.keys or len(earlier) != len(new.children):
            detail = (
                Detail.LENGTH
                if new.keys is None and _are_alike(*earlier, *new.children)
                else Detail.NONE
            )
            yield Change(Cause.STRUCTURE, Trail(path), _in_words(old), _in_words(new), detail)
            by_label = dict(zip(old.labels(), earlier))
            earlier = tuple(map(by_label.get, new.labels(), new.children))
        elif old.metadata is not None and new.metadata is not None:
            yield from self.statics(old.metadata, new.metadata, path)
        if earlier == new.children or self._are_equal_layers(earlier, new.children):
            return
        for label, before, after in zip(new.labels(), earlier, new.children):
            if before != after:
                # A library's trace has no name that the user would know.
                is_trace = isinstance(after, StaticArg) and after.compared.sort is Sort.JAXPR
                yield from self.trees(before, after, path if is_trace else path + label)

    def _are_equal_layers(self, old: Sequence[Tree], new: Sequence[Tree]) -> bool:
        """Layers that are alike share one node, so a long list has few pairs to compare."""
        if len(new) < _LONG:
            return False
        pairs = dict(zip(zip(map(id, old), map(id, new)), zip(old, new))).values()
        return len(pairs) < _LONG and not any(any(self.trees(*pair, "")) for pair in pairs)

    def statics(self, old: StaticArg, new: StaticArg, path: str) -> Iterator[Change]:
        if (id(old), id(new)) in self._equal:
            return
        trail = Trail(path, is_field=new.named is not None)
        start = trail if new.named is None else trail.to(PathStep(Way.INSIDE, "jax"))
        if self.by_value:
            found = list(changes.captured(old.compared, new.compared, start))
        else:
            found = _unequal(old, new, start)
        if found and old.named is not None and new.named is not None:
            compare = changes.captured if self.by_value else _by_field
            found = list(compare(old.named, new.named, trail)) or found
        if not found:
            self._equal.add((id(old), id(new)))
        for change in found:
            is_librarys = new.is_librarys and change.sort is Sort.NUMBER
            yield change._replace(detail=Detail.LIBRARYS) if is_librarys else change


def _are_alike(*items: Tree) -> bool:
    """Whether they could be stacked."""
    kinds = {
        (item.dtype, len(item.shape))
        if isinstance(item, TracedArg)
        else getattr(item, "kind", None)
        for item in items
    }
    return len(kinds) == 1 and kinds != {None}


def _by_field(old: changes.Description, new: changes.Description, trail: Trail) -> Iterator[Change]:
    for step, part in new.parts.items():
        if step in old.parts:
            yield from changes.compared(old.parts[step], part, trail.to(step))


def _unequal(old: StaticArg, new: StaticArg, trail: Trail) -> list[Change]:
    found = changes.compared(old.compared, new.compared, trail)
    if old.hash != new.hash:
        return found or [changes.rebuilt(old.compared, new.compared, trail)]
    # An `__eq__` of its own may ignore what we can see, and the hash then tells. But equal hashes
    # prove nothing of 1 and 1.0, of -1 and -2, or of a `__hash__` without an `__eq__`.
    is_proof = (
        old.hash is not None
        and old.compared.look == new.compared.look
        and not new.compared.compares_by_identity
        and not any(c.was and c.value and {c.was.number, c.value.number} == {-1, -2} for c in found)
    )
    return [] if is_proof else found


def between_arrays(old: TracedArg, new: TracedArg, path: str) -> Iterator[Change]:
    trail, shapes = Trail(path), (old.shape, new.shape)
    types = array_type(old.dtype, old.shape), array_type(new.dtype, new.shape)
    is_new_kind_of_key = old.dtype != new.dtype and not all(
        isinstance(t.dtype, np.dtype) for t in (old, new)
    )
    if old.batched != new.batched:
        words = [
            f"{text}, {'' if t.batched else 'not '}batched" for text, t in zip(types, (old, new))
        ]
        yield Change(Cause.SHAPE, trail, words[0], words[1], Detail.BATCHING, None, shapes)
    elif old.shape != new.shape and not is_new_kind_of_key:
        words = [text + ", batched by vmap" * bool(new.batched) for text in types]
        detail = Detail.MAPPED if new.batched else Detail.NONE
        yield Change(Cause.SHAPE, trail, words[0], words[1], detail, shapes=shapes)
    if old.dtype != new.dtype:
        detail = Detail.KEY if is_new_kind_of_key else Detail.NONE
        yield Change(Cause.DTYPE, trail, str(old.dtype), str(new.dtype), detail, shapes=shapes)
    if old.is_weak != new.is_weak:
        weak = [f"{'' if t.is_weak else 'not '}weakly typed" for t in (old, new)]
        yield Change(Cause.WEAK_TYPE, trail, weak[0], weak[1], shapes=shapes)
    if old.placement != new.placement:
        yield Change(Cause.PLACEMENT, trail, old.placement, new.placement, shapes=shapes)


def _in_words(tree: Tree | None) -> str:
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
            return Change(Cause.CONTEXT, Trail(None), f"{name}={before}", f"{name}={after}")
    texts = [text[:200] for text in pairs[0]] if pairs else [None, None]
    return Change(Cause.CONTEXT, Trail(None), texts[0], texts[1])
