"""Compares one compile with an earlier one."""

from collections.abc import Iterator

from jitonce._programs.digest import Similarity
from jitonce.observe.diagnosis import changes, comparison
from jitonce.observe.diagnosis.changes import Cause, Change, ValueLocation
from jitonce.observe.reading.compiled import CompileKind, ObservedCompile
from jitonce.observe.reading.description import ValueKind
from jitonce.observe.reading.stack import CallApi


def is_same_function(old: ObservedCompile, new: ObservedCompile) -> bool:
    if new.is_solver:
        return False
    if new.api is CallApi.JITONCE:
        return new.handle == old.handle or new.user_path == old.user_path or not captures(old, new)
    if not new.functions:  # a module under `filter_jit`: another one only if both are in use
        return new.handle == old.handle or old.is_dropped()
    pairs = [(mine(), theirs()) for mine, theirs in zip(new.functions, old.functions)]
    return all(a is b is not None or (b is not None and (a == b) is True) for a, b in pairs)


def could_have_served(old: ObservedCompile, new: ObservedCompile) -> bool:
    """Whether JAX, had it kept the old program, would have run it for an equal call.

    It does not notice what a function reads. Transformations and operations can differ unseen.
    """
    is_plain = new.kind is CompileKind.FUNCTION and not new.is_transformed
    return is_plain or new.similarity(old) is not Similarity.OTHER


def captures(
    old: ObservedCompile, new: ObservedCompile, path: str | None = None
) -> tuple[Change, ...]:
    """Lists how the functions of two compiles differ in what they reach."""
    pairs = zip(old.descriptions, new.descriptions)
    return tuple(change for a, b in pairs for change in changes.captured(a, b, ValueLocation(path)))


def differences(old: ObservedCompile, new: ObservedCompile) -> list[Change]:
    """Lists how two calls of one function differ, with the change to blame first."""
    if new.signature is None or old.signature is None:
        return []
    found = comparison.between(old.signature, new.signature, new.api is CallApi.JITONCE)
    if new.api is CallApi.JITONCE:
        found = _under_jitonce([*captures(old, new, "function"), *found])
    if new.is_eager or new.api is CallApi.CONTROL_FLOW:  # bounds and lengths follow shapes
        found.sort(key=lambda change: change.cause is not Cause.SHAPE)
    # The other options have an entry for each leaf, and so follow the arguments.
    names = ["compiler_options"] if found else list(new.options)
    return [*found, *_options(old, new, names)]


def _options(old: ObservedCompile, new: ObservedCompile, names: list[str]) -> Iterator[Change]:
    for name in names:
        before, after = old.options.get(name), new.options.get(name)
        if before is None or after is None or before == after:
            continue
        if not isinstance(after, tuple | list):
            yield Change(Cause.OPTIONS, ValueLocation(name), str(before), str(after))
        elif len(before) == len(after):
            at = next((i for i, (a, b) in enumerate(zip(before, after)) if a != b), None)
            if at is not None:
                yield _leaf_option_change(new, name, at, before[at], after[at])


def _leaf_option_change(now: ObservedCompile, option: str, at: int, *values: object) -> Change:
    """Describes a change in an option that has an entry for each leaf, such as donation."""
    leaves = [path for path, _ in now.signature.traced()] if now.signature else []
    leaf = leaves[at] if len(leaves) == len(now.options[option]) else f"input {at}"
    if option == "donate_argnums":
        before, after = (f"{leaf} is {'donated' if given else 'kept'}" for given in values)
    else:
        before, after = ("the default" if value is None else str(value) for value in values)
    if option == "in_layouts":
        return Change(Cause.LAYOUT, ValueLocation(leaf), before, after)
    return Change(
        Cause.OPTIONS, ValueLocation(option.replace("layouts", "shardings")), before, after
    )


def _under_jitonce(found: list[Change]) -> list[Change]:
    """Blames the content of captured arrays last, since `jitonce.jit` lifts them."""
    blamed, contents = [], []
    for change in found:
        if change.cause is not Cause.STATIC_VALUE or change.kind is not ValueKind.ARRAY:
            blamed.append(change)
        elif change.is_resized:
            blamed.append(change._replace(cause=Cause.SHAPE))
        else:
            contents.append(change)
    return comparison.in_order(blamed) or contents
