"""Writes straight-line Python functions.

Only names made here and the reprs of exact strings go into the text. Every other object is bound
to a name, so nothing that a user's data holds is ever parsed.
"""

import functools
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

from jitonce._programs.tokens import Same, Token, WeakSame


@functools.lru_cache(maxsize=256)
def _compiled(text: str) -> CodeType:
    return compile(text, "<jitonce>", "exec")


class FunctionWriter:
    """Builds the source of one function line by line, with the constants that it refers to."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._constants: dict[str, Any] = {"__name__": "jitonce.generated"}
        self._names: dict[int, str] = {}
        self._count = 0
        self._required: set[str] = set()

    def constant(self, value: object) -> str:
        """An expression for `value`."""
        if id(value) not in self._names:
            self._names[id(value)] = f"c{len(self._names)}"
            self._constants[self._names[id(value)]] = value
        return self._names[id(value)]

    def call(self, function: Callable[..., object], *arguments: str) -> str:
        """An expression that calls `function`."""
        return f"{self.constant(function)}({', '.join(arguments)})"

    def is_same(self, name: str, token: Token) -> str:
        """A condition that holds if a token of `_programs.tokens` matches the variable."""
        if type(token) is WeakSame:
            return f"{name} is {self.call(token.reference)} is not None"
        if type(token) is Same:
            return f"{name} is {self.constant(token.value)}"
        return self.call(token.matches, name)

    def let(self, expression: str) -> str:
        """A name for the value of `expression`."""
        if expression.isidentifier():
            return expression
        name = self._fresh()
        self.lines.append(f"{name} = {expression}")
        return name

    def unpack(self, expression: str, count: int) -> list[str]:
        """A name for each item. Raises at run time unless there are `count` of them."""
        names = [self._fresh() for _ in range(count)]
        self.lines.append(f"{as_tuple(names)} = {expression}")
        return names

    def require(self, condition: str) -> None:
        """Adds a line that returns None unless `condition` holds."""
        self.lines.append(f"if not ({condition}): return None")

    def require_once(self, condition: str) -> None:
        if condition not in self._required:
            self._required.add(condition)
            self.require(condition)

    def require_type(self, name: str, cls: type) -> None:
        self.require(f"type({name}) is {self.constant(cls)}")

    def function(
        self, parameters: Sequence[str], result: str, *, catches_errors: bool
    ) -> Callable[..., Any]:
        """Compiles the function. If it `catches_errors`, an exception counts as a failed check."""
        body = [*self.lines, f"return {result}"]
        if catches_errors:
            body = ["try:", *(f" {line}" for line in body), "except Exception: return None"]
        text = "\n ".join([f"def generated({', '.join(parameters)}):", *body])
        exec(_compiled(text), self._constants)
        return self._constants.pop("generated")

    def _fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"


def as_tuple(expressions: Sequence[str]) -> str:
    """The source text of a tuple of these expressions."""
    return "(" + "".join(f"{expression}, " for expression in expressions) + ")"
