"""Finds what a piece of code does with the variables and attributes that it names.

`layout` goes by this, so its answers are part of a stored format. They decide which arrays are
leaves and what is a mere counter, and `jit` has no use for them.

The stack is followed through plain loads, attribute reads and calls. Any other instruction counts
as doing anything at all with everything on the stack.
"""

import dis
import enum
import functools
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType, MethodType
from typing import Any

from jitonce._capture.names import REFLECTION, names_in, nested
from jitonce._jit.jit import Jitted
from jitonce._origin import is_installed


class Dependence(enum.IntEnum):
    """How much of an object the code can depend on."""

    SINK = 0  # only counted up, appended to or stored into
    ATTRIBUTES = 1  # the attributes that the code names
    MEMBERS = 2  # of a class: all that an instance can reach
    CALLED = 3
    WHOLE = 4


Symbol = tuple[str, str]  # ("variable" or "attribute", its name)


@dataclass
class SymbolUsage:
    """How a code object, and those nested in it, use each variable and attribute."""

    uses: dict[Symbol, Dependence] = field(default_factory=dict)
    globals: dict[str, None] = field(default_factory=dict)
    locals: set[str] = field(default_factory=set)
    rebound: set[str] = field(default_factory=set)
    aliases: list[tuple[Symbol, str]] = field(default_factory=list)  # (what, assigned to)
    # (what is passed, the name of the callee, the position)
    passed: list[tuple[Symbol, str, int]] = field(default_factory=list)

    def note(self, symbol: Symbol | None, use: Dependence) -> None:
        if symbol is not None:
            self.uses[symbol] = max(use, self.uses.get(symbol, use))


# One letter for each kind of instruction, so that idioms can be found with a regular expression.
_LETTERS = [
    (r"NOP|CACHE|EXTENDED_ARG|PRECALL|PUSH_NULL|RESUME|NOT_TAKEN|MAKE_CELL|COPY_FREE_VARS", ""),
    (r"LOAD_(GLOBAL|NAME|FROM_DICT_OR_GLOBALS)", "g"),
    (r"LOAD_(FAST|FAST_CHECK|FAST_BORROW|DEREF|CLASSDEREF|FROM_DICT_OR_DEREF)", "v"),
    (r"LOAD_(CONST|SMALL_INT|CLOSURE)", "k"),
    (r"LOAD_(ATTR|METHOD)", "a"),
    (r"LOAD_SUPER_ATTR", "u"),
    (r"STORE_(FAST|DEREF)", "s"),
    (r"STORE_GLOBAL", "G"),
    (r"STORE_ATTR", "A"),
    (r"STORE_SUBSCR", "I"),
    (r"CALL|CALL_FUNCTION|CALL_METHOD", "c"),
    (r"CALL_KW|CALL_FUNCTION_KW", "C"),
    (r"KW_NAMES", "w"),
    (r"INPLACE_ADD", "+"),
    (r"BINARY_SUBSCR", "i"),
    (r"BINARY_(?!SLICE)\w+|INPLACE_\w+|COMPARE_OP|CONTAINS_OP", "b"),
    (r"IS_OP", "="),
    (r"POP_JUMP_\w*NONE", "n"),
    (r"COPY|DUP_TOP|DUP_TOP_TWO", "d"),
    (r"SWAP|ROT_TWO|ROT_THREE", "r"),
    (r"IMPORT_FROM", "f"),
]
# `n += 1`, `x.n += 1` and `x[0] += 1`
_COUNTING = re.compile(r"[gv]k\+[sG]|dak\+rA|kdd?ik\+rr?I")
_APPENDERS = frozenset({"append", "appendleft", "extend", "add"})

_Op = tuple[str, Any]  # an instruction: its letter, and its argument


@functools.cache
def _letter(opname: str) -> str:
    return next((letter for pattern, letter in _LETTERS if re.fullmatch(pattern, opname)), "?")


def _ops(code: CodeType) -> Iterator[_Op]:
    cells = {*code.co_cellvars, *code.co_freevars}
    for instruction in dis.get_instructions(code):
        if instruction.is_jump_target:
            yield "?", None
        name, argument = instruction.opname, instruction.argval
        fused = re.findall(r"(?:LOAD|STORE)_FAST", name)
        for opname, value in zip(fused, argument) if len(fused) == 2 else [(name, argument)]:
            if opname.startswith("LOAD_FAST") and value in cells:
                yield "k", None  # the cell itself, on its way into a closure
            elif opname == "BINARY_OP":
                yield {"+=": "+", "[]": "i"}.get(instruction.argrepr, "b"), None
            elif letter := _letter(opname):
                yield letter, value


def _without_counting(ops: list[_Op]) -> list[_Op]:
    """Replaces each increment by a load whose value goes nowhere."""
    for match in reversed(list(_COUNTING.finditer("".join(letter for letter, _ in ops)))):
        found = ops[match.start() : match.end()]
        if found[0][0] == "k":
            ops[match.start() : match.end()] = [("x", None)]
            continue
        load = found[1] if found[0][0] == "d" else found[0]
        if load[1] == found[-1][1]:
            store = [] if load[0] == "a" else [("k", None), found[-1]]
            ops[match.start() : match.end()] = [load, ("x", None), *store]
    return ops


class _StackSimulator:
    """Follows one code object, noting in `usage` what becomes of each symbol."""

    def __init__(self, code: CodeType, usage: SymbolUsage) -> None:
        self.code, self.usage = code, usage
        self.slots: list[Symbol | None] = []

    def push(self, symbol: Symbol | None) -> None:
        self.usage.note(symbol, Dependence.SINK)
        self.slots.append(symbol)

    def pop(self, use: Dependence) -> Symbol | None:
        symbol = self.slots.pop() if self.slots else None
        self.usage.note(symbol, use)
        return symbol

    def flush(self) -> None:
        while self.slots:
            self.pop(Dependence.WHOLE)

    def call(self, count: int, by_position: bool) -> None:
        arguments = [self.pop(Dependence.ATTRIBUTES) for _ in range(count)][::-1]
        # From 3.15 on, a generator expression gets its iterable in the place of `self`.
        callee = self.pop(
            Dependence.WHOLE if not count and sys.version_info >= (3, 15) else Dependence.CALLED
        )
        for position, symbol in enumerate(arguments):
            if symbol and callee and callee[0] == "variable" and by_position:
                self.usage.passed.append((symbol, callee[1], position))
            else:
                self.usage.note(symbol, Dependence.WHOLE)
        self.push(None)

    def run(self) -> None:
        usage, ops = self.usage, _without_counting(list(_ops(self.code)))
        for index, (letter, value) in enumerate(ops):
            if letter in "gv":
                if letter == "g":
                    usage.globals[value] = None
                self.push(("variable", value))
            elif letter == "k":
                self.push(None)
            elif letter in "au":
                for _ in range(3 if letter == "u" else 1):
                    self.pop(Dependence.SINK if value in _APPENDERS else Dependence.ATTRIBUTES)
                self.push(("attribute", value))
            elif letter in "sG":
                usage.rebound.add(value)
                is_local = letter == "s" and value not in self.code.co_freevars
                if symbol := self.pop(Dependence.ATTRIBUTES if is_local else Dependence.WHOLE):
                    usage.aliases.append((symbol, value))
            elif letter in "cC":
                if letter == "C":
                    self.pop(Dependence.WHOLE)
                self.call(value, letter == "c" and ops[index - 1][0] != "w")
            elif letter in "bi+=":
                for _ in range(2):
                    self.pop(Dependence.ATTRIBUTES if letter == "=" else Dependence.WHOLE)
                self.push(None)
            elif letter == "x":
                self.pop(Dependence.SINK)
            elif letter != "w":
                self.last_use(letter, value)
                self.flush()
        self.flush()

    def last_use(self, letter: str, value: str) -> None:
        """Notes how an instruction that is not followed any further uses its operands."""
        if letter in "An":
            self.pop(Dependence.ATTRIBUTES)
        elif letter == "I":
            self.pop(Dependence.WHOLE)
            self.pop(Dependence.SINK)
        elif letter == "f":
            self.usage.note(("attribute", value), Dependence.WHOLE)


@functools.lru_cache(maxsize=4096)
def usage_of(code: CodeType) -> SymbolUsage:
    """What `code` and the functions defined inside it name."""
    usage = SymbolUsage()
    for part in nested(code):
        usage.locals.update(part.co_varnames, part.co_cellvars)
        _StackSimulator(part, usage).run()
    return usage


def uses_of(function: FunctionType, depth: int = 4) -> dict[Symbol, Dependence]:
    """How `function` uses each symbol, followed through assignments and into plain helpers."""
    usage = usage_of(function.__code__)
    uses = dict(usage.uses)
    for symbol, callee, position in usage.passed:
        if uses[symbol] < Dependence.WHOLE:
            helper = _resolve(function, callee, usage) if depth else None
            uses[symbol] = max(uses[symbol], parameter_use(helper, position, depth - 1))
    for _ in usage.aliases:  # as many rounds as the longest chain of assignments can need
        before = dict(uses)
        for symbol, name in usage.aliases:
            uses[symbol] = max(uses[symbol], uses.get(("variable", name), Dependence.SINK))
        if uses == before:
            break
    return uses


def parameter_use(function: object, position: int, depth: int = 4) -> Dependence:
    """How a callable uses the argument at `position`."""
    if not isinstance(function, FunctionType) or is_installed(function.__globals__):
        return Dependence.WHOLE
    code = function.__code__
    names = names_in(code)
    if position >= code.co_argcount or REFLECTION & names.globals.keys() or not names.is_understood:
        return Dependence.WHOLE
    use = uses_of(function, depth).get(("variable", code.co_varnames[position]), Dependence.SINK)
    return max(use, Dependence.ATTRIBUTES)


def argument_use(function: object, position: int) -> Dependence:
    """How a callable uses the argument at `position`, seen through methods and `jitonce.jit`."""
    while type(function) is MethodType or type(function) is Jitted:
        position += type(function) is MethodType
        function = function.__func__ if type(function) is MethodType else function.__wrapped__
    return parameter_use(function, position)


def _resolve(function: FunctionType, name: str, usage: SymbolUsage) -> object:
    """The global or closure value that `name` means in `function`, or None if that can vary."""
    if name in usage.locals or name in usage.rebound:
        return None
    if name in function.__code__.co_freevars and function.__closure__:
        try:
            return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents
        except ValueError:
            return None
    return function.__globals__.get(name)
