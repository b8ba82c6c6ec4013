"""What a forecast says of one compile. It is plain data, which every release of JAX can import."""

import enum
from typing import NamedTuple


class ReuseOutcome(enum.Enum):
    COMPILES = "as plain JAX does"
    PREPARES = "compiles a form that later programs can share"
    SHARES = "compiles nothing"


class Prediction(NamedTuple):
    """By default it promises nothing."""

    plain: ReuseOutcome = ReuseOutcome.COMPILES  # under `reuse`
    padded: ReuseOutcome = ReuseOutcome.COMPILES  # under `reuse --pad`
    is_stored: bool = False  # for a later run
    unpadded: str | None = None  # the operation that padding refuses, and why
