"""The exceptions and warnings that jitonce raises."""


class CaptureError(ValueError):
    """What a callable captures cannot be handled in a way that keeps plain JAX's result."""


class RecompileError(AssertionError):
    """A block of code recompiled more often than its budget allows."""


class RecompileWarning(UserWarning):
    """A function under `jitonce.jit` keeps recompiling."""


class ReuseWarning(UserWarning):
    """`jitonce.reuse` cannot work with this JAX, so plain JAX runs."""


class InputError(Exception):
    """A wrong call or an unusable file. The command line prints it and exits with 2."""


class Unavailable(InputError):
    """One release, or commit, cannot be installed or run, though others may."""

    def __init__(self, release: str, reason: str, title: str | None = None) -> None:
        super().__init__(f"{title or f'JAX {release}'} {reason}")
        self.release, self.reason = release, reason
