"""Splits an outline into its sizes, and a key that leaves them out."""

import itertools
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jitonce._compat import jaxprs
from jitonce._programs.outline import Outline
from jitonce._programs.tokens import Equal, Key


class Sizes(NamedTuple):
    """All the sizes in a program, and a key for the rest of its structure."""

    key: Key
    # The axes of the outline's types, the numbers of its parameters, and then each inner jaxpr's.
    numbers: np.ndarray
    is_axis: np.ndarray  # for each number, whether it is an array's size and not a parameter


def sizes_of(outline: Outline) -> Sizes:
    found: dict[Outline, Sizes] = {}
    kinds: dict[int, Hashable] = {}
    for part in outline.each():
        for aval in part.types:
            if id(aval) not in kinds:
                kinds[id(aval)] = _without_sizes(aval)
        axes = list(itertools.chain.from_iterable(map(shape_of, part.types)))
        own = np.array([*axes, *flattened([sized.value for sized in part.sized])], np.int64)
        inner = [found[each.outline] for each in part.inner]
        key = Key(
            part.skeleton,
            *[kinds[id(aval)] for aval in part.types],
            *part.contexts,
            *map(Equal, part.parameters.objects),
            *[sizes.key for sizes in inner],
        )
        numbers = np.concatenate([own, *[sizes.numbers for sizes in inner]])
        is_axis = np.arange(len(own)) < len(axes)
        found[part] = Sizes(key, numbers, np.concatenate([is_axis, *[s.is_axis for s in inner]]))
    return found[outline]


def shape_of(aval: object) -> tuple[int, ...]:
    return getattr(aval, "shape", ())


def flattened(value: Any) -> Iterator[object]:
    """The numbers in a parameter. A type stands for its shape."""
    if isinstance(value, (tuple, list)):
        for item in value:
            yield from flattened(item)
    elif jaxprs.is_array_aval(value):
        yield from value.shape
    else:
        yield value


def _without_sizes(aval: Any) -> Hashable:
    """A type without its sizes. 0 and 1 are kept, since such an axis is empty or broadcasts."""
    if not jaxprs.is_array_aval(aval):
        return aval
    shape = tuple([min(size, 2) for size in aval.shape])
    return shape, aval.dtype, aval.weak_type, aval.sharding, aval.memory_space
