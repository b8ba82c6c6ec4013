"""Parses the user's source files, for what the lines on the stack do not show."""

import ast
import functools
import linecache
from types import CodeType, FrameType
from typing import NamedTuple

from jitonce.observe.places import Place, place_at
from jitonce.observe.reading.stack import Stack, file_of

_LoopNode = ast.For | ast.While | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_WALKS = {"items", "values"} | {
    f"{prefix}{name}"
    for prefix in ("", "tree_")
    for name in ("leaves", "leaves_with_path", "flatten_with_path")
}


def first_mention(stack: Stack, *names: str) -> Place | None:
    """Finds one of `names` as a variable, attribute or string in the user's running files."""
    return next(filter(None, (_mention_in(file_of(frame), names) for frame in stack.user)), None)


class Loop(NamedTuple):
    """A loop or a comprehension in the user's source."""

    place: Place
    is_over_leaves: bool  # of a pytree, or the values of a dict


def loops_around(file: str, code: CodeType, line: int) -> list[Loop]:
    """Returns the loops around a line within its own function, outermost first."""
    return _loops_around(file, 0 if code.co_name == "<module>" else code.co_firstlineno, line)


@functools.lru_cache(maxsize=1024)
def _loops_around(file: str, first: int, line: int) -> list[Loop]:
    return [
        Loop(place_at(file, loop.lineno), _is_over_leaves(loop))
        for loop in _loops_in(file)
        if first + isinstance(loop, ast.stmt)
        <= loop.lineno
        <= line
        <= (loop.end_lineno or loop.lineno)
    ]


def running_loops(stack: Stack) -> list[Loop]:
    """Returns the user's loops that the stack is inside, outermost first."""
    nests = (loops_around(file_of(f), f.f_code, f.f_lineno) for f in reversed(stack.user))
    return list(dict.fromkeys(loop for nest in nests for loop in nest))


def names_in_statement(frame: FrameType) -> list[str]:
    """The variables that the frame's current statement mentions."""
    return _names_by_line(file_of(frame)).get(frame.f_lineno, [])


@functools.lru_cache(maxsize=64)
def _mention_in(file: str, names: tuple[str, ...]) -> Place | None:
    lines = [n.lineno for n in _nodes_in(file) if isinstance(n, ast.expr) and _word(n) in names]
    return place_at(file, min(lines)) if lines else None


@functools.lru_cache(maxsize=16)
def _loops_in(file: str) -> list[_LoopNode]:
    loops = [node for node in _nodes_in(file) if isinstance(node, _LoopNode)]
    return sorted(loops, key=lambda loop: loop.lineno)


def _is_over_leaves(loop: _LoopNode) -> bool:
    heads = [loop] if isinstance(loop, ast.For) else getattr(loop, "generators", ())
    calls = (node for head in heads for node in ast.walk(head.iter) if isinstance(node, ast.Call))
    return any(_word(call.func) in _WALKS for call in calls)


@functools.lru_cache(maxsize=16)
def _names_by_line(file: str) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {}
    statements = (node for node in _nodes_in(file) if isinstance(node, ast.stmt))
    for part in (part for statement in statements for part in ast.iter_child_nodes(statement)):
        if isinstance(part, ast.expr):
            read = (n for n in ast.walk(part) if isinstance(n, ast.Name))
            names = [n.id for n in read if isinstance(n.ctx, ast.Load)]
            for line in range(part.lineno, (part.end_lineno or part.lineno) + 1):
                found.setdefault(line, []).extend(names)
    return found


@functools.lru_cache(maxsize=16)
def _nodes_in(file: str) -> list[ast.AST]:
    """Returns all the syntax nodes of a file or a cell, or none if it cannot be parsed."""
    try:
        return list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
    except (SyntaxError, ValueError):
        return []


def _word(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=word) | ast.Attribute(attr=word) | ast.Constant(value=str(word)):
            return word
    return None
