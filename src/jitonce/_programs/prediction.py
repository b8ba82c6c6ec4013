"""The result of `forecast`, as plain data that can be imported under every release of JAX."""

import enum
from typing import NamedTuple


class ReuseOutcome(enum.Enum):
    """What `reuse` would do with one program."""

    COMPILES = "as plain JAX does"
    PREPARES = "compiles a form that later programs can share"
    SHARES = "compiles nothing"


class Prediction(NamedTuple):
    """What `reuse` would have done instead of one compile. The defaults promise no saving."""

    plain: ReuseOutcome = ReuseOutcome.COMPILES  # under `reuse`
    padded: ReuseOutcome = ReuseOutcome.COMPILES  # under `reuse --pad`
    is_stored: bool = False  # for a later run
    unpadded: str | None = None  # the operation that padding declines, and why
