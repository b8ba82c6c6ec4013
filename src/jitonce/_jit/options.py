"""`jax.jit`'s options, which refer to arguments, restated for a program's flat inputs."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import FunctionType, MethodType
from typing import Any

import jax

from jitonce._compat.types import PyTree
from jitonce._programs.key import constant_token
from jitonce._programs.tokens import Key

ArgumentSlot = int | str  # the position or the name of an argument

_BY_ARGUMENT = ("static_argnums", "static_argnames", "donate_argnums", "donate_argnames")


@functools.cache
def _known_options() -> frozenset[str]:
    return frozenset([*list(inspect.signature(jax.jit).parameters)[1:], *_BY_ARGUMENT])


class JitOptions:
    """The options of `jax.jit`, and `pad`. The arguments at the `bodies` positions are captured."""

    def __init__(self, given: dict[str, Any], bodies: tuple[int, ...] = ()) -> None:
        given = dict(given)
        self.pads = given.pop("pad", False)
        if not isinstance(self.pads, bool):
            raise TypeError(f"pad must be True or False, but got {self.pads!r}")
        if unknown := given.keys() - _known_options():
            raise TypeError(
                f"jax.jit {jax.__version__} has no option {min(unknown)!r}. "
                f"It takes: {', '.join(sorted(_known_options()))}."
            )
        self.bodies = bodies
        self.others = {name: v for name, v in given.items() if name not in _BY_ARGUMENT}
        named = {n: _as_tuple(n, given[n]) for n in _BY_ARGUMENT if given.get(n) is not None}
        self.stated = {**self.others, **named}
        self.given = {**dict.fromkeys(_BY_ARGUMENT, ()), **self.stated}
        self.moves_keywords = self._infers("static") and self._infers("donate")
        self.moves_keywords &= "in_shardings" not in given
        items = [(name, constant_token(value)) for name, value in sorted(self.stated.items())]
        self.key: Hashable = (
            Key(*items, bodies, self.pads) if items or bodies or self.pads else None
        )

    def _infers(self, kind: str) -> bool:
        """Whether positions and names imply each other: as in JAX, unless both are stated."""
        return not (f"{kind}_argnums" in self.stated and f"{kind}_argnames" in self.stated)

    def chosen(self, kind: str, names: Sequence[str], count: int) -> set[ArgumentSlot]:
        """The "static" or "donate" arguments, of a call with `count` positional ones."""
        positions = {i + count if i < 0 else i for i in self.given[f"{kind}_argnums"]}
        keywords = set(self.given[f"{kind}_argnames"])
        for position, name in enumerate(names if self._infers(kind) else ()):
            if position in positions or name in keywords:
                positions.add(position)
                keywords.add(name)
        return positions | keywords

    def check(self, function: Callable[..., Any]) -> None:
        """Raises whatever `jax.jit` would."""
        takes = inspect.signature(jax.jit).parameters
        jax.jit(function, **{name: v for name, v in self.stated.items() if name in takes})


def _as_tuple(name: str, value: object) -> tuple[Any, ...]:
    is_number = name.endswith("nums")

    def fits(item: object) -> bool:
        return hasattr(item, "__index__") if is_number else isinstance(item, str)

    is_one = isinstance(value, str) or getattr(value, "ndim", None) == 0
    items = (value,) if is_one or not hasattr(value, "__iter__") else tuple(value)
    if not all(map(fits, items)):
        kind = "int" if is_number else "str"
        raise TypeError(f"{name} must be one {kind} or several, but is {value!r}")
    return tuple(map(int, items)) if is_number else items


NO_OPTIONS = JitOptions({})


def by_position(
    function: object, args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[object, ...]:
    """Moves keyword arguments out of `kwargs` where Python would not notice, to share a trace."""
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


def parameter_names(function: Any) -> Sequence[str]:
    """The names of the parameters that can be given by position."""
    while type(function) is FunctionType and list(vars(function)) == ["__wrapped__"]:
        function = function.__wrapped__  # type: ignore[attr-defined]
    if type(function) is FunctionType and not function.__dict__:
        return function.__code__.co_varnames[: function.__code__.co_argcount]
    try:
        parameters = inspect.signature(function).parameters.values()
    except Exception:
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def for_each_leaf(
    option: str, prefix: PyTree, tree: PyTree, leaves: Sequence[object]
) -> Iterator[object]:
    """The entry of `prefix` that covers each of `leaves`, which are among the tree's, in order."""
    structure: Any
    entries, structure = jax.tree_util.tree_flatten(prefix, is_leaf=lambda entry: entry is None)
    try:
        parts = structure.flatten_up_to(tree)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"{option} specification must be a tree prefix of the value that it describes: {error}"
        ) from None
    pairs = [
        (x, entry) for entry, part in zip(entries, parts) for x in jax.tree_util.tree_leaves(part)
    ]
    position = 0
    for leaf in leaves:
        found = next((p for p in range(position, len(pairs)) if pairs[p][0] is leaf), None)
        position = position if found is None else found + 1
        yield None if found is None else pairs[found][1]
