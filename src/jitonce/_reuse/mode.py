"""What a handle asks for."""

import enum


class Mode(enum.IntEnum):
    """Among the handles that are open, the highest holds."""

    DEFAULT = enum.auto()
    PAD = enum.auto()
    EXACT = enum.auto()

    @classmethod
    def of(cls, exact: bool, pad: bool) -> "Mode":
        return cls.EXACT if exact else cls.PAD if pad else cls.DEFAULT
