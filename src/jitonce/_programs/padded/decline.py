"""Why a program is not padded."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

from jitonce._programs.sites import named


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
    reason: PadDeclineReason
    operation: str
    line: str | None  # if the user's code leads to an equation that is to blame


class NoRule(Exception):
    """Gathers the equations around it as it leaves the interpreter, the outermost first."""

    def __init__(self, reason: PadDeclineReason, site: Sequence[Any] = ()) -> None:
        self.reason, self.site = reason, list(site)

    def refusal(self, program: str) -> PadDecline:
        return PadDecline(self.reason, *(named(self.site) if self.site else (program, None)))


def require(condition: object, reason: PadDeclineReason = PadDeclineReason.AXIS) -> None:
    if not condition:
        raise NoRule(reason)
