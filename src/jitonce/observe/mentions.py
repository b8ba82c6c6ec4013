"""Finds a line of the user's that is not on the stack, by a name in its source."""

import ast
import functools
import linecache
from collections.abc import Iterable

from jitonce.observe.records import Place
from jitonce.observe.stack import Stack, file_of, place_at


def first_mention(stack: Stack, *names: str) -> Place | None:
    """Of a variable, an attribute or a whole string, in the files of the user's frames."""
    return next(filter(None, (_mention_in(file_of(frame), names) for frame in stack.user)), None)


@functools.lru_cache(maxsize=64)
def _mention_in(file: str, names: tuple[str, ...]) -> Place | None:
    lines = [n.lineno for n in nodes_in(file) if isinstance(n, ast.expr) and _word(n) in names]
    return place_at(file, min(lines)) if lines else None


def nodes_in(file: str) -> Iterable[ast.AST]:
    """Of a file or a cell, unless it cannot be parsed."""
    try:
        return ast.walk(ast.parse("".join(linecache.getlines(file))))
    except (SyntaxError, ValueError):
        return ()


def _word(node: ast.expr) -> str | None:
    match node:
        case ast.Name(id=word) | ast.Attribute(attr=word) | ast.Constant(value=str(word)):
            return word
    return None
