"""A call as the root of a graph, and `jax.jit`'s options restated for its flat leaves."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import FunctionType, MethodType
from typing import Any

import jax

from jitonce._library.results import children_of
from jitonce._value import kinds
from jitonce._value.bytecode import Use
from jitonce._value.functions import argument_use
from jitonce._value.node import Edge, Mode, Node, Parts
from jitonce._value.reader import Graph, read
from jitonce._value.source import Source
from jitonce._value.tokens import Key, constant_token
from jitonce._value.value import Value

PARAMETERS = ("function", "args", "kwargs")
_BY_ARGUMENT = ("static_argnums", "static_argnames", "donate_argnums", "donate_argnames")


@functools.cache
def _known_options() -> frozenset[str]:
    return frozenset([*list(inspect.signature(jax.jit).parameters)[1:], *_BY_ARGUMENT])


class Options:
    """The options of `jax.jit`."""

    def __init__(self, given: dict[str, Any]) -> None:
        if unknown := given.keys() - _known_options():
            raise TypeError(
                f"jax.jit {jax.__version__} has no option {min(unknown)!r}. "
                f"It takes: {', '.join(sorted(_known_options()))}."
            )
        self.given = dict(given)
        for name in _BY_ARGUMENT:
            self.given[name] = _as_tuple(name, given.get(name))
        items = [(name, constant_token(value)) for name, value in sorted(self.given.items())]
        self.key: Hashable = Key(*items) if given else None

    def chosen(self, kind: str, names: list[str], count: int) -> set[int | str]:
        """The positions and names of the "static" or "donate" arguments."""
        positions = {i + count if i < 0 else i for i in self.given[f"{kind}_argnums"]}
        keywords = set(self.given[f"{kind}_argnames"])
        for position, name in enumerate(names):
            if position in positions or name in keywords:
                positions.add(position)
                keywords.add(name)
        return positions | keywords


def _as_tuple(name: str, value: Any) -> tuple[Any, ...]:
    cls = int if name.endswith("nums") else str
    items = (value,) if isinstance(value, cls) else () if value is None else value
    if not hasattr(items, "__iter__") or not all(isinstance(i, cls) for i in tuple(items)):
        raise TypeError(f"{name} must be one {cls.__name__} or several, but is {value!r}")
    return tuple(items)


NO_OPTIONS = Options({})


def by_position(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Moves keyword arguments out of `kwargs` where Python would not notice, to share a program."""
    position = len(args)
    if type(function) is MethodType:
        function, position = function.__func__, position + 1
    if (
        type(function) is FunctionType
        and position >= (code := function.__code__).co_posonlyargcount
    ):
        for name in code.co_varnames[position : code.co_argcount]:
            if name not in kwargs:
                break
            args += (kwargs.pop(name),)
    return args


def _parameter_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


class Call(Node):
    """A function with its arguments."""

    def __init__(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], options: Options
    ) -> None:
        names = _parameter_names(function)
        self.count, self.keywords = len(args), tuple(sorted(kwargs))
        self.slots: list[int | str] = [*range(self.count), *self.keywords]
        self.static = options.chosen("static", names, self.count)
        self.donated = options.chosen("donate", names, self.count)
        if both := self.static & self.donated:
            raise ValueError(
                f"an argument cannot be both static and donated: {sorted(map(str, both))}"
            )
        self.token = self.count, self.keywords
        self.edges = [Edge(function, "function", use=Use.CALLED)]
        for position, value in enumerate(args):
            label = names[position] if position < len(names) else f"args[{position}]"
            use = argument_use(function, position)
            self.edges.append(Edge(value, label, self._mode(position), use))
        self.edges += [Edge(kwargs[name], name, self._mode(name)) for name in self.keywords]

    def _mode(self, slot: int | str) -> Mode:
        return Mode.STATIC if slot in self.static else Mode.PASSED

    def guard(self, name: str, source: Source) -> Sequence[str]:
        source.require(f"len(kwargs) == {len(self.keywords)}" if self.keywords else "not kwargs")
        by_name = [f"kwargs[{source.constant(keyword)}]" for keyword in self.keywords]
        return ["function", *source.unpack("args", self.count), *by_name]

    def make(self, parts: Parts) -> Callable[[], Any]:
        function, *values = self.copies(parts)
        kwargs = dict(zip(self.keywords, values[self.count :]))
        return lambda: function(*values[: self.count], **kwargs)


def read_call(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], options: Options
) -> Graph:
    return read(Call(function, args, kwargs, options))


def _slot_of(value: Value, leaf: int) -> int | str | None:
    """The argument that a passed leaf belongs to."""
    index, call = leaf, value.nodes[0]
    while value.nodes[index].parent:
        index = value.nodes[index].parent
    assert isinstance(call, Call)
    position = call.children.index(index)
    return call.slots[position - 1] if position and leaf not in value.captured_leaves else None


def donated_leaves(value: Value) -> tuple[int, ...]:
    """The positions, among the leaves, of those that are donated."""
    call = value.nodes[0]
    assert isinstance(call, Call)
    leaves = value.leaves if call.donated else []
    return tuple(p for p, leaf in enumerate(leaves) if _slot_of(value, leaf) in call.donated)


def broadcast(prefix: Any, tree: Any, option: str) -> Iterator[tuple[Any, Any]]:
    """Pairs each leaf of `tree` with the entry of `prefix` that covers it."""
    prefixes = None if prefix is None else children_of(prefix)
    children = children_of(tree)
    if prefixes is not None and (children is None or len(children) != len(prefixes)):
        raise ValueError(f"{option} is not a prefix of the tree that it describes: {prefix!r}")
    if children is None:
        yield tree, prefix
    for position, child in enumerate(children or ()):
        yield from broadcast(prefix if prefixes is None else prefixes[position], child, option)


def leaf_shardings(prefix: Any, value: Value) -> tuple[Any, ...]:
    """`in_shardings`, with one entry for each leaf. Captured arrays keep their own."""
    call = value.nodes[0]
    assert isinstance(call, Call)
    slots = [slot for slot in range(call.count) if slot not in call.static]
    arguments = tuple(value.originals[call.children[1 + slot]] for slot in slots)
    pairs = broadcast(prefix, arguments, "in_shardings")
    pairs = ((leaf, entry) for leaf, entry in pairs if kinds.is_traced(leaf, Mode.PASSED))
    return tuple(
        next((entry for found, entry in pairs if found is value.originals[leaf]), None)
        if _slot_of(value, leaf) in slots
        else None
        for leaf in value.leaves
    )
