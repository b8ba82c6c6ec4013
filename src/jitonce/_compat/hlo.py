"""What the text of a compiled program says of XLA's choices."""

import math
import operator
import re
from typing import Any, NamedTuple

_COMPUTATION = re.compile(r"^%([\w.-]+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_SMALL_CALL = re.compile(r"to_apply=%([\w.-]+).*xla_cpu_small_call")
_BODY = re.compile(r"\bbody=%([\w.-]+)")
# Random bits are left out, since each draw is a small loop over them.
_ARRAY = re.compile(r"\b(?!u32)(?:pred|[a-z]+\d\w*)\[([\d,]+)\]")


class Loops(NamedTuple):
    """A *small* loop is one that XLA has compiled whole for the CPU, as it does for few bytes."""

    small: int
    small_sizes: frozenset[int]  # of the arrays in those
    hoistings: list[int]  # for each loop, how often XLA has moved work out of it

    def hoists_more_than(self, other: "Loops") -> bool:
        ours, theirs = self.hoistings, other.hoistings
        return len(ours) != len(theirs) or any(map(operator.gt, ours, theirs))


def loops_of(executable: Any) -> Loops:
    text = executable.as_text() or ""
    waiting = _SMALL_CALL.findall(text)
    number, sizes = text.count("xla_cpu_small_call"), set[int]()
    bodies = dict(_COMPUTATION.findall(text)) if number else {}
    while waiting:
        body = bodies.pop(waiting.pop(), "")
        sizes.update(math.prod(map(int, shape.split(","))) for shape in _ARRAY.findall(body))
        waiting += bodies.keys() & re.findall(r"%([\w.-]+)", body)
    hoistings = [body.count("wide.") for body in _BODY.findall(text)]
    return Loops(number, frozenset(sizes - {1}), hoistings)
