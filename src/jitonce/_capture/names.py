"""Lists the names that bytecode uses. Nothing here follows a value from one statement to the next.

Code is not understood if it was compiled by a Python that we do not know, or reaches a name by an
instruction that we do not know.
"""

import dis
import enum
import functools
import inspect
import itertools
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

IS_KNOWN_PYTHON = sys.implementation.name == "cpython" and sys.version_info < (3, 16)

Chain = tuple[str, ...]  # attributes that are read in a row: `("random", "rand")` from `np`


class Trait(enum.Enum):
    """Something that the code may do to any object that it reaches."""

    REFLECTS = "takes attributes by names that it computes"
    CONSTRUCTS = "makes a new object of another's class"
    FORMATS = "turns an object into text"
    COMPARES = "compares two objects by value"
    IDENTIFIES = "compares two objects by identity"
    READS_PLACEMENT = "asks where an array lies"
    READS_NAMES = "asks what a function is called"
    INSPECTS = "asks for a type"


_TRAIT_NAMES = {
    Trait.REFLECTS: "getattr hasattr vars dir __dict__ __getattribute__ __getstate__ __reduce__ "
    "__reduce_ex__ attrgetter methodcaller asdict astuple",
    Trait.CONSTRUCTS: "type __class__ replace clone copy deepcopy",
    Trait.FORMATS: "str repr ascii format format_map",
    Trait.COMPARES: "index count remove eq ne tree_equal",
    Trait.IDENTIFIES: "id is_ is_not",
    Trait.READS_PLACEMENT: "sharding device devices committed is_deleted",
    Trait.READS_NAMES: "__name__ __qualname__",
    Trait.INSPECTS: "isinstance type isscalar hasattr",
}
CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__", "__check_init__"})
# Built-ins that reach variables without naming them.
REFLECTION = frozenset({"globals", "locals", "eval", "exec"})
_APPENDERS = frozenset({"append", "appendleft", "extend", "add", "update", "setdefault"})
_OUTSIDE_THE_GRAPH = frozenset({"mro", "tofile", "dump", "writeable", "shares_memory"})
_PLAIN_DUNDERS = CONSTRUCTORS | {
    *("__call__", "__class__", "__dict__", "__setattr__", "__main__", "__name__", "__qualname__")
}


def traits_of(names: Iterable[str]) -> set[Trait]:
    found = set(names)
    return {trait for trait, text in _TRAIT_NAMES.items() if not found.isdisjoint(text.split())}


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


@dataclass
class CodeNames:
    """The names that a code object, and those nested in it, read and write."""

    globals: dict[str, set[Chain]] = field(default_factory=dict)
    variables: dict[str, set[Chain]] = field(default_factory=dict)  # all that are not global
    attributes: set[str] = field(default_factory=set)  # those that it reads
    imports: list[tuple[str, int]] = field(default_factory=list)  # each module, and its level
    traits: set[Trait] = field(default_factory=set)
    # The globals, and the variables of enclosing functions, that it assigns to.
    rebound: set[str] = field(default_factory=set)
    # Those, the attributes that it sets, and the containers that it adds items to.
    written: set[str] = field(default_factory=set)
    assigns: bool = False  # whether it sets such a variable, or an attribute
    unread: str | None = None  # a name that reaches outside the graph, such as `__annotations__`
    is_understood: bool = True


class _Instruction(NamedTuple):
    """A bytecode instruction, reduced to one of `_KINDS` so that all Pythons look alike."""

    kind: str
    value: Any
    line: int | None


_KINDS = {
    "": r"NOP|CACHE|EXTENDED_ARG|PRECALL|PUSH_NULL|RESUME|NOT_TAKEN|MAKE_CELL|COPY_FREE_VARS",
    "global": r"LOAD_(GLOBAL|NAME|FROM_DICT_OR_GLOBALS)",
    "variable": r"LOAD_(FAST\w*|DEREF|CLASSDEREF|FROM_DICT_OR_DEREF)|STORE_FAST_LOAD_FAST",
    "cell": r"LOAD_CLOSURE",
    "constant": r"LOAD_(CONST|SMALL_INT)",
    "attribute": r"LOAD_(ATTR|METHOD|SUPER_ATTR)|IMPORT_FROM",
    "set local": r"(STORE|DELETE)_(NAME|FAST\w*)",
    "set cell": r"(STORE|DELETE)_DEREF",
    "set global": r"(STORE|DELETE)_GLOBAL",
    "set attribute": r"(STORE|DELETE)_ATTR",
    "set item": r"(STORE|DELETE)_SUBSCR|STORE_SLICE",
    "call": r"CALL|CALL_FUNCTION",
    "import": r"IMPORT_NAME",
    "is": r"IS_OP",
    "compare": r"COMPARE_OP|CONTAINS_OP",
    "format": r"FORMAT_\w+|BUILD_INTERPOLATION",
    "match": r"MATCH_CLASS",
    "raise": r"RAISE_VARARGS",
    "end": r"POP_TOP|RETURN_\w+|YIELD_VALUE|POP_JUMP_\w+",
}
_NAMING = frozenset({*dis.hasname, *dis.haslocal, *dis.hasfree})


@functools.cache
def _kind(opname: str) -> str:
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, opname)), "?")


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _instructions(code: CodeType, names: CodeNames) -> Iterator[_Instruction]:
    lines = dict(dis.findlinestarts(code))
    line = None
    for instruction in dis.get_instructions(code):
        kind, value = _kind(instruction.opname), instruction.argval
        line = lines.get(instruction.offset, line)
        names.is_understood &= kind != "?" or instruction.opcode not in _NAMING
        if instruction.is_jump_target:  # so that no chain runs across it
            yield _Instruction("?", None, line)
        if kind != "variable":
            if kind:
                yield _Instruction(kind, value, line)
            continue
        loaded = value if type(value) is tuple else (value,)
        for name in loaded[1:] if instruction.opname.startswith("STORE") else loaded:
            is_cell = "FAST" in instruction.opname and name in (
                *code.co_cellvars,
                *code.co_freevars,
            )
            yield _Instruction("cell" if is_cell else kind, name, line)


def _chain(instructions: Sequence[_Instruction], start: int) -> Chain:
    """The names of the attributes that are read in a row, from the instruction at `start` on."""
    following = map(instructions.__getitem__, range(start, len(instructions)))
    return tuple(s.value for s in itertools.takewhile(lambda s: s.kind == "attribute", following))


def _literal_name(instructions: Sequence[_Instruction], at: int) -> str | None:
    """The name in a `getattr(a.b, "name")` that starts `at`, with or without a plain default."""
    start = at + 2 + len(_chain(instructions, at + 2))
    kinds = [
        instruction.kind
        for instruction in (*instructions[at + 1 : at + 2], *instructions[start : start + 3])
    ]
    loads = ("global", "variable", "constant")
    if len(kinds) < 4 or kinds[0] not in loads or type(instructions[start].value) is not str:
        return None
    call = instructions[start + 1 + (kinds[2] in loads)]
    fits = kinds[1] == "constant" and (call.kind, call.value) == ("call", 2 + (kinds[2] in loads))
    return instructions[start].value if fits else None


def _read_loads(instructions: Sequence[_Instruction], names: CodeNames) -> None:
    used = set()
    for at, (kind, value, _) in enumerate(instructions):
        before = instructions[at - 1]
        if kind == "global":
            names.globals.setdefault(value, set()).add(_chain(instructions, at + 1))
            literal = _literal_name(instructions, at) if value in ("getattr", "hasattr") else None
            if literal is not None:
                names.attributes.add(literal)
                names.traits.add(Trait.INSPECTS)
            used.add(literal or value)
        elif kind == "variable":
            names.variables.setdefault(value, set()).add(_chain(instructions, at + 1))
        elif kind == "attribute":
            names.attributes.add(value)
            used.update([] if (before.value, value) == ("jax", "devices") else [value])
        elif kind == "import":
            names.imports.append((value, instructions[at - 2].value))
        elif kind == "match":
            names.traits |= {Trait.REFLECTS, Trait.INSPECTS}
        elif kind == "is" and before.kind == "constant" and before.value is not None:
            names.traits.add(Trait.INSPECTS)  # as `flag is False` does
        elif kind in ("is", "compare") and before.kind != "constant":
            if value not in ("<", "<=", ">", ">="):
                names.traits.add(Trait.IDENTIFIES if kind == "is" else Trait.COMPARES)
        elif kind == "constant" and type(value) is str and "{" in value:  # as in "{0.rate}"
            names.attributes.update(re.findall(r"\.(\w+)(?=[^{}]*\})", value))
        elif kind == "format" or (kind == "constant" and re.search("%[sra]", str(value))):
            ends = (s.kind for s in instructions[at:] if s.kind.startswith(("raise", "end", "set")))
            if next(ends, None) != "raise":  # The text of an error is no part of a result.
                names.traits.add(Trait.FORMATS)
    names.traits |= traits_of(used)


def _read_writes(
    instructions: Sequence[_Instruction], code: CodeType, outer: Sequence[str], names: CodeNames
) -> None:
    is_constructor = code.co_name in {*CONSTRUCTORS, "setup"}  # `setup` is Flax Linen's
    for _, line in itertools.groupby(instructions, lambda instruction: instruction.line):
        loaded: list[str] = []  # the last name of each chain so far
        for kind, value, _ in line:
            if kind == "set global" or (kind == "set cell" and value in outer):
                names.rebound.add(value)
                names.written.add(value)
                names.assigns = True
            elif kind == "set attribute":
                if not (is_constructor and loaded[-1:] == list(code.co_varnames[:1])):
                    names.written.add(value)
                    names.assigns = True
            elif kind == "set item" or (kind == "attribute" and value in _APPENDERS):
                names.written.update(loaded)
            elif kind in ("global", "variable", "attribute"):
                loaded[len(loaded) - (kind == "attribute") :] = [value]
                names.assigns |= (
                    value in ("setattr", "delattr", "__setattr__") and not is_constructor
                )


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> CodeNames:
    names = CodeNames(is_understood=IS_KNOWN_PYTHON)
    for part in nested(code):
        instructions = list(_instructions(part, names))
        _read_loads(instructions, names)
        _read_writes(instructions, part, code.co_freevars, names)
        if part.co_flags & inspect.CO_OPTIMIZED:  # not the body of a class
            words = [word for word in (*part.co_names, *part.co_consts) if type(word) is str]
            dunders = {word for word in words if re.fullmatch(r"__\w+__", word)} - _PLAIN_DUNDERS
            unread = dunders | _OUTSIDE_THE_GRAPH.intersection(part.co_names)
            names.unread = names.unread or min(unread, default=None)
    return names


def chains_of(code: CodeType, variable: str) -> Collection[Chain] | None:
    """The attribute chains that `code` reads from a non-global variable, or None if unknown."""
    names = names_in(code)
    is_known = names.is_understood and REFLECTION.isdisjoint(names.globals)
    return names.variables.get(variable, ()) if is_known else None
