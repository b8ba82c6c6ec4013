"""Timings through many releases. Each is a ratio to one reference release, taken in turns."""

import dataclasses
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from jitonce import _files
from jitonce._errors import InputError
from jitonce.harness import judge
from jitonce.harness.intervals import Ratio
from jitonce.harness.stored import release_order
from jitonce.harness.verdicts import Comparison, KeyComparison, Skip

FORMAT = 1
KEYS = ("compile_s", "warm_step_s")
DEFAULT_BUDGET = {"small": 15.0, "large": 120.0}
# The least factor between two neighbouring points that is listed as a change.
NOTABLE = 1.5


class Series(NamedTuple):
    """Names one timing of one variant, which is followed through the releases."""

    scenario: str
    variant: str
    size: str
    key: str


class Jump(NamedTuple):
    """A notable change in a series between two neighbouring releases."""

    series: Series
    before: str
    after: str
    ratio: float


@dataclass
class ReleaseHistory:
    """What `jitonce history` has found: each release's comparison with the reference."""

    reference: str
    points: dict[str, Comparison] = field(default_factory=dict)  # A is always the reference
    skipped: dict[str, str] = field(default_factory=dict)  # release -> why

    @property
    def releases(self) -> list[str]:
        return sorted([self.reference, *self.points], key=release_order)

    @property
    def has_timings(self) -> bool:
        return any(comparison.has_timings for comparison in self.points.values())

    @property
    def has_failures(self) -> bool:
        return any(comparison.has_failures for comparison in self.points.values())

    def ratios(self) -> dict[Series, dict[str, Ratio]]:
        """Returns each series' ratios in release order. One sample is its own interval."""
        found: dict[Series, dict[str, Ratio]] = {}
        for release, comparison in self.points.items():
            for row in comparison.comparisons:
                if row.key in KEYS and row.ratio:
                    series = Series(row.scenario, row.variant, row.size, row.key)
                    found.setdefault(series, {self.reference: Ratio(1, 1, 1)})
                    found[series][release] = row.interval or Ratio(row.ratio, row.ratio, row.ratio)
        return {
            series: {release: points[release] for release in self.releases if release in points}
            for series, points in sorted(found.items())
        }

    def jumps(self) -> Iterator[Jump]:
        for series, points in self.ratios().items():
            for (before, old), (after, new) in itertools.pairwise(points.items()):
                step = Ratio(new.value / old.value, new.low / old.high, new.high / old.low)
                if judge.is_a_change(step) and not 1 / NOTABLE < step.value < NOTABLE:
                    yield Jump(series, before, after, step.value)

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **dataclasses.asdict(self)}, indent=1) + "\n"


def read(path: Path) -> ReleaseHistory:
    document = _files.read_json(path)
    if not (isinstance(document, dict) and {"reference", "points"} <= document.keys()):
        raise InputError(f"{path}: not a file of `jitonce history --json`")
    if document.get("format") != FORMAT:
        text = f"has format {document.get('format')!r}, and this jitonce reads {FORMAT}"
        raise InputError(f"{path}: {text}")
    try:
        points = {
            release: Comparison(
                (dict(found["sides"][0]), dict(found["sides"][1])),
                found["threshold"],
                [KeyComparison(**row) for row in found["comparisons"]],
                [Skip(**skip) for skip in found["skipped"]],
            )
            for release, found in document["points"].items()
        }
        history = ReleaseHistory(str(document["reference"]), points, dict(document["skipped"]))
        list(history.jumps())
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path}: a damaged history ({error!r})") from None
    return history
