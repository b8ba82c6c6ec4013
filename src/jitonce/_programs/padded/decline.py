"""Why a program is not padded."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from jitonce._compat.types import JaxprEqn
from jitonce._programs.sites import operation_and_line


class PadDeclineReason(enum.Enum):
    NO_RULE = "no rule keeps padding out of this operation"
    AXIS = "the rule for this operation does not cover the sizes that vary"
    CALLBACK = "a callback would see the padding"
    RANDOM = "only the partitionable Threefry generator gives the same bits in a longer draw"
    BOUNDARY = "it decides on a float that would round otherwise once a size is an argument"
    TYPE = "values of this type are not padded"
    OPAQUE = "it is lowered by code that may do anything"
    PLACEMENT = "it is sharded, or sets devices, layouts or compiler options"
    DONATION = "a donated argument fits no result"
    ARGUMENT = "an argument is deleted, or is donated and passed twice"
    WATCHED = "`jax_debug_nans`, `jax_debug_infs` or a transfer guard is on"
    MEMORY = "its padded form would take too much more memory"
    FAILED = "its padded form failed to compile"


class PadDecline(NamedTuple):
    """Why a program is not padded, and the operation that is to blame."""

    reason: PadDeclineReason
    operation: str
    line: str | None  # if the user's code leads to an equation that is to blame


class CannotPad(Exception):
    """Raised when a program cannot be padded.

    As it propagates, `site` collects the equations that enclose the cause, the outermost first.
    """

    def __init__(self, reason: PadDeclineReason, site: Sequence[JaxprEqn] = ()) -> None:
        self.reason, self.site = reason, list(site)

    def as_decline(self, program: str) -> PadDecline:
        return PadDecline(
            self.reason, *(operation_and_line(self.site) if self.site else (program, None))
        )


def require(condition: object, reason: PadDeclineReason = PadDeclineReason.AXIS) -> None:
    """Declines to pad the program unless `condition` holds."""
    if not condition:
        raise CannotPad(reason)
