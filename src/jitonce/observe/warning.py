"""Writes the explanation in the `RecompileWarning` of a function under `jitonce.jit`."""

import contextlib
from typing import TYPE_CHECKING

from jitonce._programs.digest import digest_of
from jitonce.observe.advice import advise
from jitonce.observe.diagnosis import pairs
from jitonce.observe.diagnosis.blame import Diagnosis, diagnose
from jitonce.observe.diagnosis.frame_variables import FrameVariables
from jitonce.observe.diagnosis.variations import VariationHistory
from jitonce.observe.reading.compiled import ObservedCompile
from jitonce.observe.reading.stack import Stack

if TYPE_CHECKING:
    from jitonce._compat.types import ClosedJaxpr


class RecompileWarner:
    """Explains the compiles of one function under `jitonce.jit`, with no watch open."""

    def __init__(self) -> None:
        self._seen: list[ObservedCompile] = []

    def note(self, jaxpr: "ClosedJaxpr") -> None:
        """Remembers the call that is on the stack."""
        with contextlib.suppress(Exception):  # The call goes on, and is not explained.
            earlier, self._seen, stack = self._seen[-1:], [], Stack()
            now = ObservedCompile(stack.call(), stack)
            now.digest = digest_of(jaxpr)
            self._seen = [*earlier, now]

    def explanation(self) -> str:
        """Says why the last call needed a compile, and how to repair that."""
        with contextlib.suppress(Exception):  # as when a call has not been noted
            earlier, now = self._seen
            if changes := pairs.differences(earlier, now):
                diagnosis = diagnose(now, earlier, changes, FrameVariables(Stack().user))
                return _in_words(VariationHistory().with_earlier(diagnosis))
        return "something that it reads changes. See `jitonce.trace_reasons()`."


def _in_words(diagnosis: Diagnosis) -> str:
    first = diagnosis.changes[0]
    what = f"`{first.location.name}`" if first.location.name else f"its {first.cause.value}"
    return f"{what} changes (last from {first.before} to {first.after}). {advise(diagnosis).text}"
