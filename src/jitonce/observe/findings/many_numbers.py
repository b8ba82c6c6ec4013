"""A long list of numbers that was passed to a program, which gets an input for each."""

from collections.abc import Iterator

from jitonce.observe.reading.compiled import ObservedCompile
from jitonce.observe.reading.signature import ArgTree, ContainerArg, TracedArg
from jitonce.observe.records import Evidence

MIN_NUMBERS = 500

_DETAIL = "A program has an input of its own for each number in $names."
_ADVICE = "Make it one array before the call, with np.asarray."


def evidence(now: ObservedCompile, seconds: float, at: float) -> list[Evidence]:
    if now.is_eager or now.signature is None or not now.digest or now.digest.width < MIN_NUMBERS:
        return []
    lists = (text for name, tree in now.signature.arguments.items() for text in _lists(tree, name))
    name, key = next(lists, None), (now.place.key, "numbers")
    evidence = Evidence("large_program", key, now.place, seconds, _DETAIL, _ADVICE, at, name=name)
    return [evidence] if name else []


def _lists(tree: ArgTree, path: str) -> Iterator[str]:
    if not isinstance(tree, ContainerArg):
        return
    if tree.keys is None and (count := _numbers(tree)) >= MIN_NUMBERS:
        yield f"`{path}` ({count:,})"
    elif len(tree.children) < MIN_NUMBERS:
        for label, child in zip(tree.labels(), tree.children):
            yield from _lists(child, path + label)


def _numbers(tree: ArgTree) -> int:
    """Counts the scalars in lists that may be nested, going by the first item of each."""
    if isinstance(tree, ContainerArg) and tree.keys is None and tree.children:
        return len(tree.children) * _numbers(tree.children[0])
    return isinstance(tree, TracedArg) and not tree.shape
