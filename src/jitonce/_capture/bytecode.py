"""What a piece of code does with the variables and attributes that it names.

The stack is followed through plain loads, attribute reads and calls. Any other instruction counts
as doing anything at all with everything on the stack. Code is not understood at all if it was
compiled by a Python that we do not know, or reaches a name by an instruction that we do not know.
"""

import dis
import enum
import functools
import inspect
import itertools
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

from jitonce._origin import is_installed

IS_KNOWN_PYTHON = sys.implementation.name == "cpython" and sys.version_info < (3, 16)


class Use(enum.IntEnum):
    """How much of an object the code can depend on."""

    SINK = 0  # only counted up, appended to or stored into
    ATTRIBUTES = 1  # the attributes that the code names
    MEMBERS = 2  # of a class: all that an instance can reach
    CALLED = 3
    WHOLE = 4


Symbol = tuple[str, str]  # ("variable" or "attribute", its name)


@dataclass
class Usage:
    """The names in a code object and in those nested in it."""

    uses: dict[Symbol, Use] = field(default_factory=dict)
    globals: dict[str, None] = field(default_factory=dict)
    locals: set[str] = field(default_factory=set)
    rebound: set[str] = field(default_factory=set)
    imports: list[tuple[str, int]] = field(default_factory=list)
    aliases: list[tuple[Symbol, str]] = field(default_factory=list)
    handed: list[tuple[Symbol, str, int]] = field(default_factory=list)  # (what, callee, position)
    chains: dict[str, set[tuple[str, ...]]] = field(default_factory=dict)  # `np.random.rand`
    imported_as: set[str] = field(default_factory=set)
    reflection: str | None = None  # a name such as `__annotations__`, which leads past the graph
    writes: bool = False  # to an attribute, a global or an enclosing function's variable
    compares_identity: bool = False
    reads_placement: bool = False  # of an array, for all that we know
    is_understood: bool = True

    def note(self, symbol: Symbol | None, use: Use) -> None:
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
    (r"IMPORT_NAME", "m"),
    (r"IMPORT_FROM", "f"),
]
# `n += 1`, `x.n += 1` and `x[0] += 1`
_COUNTING = re.compile(r"[gv]k\+[sG]|dak\+rA|kdd?ik\+rr?I")
_PLACEMENT = frozenset({"sharding", "device", "devices", "committed", "is_deleted"})
_APPENDERS = frozenset({"append", "appendleft", "extend", "add"})
# Built-ins that reach variables without naming them.
REFLECTION = frozenset({"globals", "locals", "eval", "exec"})
_NAMING = frozenset({*dis.hasname, *dis.haslocal, *dis.hasfree})
_HARMLESS = re.compile(r"(STORE|DELETE)_(NAME|FAST|DEREF|ATTR|GLOBAL)|LOAD_FAST_AND_CLEAR")
_WRITING = frozenset({"STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL"})
CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__", "__check_init__"})
OWN_NAMES = ("__name__", "__qualname__")
_PAST_THE_GRAPH = frozenset({"mro", "tofile", "f_contiguous", "writeable", "shares_memory"})
_PLAIN_DUNDERS = CONSTRUCTORS | {"__call__", "__class__", "__dict__", "__setattr__", "__main__"}

Step = tuple[str, Any]


@functools.cache
def _letter(opname: str) -> str:
    return next((letter for pattern, letter in _LETTERS if re.fullmatch(pattern, opname)), "?")


def _steps(code: CodeType) -> Iterator[Step]:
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


def _without_counting(steps: list[Step]) -> list[Step]:
    """Replaces each increment by a load whose value goes nowhere."""
    for match in reversed(list(_COUNTING.finditer("".join(letter for letter, _ in steps)))):
        found = steps[match.start() : match.end()]
        if found[0][0] == "k":
            steps[match.start() : match.end()] = [("x", None)]
            continue
        load = found[1] if found[0][0] == "d" else found[0]
        if load[1] == found[-1][1]:
            store = [] if load[0] == "a" else [("k", None), found[-1]]
            steps[match.start() : match.end()] = [load, ("x", None), *store]
    return steps


class _Stack:
    """Follows one code object, noting in `usage` what becomes of each symbol."""

    def __init__(self, code: CodeType, usage: Usage) -> None:
        self.code, self.usage = code, usage
        self.slots: list[Symbol | None] = []

    def push(self, symbol: Symbol | None) -> None:
        self.usage.note(symbol, Use.SINK)
        self.slots.append(symbol)

    def pop(self, use: Use) -> Symbol | None:
        symbol = self.slots.pop() if self.slots else None
        self.usage.note(symbol, use)
        return symbol

    def flush(self) -> None:
        while self.slots:
            self.pop(Use.WHOLE)

    def call(self, count: int, by_position: bool) -> None:
        arguments = [self.pop(Use.ATTRIBUTES) for _ in range(count)][::-1]
        # From 3.15 on, a generator expression is handed its iterable in the place of `self`.
        callee = self.pop(Use.WHOLE if not count and sys.version_info >= (3, 15) else Use.CALLED)
        for position, symbol in enumerate(arguments):
            if symbol and callee and callee[0] == "variable" and by_position:
                self.usage.handed.append((symbol, callee[1], position))
            else:
                self.usage.note(symbol, Use.WHOLE)
        self.push(None)

    def run(self) -> None:
        usage, steps = self.usage, _without_counting(list(_steps(self.code)))
        for index, (letter, value) in enumerate(steps):
            if letter in "gv":
                if letter == "g":
                    usage.globals[value] = None
                    chain = itertools.takewhile(lambda step: step[0] == "a", steps[index + 1 :])
                    usage.chains.setdefault(value, set()).add(tuple(name for _, name in chain))
                self.push(("variable", value))
            elif letter == "k":
                self.push(None)
            elif letter in "au":
                for _ in range(3 if letter == "u" else 1):
                    self.pop(Use.SINK if value in _APPENDERS else Use.ATTRIBUTES)
                usage.reads_placement |= value in _PLACEMENT and steps[index - 1][1] != "jax"
                self.push(("attribute", value))
            elif letter in "sG":
                usage.rebound.add(value)
                if steps[index - 1][0] == "m":
                    usage.imported_as.add(value)
                is_local = letter == "s" and value not in self.code.co_freevars
                if symbol := self.pop(Use.ATTRIBUTES if is_local else Use.WHOLE):
                    usage.aliases.append((symbol, value))
            elif letter in "cC":
                if letter == "C":
                    self.pop(Use.WHOLE)
                self.call(value, letter == "c" and steps[index - 1][0] != "w")
            elif letter in "bi+=":
                usage.compares_identity |= letter == "=" and steps[index - 1][0] != "k"
                for _ in range(2):
                    self.pop(Use.ATTRIBUTES if letter == "=" else Use.WHOLE)
                self.push(None)
            elif letter == "x":
                self.pop(Use.SINK)
            elif letter != "w":
                self.last_use(letter, value, steps[max(index - 2, 0)][1])
                self.flush()
        self.flush()

    def last_use(self, letter: str, value: Any, import_level: Any) -> None:
        if letter in "An":
            self.pop(Use.ATTRIBUTES)
        elif letter == "I":
            self.pop(Use.WHOLE)
            self.pop(Use.SINK)
        elif letter == "m":
            self.usage.imports.append((value, import_level))
        elif letter == "f":
            self.usage.note(("attribute", value), Use.WHOLE)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _note_effects(code: CodeType, outer_variables: tuple[str, ...], usage: Usage) -> None:
    own = code.co_varnames[:1] if code.co_name in {*CONSTRUCTORS, "setup"} else ()  # Linen's
    owner = None
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname, instruction.argval
        if name in _WRITING:
            usage.writes |= not (name == "STORE_ATTR" and owner in own)
        elif name in ("STORE_DEREF", "DELETE_DEREF"):
            usage.writes |= argument in outer_variables
        elif instruction.opcode in _NAMING and _letter(name) == "?":
            usage.is_understood &= name.count("_FAST") == 2 or bool(_HARMLESS.fullmatch(name))
        if name != "EXTENDED_ARG":
            last = argument[-1] if type(argument) is tuple and argument else argument
            owner = last if name.startswith("LOAD_") and "CONST" not in name else None
    if code.co_flags & inspect.CO_OPTIMIZED:  # not the body of a class
        names = [name for name in code.co_names if name not in OWN_NAMES]
        for name in (*names, *code.co_consts):
            if type(name) is str and re.fullmatch(r"__\w+__", name) and name not in _PLAIN_DUNDERS:
                usage.reflection = name
        usage.reflection = usage.reflection or min(_PAST_THE_GRAPH & {*code.co_names}, default=None)


@functools.lru_cache(maxsize=4096)
def usage_of(code: CodeType) -> Usage:
    """What `code` and the functions defined inside it name."""
    usage = Usage(is_understood=IS_KNOWN_PYTHON)
    for part in _nested(code):
        usage.locals.update(part.co_varnames, part.co_cellvars)
        _Stack(part, usage).run()
        _note_effects(part, code.co_freevars, usage)
    return usage


def uses_of(function: FunctionType, depth: int = 4) -> dict[Symbol, Use]:
    """How `function` uses each symbol, followed through assignments and into plain helpers."""
    usage = usage_of(function.__code__)
    uses = dict(usage.uses)
    for symbol, callee, position in usage.handed:
        if uses[symbol] < Use.WHOLE:
            helper = _resolve(function, callee, usage) if depth else None
            uses[symbol] = max(uses[symbol], parameter_use(helper, position, depth - 1))
    for _ in usage.aliases:  # as many rounds as the longest chain of assignments can need
        before = dict(uses)
        for symbol, name in usage.aliases:
            uses[symbol] = max(uses[symbol], uses.get(("variable", name), Use.SINK))
        if uses == before:
            break
    return uses


def parameter_use(function: object, position: int, depth: int = 4) -> Use:
    """How a callable uses the argument at `position`."""
    if not isinstance(function, FunctionType) or is_installed(function.__globals__):
        return Use.WHOLE
    code = function.__code__
    usage = usage_of(code)
    if position >= code.co_argcount or REFLECTION & usage.globals.keys() or not usage.is_understood:
        return Use.WHOLE
    use = uses_of(function, depth).get(("variable", code.co_varnames[position]), Use.SINK)
    return max(use, Use.ATTRIBUTES)


def _resolve(function: FunctionType, name: str, usage: Usage) -> object:
    if name in usage.locals or name in usage.rebound:
        return None
    if name in function.__code__.co_freevars and function.__closure__:
        try:
            return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents
        except ValueError:
            return None
    return function.__globals__.get(name)
