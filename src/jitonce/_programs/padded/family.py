"""Programs that differ in sizes and data alone, and the choice of how to run the next.

The first is compiled as JAX made it. Once an axis has varied, each runs on a padded executable,
until that has cost its sizes half the time of a compile. Then those get a program of their own.
"""

import collections
import itertools
import logging
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from jitonce._compat import trace_hooks, traces, transfers
from jitonce._programs.bounded_cache import Item
from jitonce._programs.padded import decisions, memory
from jitonce._programs.padded.body import body_of
from jitonce._programs.padded.buckets import Allowance, Capacities, capacities_for
from jitonce._programs.padded.cost import CostModel
from jitonce._programs.padded.decline import NoRule, PadDecline, PadDeclineReason, require
from jitonce._programs.padded.executable import Executable
from jitonce._programs.padded.pattern import SizePattern
from jitonce._programs.padded.request import PadRequest, SplitRequest, are_usual
from jitonce._programs.program import size_families

MAX_EXECUTABLES, MAX_CALLERS, MAX_ACCOUNTS = 64, 256, 4096  # in one family
_BYTES_PER_SIZE = 2**6  # of its key and its pattern
# Of one function. JAX keeps all, but no more executables than this: it would compile again by now.
MAX_TRACES = 4096

_traces = itertools.count(1)
_log = logging.getLogger("jitonce.reuse")
_cache = trace_hooks.Cache("jitonce.pad", size_families.clear)


class Choice(NamedTuple):
    """Without a runner, the program is to be compiled for its real sizes."""

    runner: "Runner | None" = None
    has_compiled: bool = False
    refusal: PadDecline | None = None
    is_worth_a_compile: bool = False  # so it could have been padded


class SizeHistory(NamedTuple):
    """What one caller's programs have shown, for another process to start from."""

    pattern: SizePattern
    compiled: tuple[tuple[SizePattern, Capacities], ...] = ()


class HistoryStore(Protocol):
    def recall(self, reading: SplitRequest) -> SizeHistory | None: ...

    def remember(self, reading: SplitRequest, history: SizeHistory) -> None: ...


def choose(
    request: PadRequest,
    is_compiled: Callable[[], bool] = lambda: False,
    archive: HistoryStore | None = None,
) -> Choice:
    """`is_compiled` says whether JAX has an executable for the real sizes already."""
    try:
        reading = SplitRequest(request)
    except OverflowError:  # It has too many constants.
        return Choice()
    family = size_families.setdefault(reading.key, PaddedFamily())
    family.calls += 1
    choice = family.with_existing(reading) or (
        Choice() if is_compiled() else family.with_new(reading, archive)
    )
    size = _BYTES_PER_SIZE * len(reading.sizes) + sum(made.size for made in family.executables)
    if size != family.size and not family.is_retired:
        family.size = size
        size_families.put(reading.key, family)
    if choice.runner is not None and next(_traces) % (MAX_TRACES // 16) == 0:
        traces.forget_functions_over(MAX_TRACES)
    return choice


class PaddedFamily(Item):
    _executable: type[Any] = Executable

    def __init__(self) -> None:
        self.executables: tuple[Executable, ...] = ()  # replaced whole: a race costs just a compile
        self.turns: list[int] | None = None  # that its loops made in the latest call
        self._patterns: collections.OrderedDict[Hashable, SizePattern] = collections.OrderedDict()
        self._spent: collections.OrderedDict[int, float] = collections.OrderedDict()
        self._refused: tuple[SizePattern, PadDecline] | None = None
        self._is_wasteful: bool | None = None  # of memory. It is asked once, at a large size.

    def with_existing(self, reading: SplitRequest) -> Choice | None:
        """With the smallest that is there and fits, if any does."""
        for made in sorted(self.executables, key=lambda made: _volume(made.capacities)):
            real = _real_sizes(made.pattern, made.capacities, reading)
            if real is not None and Allowance(made.cost, real, self.turns).admits(made.capacities):
                if self._claims_compile(
                    reading, self.overhead(made.cost, real, made.capacities), made.cost
                ):
                    return Choice(is_worth_a_compile=True)
                return Choice(self._runner(made, reading, real))
        return None

    def with_new(self, reading: SplitRequest, archive: HistoryStore | None) -> Choice:
        """With a new executable, if an axis has varied."""
        sizes, data, caller = reading.sizes, reading.data, reading.request.caller
        history = archive and archive.recall(reading)
        earlier = self._patterns.get(caller)
        if earlier is None and history and not history.pattern.began_with(sizes):
            earlier = history.pattern
        pattern = SizePattern.of(sizes, data) if earlier is None else earlier.widened(sizes, data)
        _put(self._patterns, caller, pattern, MAX_CALLERS)
        compiled = history.compiled if history else ()
        choice = self._padded(reading, pattern, compiled)
        if choice.has_compiled:
            made = self.executables[-1]
            if any(made.pattern is p and made.capacities == c for p, c in compiled):
                return choice
            compiled = (*compiled[1 - MAX_EXECUTABLES :], (made.pattern, made.capacities))
        elif choice.refusal is not None:  # The size to blame may not vary again.
            pattern = self._patterns[caller] = SizePattern.of(sizes, data)
        if archive and (history is None or choice != Choice()):
            archive.remember(reading, SizeHistory(pattern, compiled))
        return choice

    def _padded(
        self,
        reading: SplitRequest,
        pattern: SizePattern,
        compiled: Sequence[tuple[SizePattern, Capacities]],
    ) -> Choice:
        """`compiled` is what other processes have executables for."""
        if not pattern.axes(reading.is_axis):
            return Choice()
        if self._refused is None or not self._refused[0].varies_like(pattern):
            try:
                fitting = [pair for pair in compiled if _real_sizes(*pair, reading) is not None]
                stored = min(fitting, key=lambda pair: _volume(pair[1]), default=(pattern, None))
                return self._compile(reading, *stored)
            except NoRule as error:
                self._refused = pattern, error.refusal(reading.request.name)
            except Exception:  # If the fault is the program's own, JAX raises it as it compiles.
                _log.debug(
                    "%s is not padded, after this error", reading.request.name, exc_info=True
                )
                self._refused = (
                    pattern,
                    PadDecline(PadDeclineReason.FAILED, reading.request.name, None),
                )
        return Choice(refusal=self._refused[1])

    def _compile(
        self, reading: SplitRequest, pattern: SizePattern, capacities: Capacities | None
    ) -> Choice:
        """With `capacities`, if they waste no more than an executable that is there already may."""
        body = body_of(reading.request.jaxpr, reading.outline, pattern)
        reading.check(body)
        decisions.check(body, pattern)
        cost, real = CostModel(body), reading.sizes[pattern.firsts].tolist()
        allowance = Allowance(cost, real, self.turns)
        if capacities is None or not allowance.admits(capacities):
            capacities = capacities_for(
                pattern.axes(reading.is_axis), real, pattern.samples, allowance
            )
        if self._claims_compile(reading, self.overhead(cost, real, capacities), cost):
            return Choice(is_worth_a_compile=True)
        made = self._executable(reading, pattern, body, cost, capacities)
        if made.temporaries > memory.UNNOTICED and allowance.is_large():
            if self._is_wasteful is None:
                self._is_wasteful = memory.is_too_much(made.temporaries, reading)
            require(not self._is_wasteful, PadDeclineReason.MEMORY)
        self.executables = (*self.executables[1 - MAX_EXECUTABLES :], made)
        return Choice(self._runner(made, reading, real), has_compiled=True)

    def _runner(self, made: Executable, reading: SplitRequest, real: list[int]) -> Any:
        return Runner(self, made, reading, real)

    def overhead(self, cost: CostModel, real: Sequence[int], capacities: Any) -> float:
        return cost.overhead(real, capacities, self.turns or [0] * cost.loops)

    def affords(self, account: int, overhead: float, cost: CostModel) -> bool:
        """Whether one more padded call is worth it. A first one may cost all of a compile."""
        return 2 * self._spent.get(account, 0) + overhead <= cost.compile

    def charge(self, account: int, overhead: float) -> None:
        _put(self._spent, account, self._spent.get(account, 0) + overhead, MAX_ACCOUNTS)

    def _claims_compile(self, reading: SplitRequest, overhead: float, cost: CostModel) -> bool:
        """If one is due, and then it clears the account: other data must earn theirs anew."""
        is_due = not self.affords(_account(reading), overhead, cost)
        if is_due:
            self._spent.pop(_account(reading), None)
        return is_due

    def retire(self) -> None:
        super().retire()
        self.executables = ()


class Runner:
    """Runs one traced program, padded, and counts what that costs."""

    def __init__(
        self, family: PaddedFamily, made: Executable, reading: SplitRequest, real: list[int]
    ) -> None:
        self.seconds = made.seconds  # that its executable took to make
        self._family, self._made, self._real = family, made, real
        self._run, self._account = made.bind(reading, real), _account(reading)
        self._donated = reading.request.donated
        self._overhead = family.overhead(made.cost, real, made.capacities)

    def is_wanted(self, arguments: Sequence[Any]) -> bool:
        """If it is not, `choose` must be asked again."""
        family = self._family
        is_usable = not (family.is_retired or transfers.is_watched())
        is_usable = is_usable and are_usual(arguments, self._donated)
        return is_usable and family.affords(self._account, self._overhead, self._made.cost)

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        family, made = self._family, self._made
        results, turns = self._run(arguments)
        if turns:
            family.turns = turns
            self._overhead = family.overhead(made.cost, self._real, made.capacities)
        family.calls += 1
        family.charge(self._account, self._overhead)
        return results


def _real_sizes(
    pattern: SizePattern, capacities: Capacities, reading: SplitRequest
) -> list[int] | None:
    """The value of each group, if the program fits such an executable."""
    needed = reading.sizes[pattern.firsts[list(capacities)]]
    is_too_large = (needed > list(capacities.values())).any()
    return None if is_too_large else pattern.values(reading.sizes, reading.data)


def _volume(capacities: Capacities) -> int:
    return math.prod(capacities.values())


def _account(reading: SplitRequest) -> int:
    return hash(reading.sizes.tobytes())


def _put(table: "collections.OrderedDict[Any, Any]", key: Any, value: Any, most: int) -> None:
    table[key] = value
    if len(table) > most:
        table.popitem(last=False)
