"""What a bisection has found, as plain data."""

import dataclasses
import json
from dataclasses import dataclass

from jitonce.harness.releases import pins
from jitonce.harness.releases.cache import ReleaseEnvironment
from jitonce.harness.upgrades.points import Points, Releases
from jitonce.harness.upgrades.search import ChangeShape, Search, Transition
from jitonce.harness.verdicts import Comparison, KeyComparison

FORMAT = 1


@dataclass
class Bisection:
    """A finished search, with the searches of its merged branches, as reports and JSON show it."""

    search: Search
    points: Points
    environments: dict[str, ReleaseEnvironment]  # of the releases that were compared
    ends: Comparison | None  # every key between the two ends; none for a script

    @classmethod
    def of(cls, search: Search, points: Points, ends: Comparison | None) -> "Bisection":
        if not isinstance(points, Releases):
            return cls(search, points, {}, ends)
        used = {release for span in search.measured for release in span}
        return cls(search, points, {r: points.supplier.get(r) for r in used}, ends)

    @property
    def shape(self) -> ChangeShape:
        return _innermost(self.search).shape

    @property
    def culprit(self) -> Transition | None:
        return _innermost(self.search).culprit

    @property
    def blamed_steps(self) -> list[Transition]:
        """The steps that the report blames: the culprit, or else all that were not undone."""
        return [self.culprit] if self.culprit else _steps(self.search, only_lasting=True)

    @property
    def steps(self) -> list[Transition]:
        return _steps(self.search, only_lasting=False)

    @property
    def is_regression(self) -> bool:
        return self.shape != "none" and self.search.whole.size > 0

    @property
    def skipped(self) -> dict[str, str]:
        found = self.search.skipped
        return {point: found[point] for point in (*self.search.points, *found) if point in found}

    @property
    def other_keys(self) -> list[KeyComparison]:
        """The rows that differ between the ends, and were not bisected."""
        chosen = self.search.whole.row
        return [
            row
            for row in (self.ends.comparisons if self.ends else ())
            if row.has_changed and (row.variant, row.key) != (chosen.variant, chosen.key)
        ]

    def link(self, transition: Transition) -> str | None:
        if not isinstance(self.points, Releases):
            return None
        tags = f"jax-v{transition.before}...jax-v{transition.after}"
        return f"https://github.com/jax-ml/jax/compare/{tags}"

    def also_changed(self, transition: Transition) -> dict[str, tuple[str, str]]:
        """What else has another version on the two sides of a step, and so may be its cause."""
        if not self.environments:
            return {}
        old, new = (_versions(self.environments[r]) for r in (transition.before, transition.after))
        both = (name for name in old if name in new and name not in ("jax", "jaxlib"))
        return {name: (old[name], new[name]) for name in both if old[name] != new[name]}

    def to_json(self) -> str:
        search, culprit = self.search, self.culprit
        document = {
            "format": FORMAT,
            "before": culprit and culprit.before,
            "after": culprit and culprit.after,
            "key": search.whole.row.key,
            "skipped": list(self.skipped),
            "shape": self.shape,
            "is_regression": self.is_regression,
            "reasons": self.skipped,
            "steps": [
                {**_flat(step), "link": self.link(step), "also_changed": self.also_changed(step)}
                for step in self.steps
            ],
            "measured": list(map(_flat, search.measured.values())),
            "ends": self.ends and dataclasses.asdict(self.ends),
        }
        return json.dumps(document, indent=1) + "\n"


def _innermost(search: Search) -> Search:
    """Returns the search of the merged branch that has the whole change, or else `search`."""
    inner = search.culprit and search.branches.get((search.culprit.before, search.culprit.after))
    return _innermost(inner) if inner else search


def _steps(search: Search, only_lasting: bool) -> list[Transition]:
    """Returns a search's steps, with those inside a merged branch in place of its merge."""
    found = []
    for step in search.lasting if only_lasting else search.steps:
        inner = search.branches.get((step.before, step.after))
        found += (inner and _steps(inner, only_lasting)) or [step]
    return found


def _flat(transition: Transition) -> dict[str, object]:
    return {
        "before": transition.before,
        "after": transition.after,
        **dataclasses.asdict(transition.row),
    }


def _versions(environment: ReleaseEnvironment) -> dict[str, str]:
    found = {pins.name_in(pin): pin.partition("==")[2] for pin in environment.pins if "==" in pin}
    return {"Python": environment.python_version, **found}
