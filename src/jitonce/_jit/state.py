"""A call as it reads at one moment, and the keys that follow from that."""

from collections.abc import Sequence
from typing import Any

from jitonce._capture.facts import ReadOptions
from jitonce._capture.node import gravest
from jitonce._jit import cache
from jitonce._jit.call import Call, read_call
from jitonce._jit.identity import anchors_of
from jitonce._programs.tokens import Token


class State:
    def __init__(self, call: Call, reading: ReadOptions) -> None:
        self.call, self.reading = call, reading
        self.is_special = reading != ReadOptions()
        self.graph = graph = read_call(call, reading)
        self.passed = graph.passed_leaves()
        self.leaves = (*graph.at(graph.captured), *self.passed)
        self.doubt = gravest(graph.doubts)
        self._anchors: dict[int, Token] | None = None
        self._signature: cache.Signature | None = None

    @property
    def anchors(self) -> dict[int, Token]:
        if self._anchors is None:
            self._anchors = anchors_of(self.graph)
        return self._anchors

    @property
    def signature(self) -> cache.Signature:
        if self._signature is None:
            self._signature = cache.signature_of(self.leaves)
        return self._signature

    def key(self, is_kept: bool) -> cache.EntryKey:
        """The key for this very function if `is_kept`, and else for all of equal value."""
        anchors = tuple(self.anchors.values()) if is_kept else None
        return cache.EntryKey(self.graph.key, self.call.options.key, anchors)


def are_same(left: Sequence[Any], right: Sequence[Any]) -> bool:
    return len(left) == len(right) and all(a is b for a, b in zip(left, right))
