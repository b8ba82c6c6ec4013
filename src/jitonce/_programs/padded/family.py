"""Keeps track of programs that differ only in sizes and data, and chooses how to run the next.

The first is compiled as JAX made it. Once an axis has varied, each runs on a padded executable.
When padding has cost one set of sizes half the time of a compile, they get a program of their own.
"""

import collections
import itertools
import logging
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import jax

from jitonce._compat import trace_hooks, traces, transfers
from jitonce._programs.bounded_cache import CacheItem
from jitonce._programs.padded import memory, rounding
from jitonce._programs.padded.body import body_of
from jitonce._programs.padded.buckets import Capacities, PaddingBudget, capacities_for
from jitonce._programs.padded.cost import ByGroup, CostModel
from jitonce._programs.padded.decline import CannotPad, PadDecline, PadDeclineReason, require
from jitonce._programs.padded.executable import PaddedExecutable
from jitonce._programs.padded.pattern import SizePattern
from jitonce._programs.padded.request import PadRequest, SplitRequest, are_plain_arguments
from jitonce._programs.program import size_families

MAX_EXECUTABLES, MAX_CALLERS, MAX_SIZE_KEYS = 64, 256, 4096  # in one family
_BYTES_PER_SIZE = 2**6  # what each size adds to a family's key and pattern
# The most traces to keep of one function. JAX keeps them all, but keeps no more executables than
# this, so it would compile again by now.
MAX_TRACES = 4096

_K = TypeVar("_K")
_V = TypeVar("_V")

_traces = itertools.count(1)
_log = logging.getLogger("jitonce.reuse")
_cache = trace_hooks.ClearCachesHook("jitonce.pad", size_families.clear)


class PadChoice(NamedTuple):
    """How to run a program: padded, by `runner`, or if that is None compiled for its real sizes."""

    runner: "PaddedRunner | None" = None
    has_compiled: bool = False
    decline: PadDecline | None = None
    is_worth_a_compile: bool = False  # It could be padded, but compiling its sizes costs less.


class SizeHistory(NamedTuple):
    """The sizes and capacities of one caller's programs, for another process to start from."""

    pattern: SizePattern
    compiled: tuple[tuple[SizePattern, Capacities], ...] = ()


class HistoryStore(Protocol):
    """Keeps a `SizeHistory` between processes."""

    def recall(self, split: SplitRequest, /) -> SizeHistory | None: ...

    def remember(self, split: SplitRequest, history: SizeHistory, /) -> None: ...


def choose(
    request: PadRequest,
    is_compiled: Callable[[], bool] = lambda: False,
    store: HistoryStore | None = None,
) -> PadChoice:
    """Chooses whether to run a program padded, and compiles a padded executable if one is needed.

    `is_compiled` says whether JAX has an executable for the real sizes already.
    """
    try:
        split = SplitRequest(request)
    except OverflowError:  # It has too many constants.
        return PadChoice()
    family = size_families.setdefault(split.key, PaddedFamily())
    family.calls += 1
    choice = family.with_existing(split) or (
        PadChoice() if is_compiled() else family.with_new(split, store)
    )
    size = _BYTES_PER_SIZE * len(split.sizes) + sum(each.size for each in family.executables)
    if size != family.size and not family.is_retired:
        family.size = size
        size_families.put(split.key, family)
    if choice.runner is not None and next(_traces) % (MAX_TRACES // 16) == 0:
        traces.forget_functions_over(MAX_TRACES)
    return choice


class PaddedFamily(CacheItem):
    """The padded executables of programs that differ only in sizes and data."""

    _executable: type[Any] = PaddedExecutable  # A forecast only traces, so it uses `PaddedTrace`.

    def __init__(self) -> None:
        # It is replaced whole, so a race costs just a compile.
        self.executables: tuple[PaddedExecutable, ...] = ()
        self.iterations: list[int] | None = None  # of each `while` loop, in the latest call
        self._patterns: collections.OrderedDict[Hashable, SizePattern] = collections.OrderedDict()
        # The seconds that padding has cost so far, for each set of real sizes.
        self._spent: collections.OrderedDict[int, float] = collections.OrderedDict()
        self._declined: tuple[SizePattern, PadDecline] | None = None
        self._wastes_memory: bool | None = None  # It is checked once, at a large size.

    def with_existing(self, split: SplitRequest) -> PadChoice | None:
        """Chooses the smallest existing executable that fits. None if none does."""
        for executable in sorted(self.executables, key=lambda each: _volume(each.capacities)):
            cost, capacities = executable.cost, executable.capacities
            real = _real_sizes(executable.pattern, capacities, split)
            if real is not None and PaddingBudget(cost, real, self.iterations).admits(capacities):
                if self._is_due_a_compile(split, self.overhead(cost, real, capacities), cost):
                    return PadChoice(is_worth_a_compile=True)
                return PadChoice(self._runner(executable, split, real))
        return None

    def with_new(self, split: SplitRequest, store: HistoryStore | None) -> PadChoice:
        """Records the sizes, and compiles a new padded executable if an axis has varied."""
        sizes, data, caller = split.sizes, split.data, split.request.caller
        history = store and store.recall(split)
        earlier = self._patterns.get(caller)
        if earlier is None and history and not history.pattern.began_with(sizes):
            earlier = history.pattern
        pattern = SizePattern.of(sizes, data) if earlier is None else earlier.widened(sizes, data)
        _put(self._patterns, caller, pattern, MAX_CALLERS)
        compiled = history.compiled if history else ()
        choice = self._padded(split, pattern, compiled)
        if choice.has_compiled:
            newest = self.executables[-1]
            if any(newest.pattern is p and newest.capacities == c for p, c in compiled):
                return choice
            compiled = (*compiled[1 - MAX_EXECUTABLES :], (newest.pattern, newest.capacities))
        elif choice.decline is not None:  # The size to blame may not vary again.
            pattern = self._patterns[caller] = SizePattern.of(sizes, data)
        if store and (history is None or choice != PadChoice()):
            store.remember(split, SizeHistory(pattern, compiled))
        return choice

    def _padded(
        self,
        split: SplitRequest,
        pattern: SizePattern,
        compiled: Sequence[tuple[SizePattern, Capacities]],
    ) -> PadChoice:
        """Tries to pad the program. `compiled` is what other processes have executables for."""
        if not pattern.axes(split.is_axis):
            return PadChoice()
        if self._declined is None or not self._declined[0].varies_like(pattern):
            try:
                fitting = [pair for pair in compiled if _real_sizes(*pair, split) is not None]
                stored = min(fitting, key=lambda pair: _volume(pair[1]), default=(pattern, None))
                return self._compile(split, *stored)
            except CannotPad as error:
                self._declined = pattern, error.as_decline(split.request.name)
            except Exception:  # If the fault is the program's own, JAX raises it as it compiles.
                _log.debug("%s is not padded, after this error", split.request.name, exc_info=True)
                self._declined = (
                    pattern,
                    PadDecline(PadDeclineReason.FAILED, split.request.name, None),
                )
        return PadChoice(decline=self._declined[1])

    def _compile(
        self, split: SplitRequest, pattern: SizePattern, capacities: Capacities | None
    ) -> PadChoice:
        """Compiles a padded executable, with `capacities` if the budget admits them.

        They may waste as much as those of an executable that exists already.
        """
        body = body_of(split.request.jaxpr, split.outline, pattern)
        split.check(body)
        rounding.check(body, pattern)
        cost, real = CostModel(body), split.sizes[pattern.firsts].tolist()
        budget = PaddingBudget(cost, real, self.iterations)
        if capacities is None or not budget.admits(capacities):
            capacities = capacities_for(pattern.axes(split.is_axis), real, pattern.samples, budget)
        if self._is_due_a_compile(split, self.overhead(cost, real, capacities), cost):
            return PadChoice(is_worth_a_compile=True)
        executable = self._executable(split, pattern, body, cost, capacities)
        if executable.temporaries > memory.NEGLIGIBLE_BYTES and budget.is_large():
            if self._wastes_memory is None:
                self._wastes_memory = memory.is_too_much(executable.temporaries, split)
            require(not self._wastes_memory, PadDeclineReason.MEMORY)
        self.executables = (*self.executables[1 - MAX_EXECUTABLES :], executable)
        return PadChoice(self._runner(executable, split, real), has_compiled=True)

    def _runner(self, executable: PaddedExecutable, split: SplitRequest, real: list[int]) -> Any:
        return PaddedRunner(self, executable, split, real)

    def overhead(self, cost: CostModel, real: Sequence[int], capacities: ByGroup) -> float:
        return cost.overhead(real, capacities, self.iterations or [0] * cost.loops)

    def affords(self, sizes_key: int, overhead: float, cost: CostModel) -> bool:
        """Whether one more padded call beats compiling. The first may cost a whole compile."""
        return 2 * self._spent.get(sizes_key, 0) + overhead <= cost.compile

    def charge(self, sizes_key: int, overhead: float) -> None:
        """Adds the overhead of one padded call to the total for its sizes."""
        _put(self._spent, sizes_key, self._spent.get(sizes_key, 0) + overhead, MAX_SIZE_KEYS)

    def _is_due_a_compile(self, split: SplitRequest, overhead: float, cost: CostModel) -> bool:
        """Whether these sizes are due a compile of their own.

        If so their total is reset, so that the same sizes with other data start from zero.
        """
        is_due = not self.affords(_sizes_key(split), overhead, cost)
        if is_due:
            self._spent.pop(_sizes_key(split), None)
        return is_due

    def retire(self) -> None:
        super().retire()
        self.executables = ()


class PaddedRunner:
    """Runs one traced program on a padded executable, and adds up what the padding costs."""

    def __init__(
        self,
        family: PaddedFamily,
        executable: PaddedExecutable,
        split: SplitRequest,
        real: list[int],
    ) -> None:
        self.seconds = executable.seconds  # how long its executable took to compile
        self._family, self._executable, self._real = family, executable, real
        self._run, self._sizes_key = executable.bind(split, real), _sizes_key(split)
        self._donated = split.request.donated
        self._overhead = family.overhead(executable.cost, real, executable.capacities)

    def is_wanted(self, arguments: Sequence[object]) -> bool:
        """Whether this runner should take the call. If not, `choose` must be asked again."""
        family = self._family
        is_usable = not (family.is_retired or transfers.is_watched())
        is_usable = is_usable and are_plain_arguments(arguments, self._donated)
        return is_usable and family.affords(self._sizes_key, self._overhead, self._executable.cost)

    def __call__(self, arguments: Sequence[object]) -> list[jax.Array]:
        family, executable = self._family, self._executable
        results, iterations = self._run(arguments)
        if iterations:
            family.iterations = iterations
            self._overhead = family.overhead(executable.cost, self._real, executable.capacities)
        family.calls += 1
        family.charge(self._sizes_key, self._overhead)
        return results


def _real_sizes(
    pattern: SizePattern, capacities: Capacities, split: SplitRequest
) -> list[int] | None:
    """The size of each group, or None if the program does not fit the pattern and capacities."""
    needed = split.sizes[pattern.firsts[list(capacities)]]
    is_too_large = (needed > list(capacities.values())).any()
    return None if is_too_large else pattern.values(split.sizes, split.data)


def _volume(capacities: Capacities) -> int:
    return math.prod(capacities.values())


def _sizes_key(split: SplitRequest) -> int:
    return hash(split.sizes.tobytes())


def _put(table: collections.OrderedDict[_K, _V], key: _K, value: _V, most: int) -> None:
    """Sets an entry, and drops the oldest if there are more than `most`."""
    table[key] = value
    if len(table) > most:
        table.popitem(last=False)
