"""The modes that `reuse` can run in."""

import enum


class ReuseMode(enum.IntEnum):
    """What a handle asks for. Among the handles that are open, the highest value wins."""

    DEFAULT = enum.auto()
    PAD = enum.auto()
    EXACT = enum.auto()

    @classmethod
    def of(cls, exact: bool, pad: bool) -> "ReuseMode":
        return cls.EXACT if exact else cls.PAD if pad else cls.DEFAULT
