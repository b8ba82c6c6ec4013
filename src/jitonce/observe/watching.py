"""`watch`: is it recompiling, where, and why?"""

import dataclasses
import json
import linecache
import os
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jitonce._errors import RecompileError

if TYPE_CHECKING:
    from jitonce.observe.history import Finding

FORMAT = 1
_SHOWN = 10  # sites in a report
_NAMED = 5  # eager operations of one line


@dataclass
class Recompile:
    """The recompiles at one site for one cause."""

    function: str
    file: str
    line: int
    cause: str
    path: str | None
    before: str | None
    after: str | None
    count: int
    seconds: float
    advice: str
    scenario: str | None

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __str__(self) -> str:
        is_below = self.file.startswith(os.path.join(os.getcwd(), ""))
        where = f"{os.path.relpath(self.file) if is_below else self.file}:{self.line}"
        lines = [f"{where}: {self.function} recompiled {_times(self.count)}, {_time(self.seconds)}"]
        if code := linecache.getline(self.file, self.line).strip():
            lines.append(f"    {code}")
        lines.append(f"  cause:  {self.cause}" + (f", in {self.path}" if self.path else ""))
        lines += [f"  before: {self.before}"] * (self.before is not None)
        lines += [f"  after:  {self.after}"] * (self.after is not None)
        lines += textwrap.wrap(
            self.advice, 96, initial_indent="  repair: ", subsequent_indent=" " * 10
        )
        lines += [f"  see:    jitonce run {self.scenario}"] * (self.scenario is not None)
        return "\n".join(lines)


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Watch:
    """What `jitonce.watch()` has seen, in every thread. It can be read while it is open.

    `compiles` counts every program that was compiled, or loaded from JAX's disk cache.
    """

    def __init__(self, max_recompiles: int | None = None, remember_earlier: bool = True) -> None:
        if max_recompiles is not None and (type(max_recompiles) is not int or max_recompiles < 0):
            raise ValueError(
                f"max_recompiles must be a whole number, 0 or more, not {max_recompiles!r}"
            )
        self.max_recompiles = max_recompiles
        self.compiles = 0
        self.seconds = 0.0
        self._remember_earlier = remember_earlier
        self._entries: dict[tuple[Any, ...], Recompile] = {}
        self._leads: dict[tuple[Any, ...], int] = {}
        self._is_open = False

    @property
    def recompiles(self) -> list[Recompile]:
        """One entry for each site and cause, costliest first."""
        return sorted(self._entries.copy().values(), key=lambda entry: -entry.seconds)

    @property
    def count(self) -> int:
        """The number of recompiles, over all entries."""
        return sum(entry.count for entry in self.recompiles)

    @property
    def is_over_budget(self) -> bool:
        return self.max_recompiles is not None and self.count > self.max_recompiles

    def __enter__(self) -> "Watch":
        from jitonce.observe import tracker  # imports JAX, which making a watch must not

        if self._is_open:
            raise RuntimeError("this watch is open already: call jitonce.watch() again to nest")
        tracker.subscribe(self._note, self._remember_earlier)
        self._is_open = True
        return self

    def __exit__(self, error_type: object = None, *_: object) -> None:
        self.close()
        if error_type is None and self.is_over_budget:
            raise RecompileError(str(self))

    def close(self) -> None:
        """Stops watching, without holding the budget."""
        if self._is_open:
            from jitonce.observe import tracker

            tracker.unsubscribe(self._note)
            self._is_open = False

    def _note(self, seconds: float, findings: "list[Finding]") -> None:
        self.compiles += 1
        self.seconds += seconds
        for found in findings:
            # One line of eager code is one site, however many operations it takes.
            key = found.file, found.line, found.change.cause, found.is_eager or found.function
            if found.count or key in self._entries:
                self._add(key, found)

    def _add(self, key: tuple[Any, ...], found: "Finding") -> None:
        from jitonce.observe.advice import advise

        first = Recompile(
            found.function, found.file, found.line, *found.change, 0, 0.0, *advise(found)
        )
        entry = self._entries.setdefault(key, first)
        entry.count += found.count
        entry.seconds += found.seconds
        names = entry.function.split(", ")
        if found.function not in names and found.is_eager and len(names) < _NAMED:
            entry.function += f", {found.function}"
        # A running majority vote, so that the path shown is the one that is mostly to blame.
        self._leads[key] = self._leads.get(key, 0) + (1 if first.path == entry.path else -1)
        if self._leads[key] < 0:
            self._leads[key] = 1
            entry.path, entry.before, entry.after = first.path, first.before, first.after
            entry.advice, entry.scenario = first.advice, first.scenario

    def to_json(self) -> str:
        entries = [dataclasses.asdict(entry) for entry in self.recompiles]
        document = {"format": FORMAT, "compiles": self.compiles, "recompiles": entries}
        return json.dumps(document, indent=1) + "\n"

    def __str__(self) -> str:
        entries, total = self.recompiles, _counted(self.compiles, "compile")
        if not entries:
            return f"jitonce: no recompiles ({total}, {_time(self.seconds)})."
        lost = _time(sum(entry.seconds for entry in entries))
        head = f"jitonce: {lost} lost to {_counted(self.count, 'recompile')}, of {total} in all."
        head += f" The budget is {self.max_recompiles}." * self.is_over_budget
        more = [f"... and {len(entries) - _SHOWN} cheaper sites."] * (len(entries) > _SHOWN)
        return "\n\n".join([head, *map(str, entries[:_SHOWN]), *more])

    __repr__ = __str__  # for a notebook cell that ends in it


def watch(max_recompiles: int | None = None) -> Watch:
    """Watches a block of unchanged JAX code, and explains each recompile in it.

    >>> double = jax.jit(lambda x: 2 * x)
    >>> with jitonce.watch() as seen:
    ...     results = [double(np.ones(n)) for n in (3, 3, 4)]
    >>> [(entry.function, entry.count) for entry in seen.recompiles]
    [('<lambda>', 1)]

    With `max_recompiles`, leaving the block raises `RecompileError` if there were more.
    """
    return Watch(max_recompiles)
