"""What a handle asks for."""

import enum


class ReuseMode(enum.IntEnum):
    """Among the handles that are open, the highest holds."""

    DEFAULT = enum.auto()
    PAD = enum.auto()
    EXACT = enum.auto()

    @classmethod
    def of(cls, exact: bool, pad: bool) -> "ReuseMode":
        return cls.EXACT if exact else cls.PAD if pad else cls.DEFAULT
