"""A call as it is read at one time, and the cache keys that follow from that."""

from collections.abc import Sequence

from jitonce._capture.facts import ReadOptions
from jitonce._capture.node import most_severe
from jitonce._jit import cache
from jitonce._jit.call import Call, read_call
from jitonce._jit.identity import identity_keys_of
from jitonce._programs.tokens import Token


class CallState:
    """The graph and the leaves of a call, as read before or after it is traced."""

    def __init__(self, call: Call, read_options: ReadOptions) -> None:
        self.call, self.read_options = call, read_options
        self.has_own_options = read_options != ReadOptions()
        self.graph = graph = read_call(call, read_options)
        self.passed = graph.passed_leaves()
        self.leaves = (*graph.at(graph.captured), *self.passed)
        self.impurity = most_severe(graph.impurities)
        self._identity_keys: dict[int, Token] | None = None
        self._signature: cache.CallSignature | None = None

    @property
    def identity_keys(self) -> dict[int, Token]:
        if self._identity_keys is None:
            self._identity_keys = identity_keys_of(self.graph)
        return self._identity_keys

    @property
    def signature(self) -> cache.CallSignature:
        if self._signature is None:
            self._signature = cache.signature_of(self.leaves)
        return self._signature

    def key(self, is_kept: bool) -> cache.EntryKey:
        """The key for this very function if `is_kept`, and else for all of equal value."""
        identity_keys = tuple(self.identity_keys.values()) if is_kept else None
        return cache.EntryKey(self.graph.key, self.call.options.key, identity_keys)


def are_same(left: Sequence[object], right: Sequence[object]) -> bool:
    """Whether two sequences hold the very same objects."""
    return len(left) == len(right) and all(a is b for a, b in zip(left, right))
