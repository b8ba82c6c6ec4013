"""What a bisection has found, as plain data."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from jitonce.harness.releases import pins
from jitonce.harness.releases.cache import Environment, Supplier
from jitonce.harness.upgrades.search import Change, Search, Shape
from jitonce.harness.verdicts import Comparison, Outcome

FORMAT = 1


def link(change: Change) -> str:
    return f"https://github.com/jax-ml/jax/compare/jax-v{change.before}...jax-v{change.after}"


@dataclass
class Finding:
    search: Search
    environments: dict[str, Environment]  # of the releases that were compared
    ends: Outcome | None  # every key between the two ends; none for a script

    @classmethod
    def of(cls, search: Search, supplier: Supplier, ends: Outcome | None) -> "Finding":
        used = {release for span in search.measured for release in span}
        return cls(search, {release: supplier.get(release) for release in used}, ends)

    @property
    def shape(self) -> Shape:
        return self.search.shape

    @property
    def is_regression(self) -> bool:
        return self.shape != "none" and self.search.whole.size > 0

    @property
    def skipped(self) -> dict[str, str]:
        found = self.search.skipped
        return {release: found[release] for release in self.search.releases if release in found}

    @property
    def other_keys(self) -> list[Comparison]:
        """Those that differ between the ends, and were not bisected."""
        chosen = self.search.whole.row
        return [
            row
            for row in (self.ends.comparisons if self.ends else ())
            if row.verdict not in ("same", "undecided")
            and (row.variant, row.key) != (chosen.variant, chosen.key)
        ]

    def also_changed(self, change: Change) -> dict[str, tuple[str, str]]:
        """What else has another version on the two sides of a step, and so may be its cause."""
        old, new = (_versions(self.environments[r]) for r in (change.before, change.after))
        both = (name for name in old if name in new and name not in ("jax", "jaxlib"))
        return {name: (old[name], new[name]) for name in both if old[name] != new[name]}

    def to_json(self) -> str:
        search, culprit = self.search, self.search.culprit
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
                {**_flat(step), "link": link(step), "also_changed": self.also_changed(step)}
                for step in search.steps
            ],
            "measured": list(map(_flat, search.measured.values())),
            "ends": self.ends and dataclasses.asdict(self.ends),
        }
        return json.dumps(document, indent=1) + "\n"


def _flat(change: Change) -> dict[str, Any]:
    return {"before": change.before, "after": change.after, **dataclasses.asdict(change.row)}


def _versions(environment: Environment) -> dict[str, str]:
    found = {pins.name_in(pin): pin.partition("==")[2] for pin in environment.pins if "==" in pin}
    return {"Python": environment.python_version, **found}
