"""What the text of a compiled program says of XLA's choices."""

import functools
import math
import operator
import re
from typing import NamedTuple

from jitonce._compat import backend
from jitonce._compat.types import LoadedExecutable, MeshExecutable

_CUSTOM_CALL = re.compile(r'custom_call_target="([^"]*)"')
_COMPUTATION = re.compile(r"^%([\w.-]+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_SMALL_CALL = re.compile(r"to_apply=%([\w.-]+).*xla_cpu_small_call")
_BODY = re.compile(r"\bbody=%([\w.-]+)")
# Random bits are left out, since each draw is a small loop over them.
_ARRAY = re.compile(r"\b(?!u32)(?:pred|[a-z]+\d\w*)\[([\d,]+)\]")


class CompiledLoops(NamedTuple):
    """How XLA has compiled a program's loops.

    A *small* loop is one that XLA has compiled whole for the CPU, as it does for few bytes.
    """

    small: int  # how many loops are small
    small_sizes: frozenset[int]  # the sizes of the arrays in the small loops
    hoistings: list[int]  # for each loop, how often XLA has moved work out of it

    def hoists_more_than(self, other: "CompiledLoops") -> bool:
        ours, theirs = self.hoistings, other.hoistings
        return len(ours) != len(theirs) or any(map(operator.gt, ours, theirs))


class XlaChoices:
    """What XLA has chosen for a program: its results' placement, its loops and its custom calls.

    The program's text is read only when it is needed, or when this is pickled.
    """

    def __init__(self, executable: MeshExecutable) -> None:
        self.results, self._executable = backend.results_of(executable), executable

    @functools.cached_property
    def _text(self) -> str:
        return self._executable.as_text() or ""

    @functools.cached_property
    def loops(self) -> CompiledLoops:
        return _loops_in(self._text)

    @property
    def custom_calls(self) -> list[str]:
        return _CUSTOM_CALL.findall(self._text)

    def __getstate__(self) -> dict[str, object]:
        return {"results": self.results, "loops": self.loops}


def loops_of(loaded: LoadedExecutable) -> CompiledLoops:
    """Reads the loops of one of jaxlib's executables."""
    return _loops_in(loaded.hlo_modules()[0].to_string())


def _loops_in(text: str) -> CompiledLoops:
    waiting = _SMALL_CALL.findall(text)
    number, sizes = text.count("xla_cpu_small_call"), set[int]()
    bodies = dict(_COMPUTATION.findall(text)) if number else {}
    while waiting:
        body = bodies.pop(waiting.pop(), "")
        sizes.update(math.prod(map(int, shape.split(","))) for shape in _ARRAY.findall(body))
        waiting += bodies.keys() & re.findall(r"%([\w.-]+)", body)
    hoistings = [body.count("wide.") for body in _BODY.findall(text)]
    return CompiledLoops(number, frozenset(sizes - {1}), hoistings)
