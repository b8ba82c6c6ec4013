"""Which sizes and data have varied among programs of one structure."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jitonce._programs import family
from jitonce._programs.data import Datum

MAX_SAMPLES = 8


class SizePattern(NamedTuple):
    """Which sizes and data have varied among the programs seen so far.

    Sizes that have always been equal to each other form one group, and are passed as one argument.
    """

    groups: np.ndarray  # for each size, the number of its group
    firsts: np.ndarray  # for each group, the index of its first size. They ascend.
    varies: np.ndarray  # for each group, whether it has varied
    samples: np.ndarray  # the groups' values in the first program, and in the latest few
    data: family.DataPattern

    @classmethod
    def of(cls, sizes: np.ndarray, data: Sequence[Datum]) -> "SizePattern":
        """The pattern of a single program, in which nothing varies."""
        groups, firsts = _grouped(sizes)
        varies = np.zeros(len(firsts), bool)
        return cls(groups, firsts, varies, sizes[firsts][None], family.initial_pattern(data))

    def values(self, sizes: np.ndarray, data: Sequence[Datum]) -> list[int] | None:
        """The value of each group, or None if the program does not fit."""
        values = np.where(self.varies, sizes[self.firsts], self.samples[0])
        fits = np.array_equal(values[self.groups], sizes) and family.fits(self.data, data)
        return values.tolist() if fits else None

    def widened(self, sizes: np.ndarray, data: Sequence[Datum]) -> "SizePattern":
        """A pattern that fits this program, and all that this one fits."""
        groups, firsts = _grouped(_grouped(sizes)[0] * len(self.firsts) + self.groups)
        old, values = self.groups[firsts], sizes[firsts]
        samples = self.samples[:, old]
        varies = self.varies[old] | (samples[0] != values)
        if not (samples == values).all(axis=1).any():
            samples = np.vstack([samples[:1], samples[1:][2 - MAX_SAMPLES :], values])
        return SizePattern(groups, firsts, varies, samples, family.widened(self.data, data))

    def began_with(self, sizes: np.ndarray) -> bool:
        """Whether these are the first program's sizes. That one was compiled as JAX made it."""
        return np.array_equal(self.samples[0][self.groups], sizes)

    def axes(self, is_axis: np.ndarray) -> list[int]:
        """The groups that vary and are some array's size."""
        return [group for group in np.unique(self.groups[is_axis]).tolist() if self.varies[group]]

    def varies_like(self, other: "SizePattern") -> bool:
        """Whether the same sizes vary in both patterns."""
        return np.array_equal(self.varies[self.groups], other.varies[other.groups])


def _grouped(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Groups equal values, in order. Gives each value's group, and each group's first index."""
    _, firsts, groups = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[groups], np.sort(firsts)
