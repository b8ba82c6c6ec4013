"""A scenario file, read without running it."""

import ast
import difflib
import functools
import hashlib
import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jitonce import _files
from jitonce._errors import InputError
from jitonce.harness.records import MAIN_VARIANTS, METHOD, REUSE, SIZES, WORKLOAD, Lesson

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_NEEDED = ("naive", "fixed", WORKLOAD)

# Constant -> its default, which also gives its type.
_CONSTANTS: dict[str, object] = {
    "KIND": "other",
    "SOURCES": (),
    "SIZES": ("small",),
    "EXTRA_VARIANTS": (),
    "NEEDS": (),
    "MIN_JAX": "0",
    "DEVICES": 1,
    "CAUSE": "",
    "NEW_PROCESS": False,
}
# These may be computed, so the measuring process reads them. The values stand for their types.
_SETTINGS = {"STEPS": 1, "TOLERANCE": 1.0}


@dataclass(frozen=True)
class Scenario:
    """What can be known of a scenario without importing JAX."""

    path: Path
    lesson: Lesson
    variants: tuple[str, ...]
    sizes: tuple[str, ...]
    needs: tuple[str, ...]
    min_jax: str
    devices: int
    cause: str
    adds_reuse: bool  # whether the harness adds `reuse`, which the file does not define
    # Of a pytest-benchmark test: its name in its file.
    # Until `collecting` has listed the tests, the name only narrows them down, and may be "".
    test: str | None = None
    new_process: bool = False  # whether each step runs in a new process

    @property
    def name(self) -> str:
        return f"{self.path.stem}::{self.test}" if self.test else self.path.stem

    def is_reuse(self, variant: str) -> bool:
        """Whether a variant is naive with `jitonce.reuse()` on."""
        return self.adds_reuse and variant == REUSE

    def as_written(self) -> "Scenario":
        """Returns the scenario with only the variants that its file defines."""
        own = tuple(variant for variant in self.variants if not self.is_reuse(variant))
        return replace(self, variants=own, adds_reuse=False)

    @property
    def is_at_project_top(self) -> bool:
        """Whether the file is at a project's top, or in its `src/`.

        The modules beside it are then the code under test, and not its helpers.
        """
        folder = self.path.parent
        top = folder.parent if folder.name == "src" else folder
        return any((top / name).exists() for name in (".git", *PROJECT_FILES))

    @functools.cached_property
    def version(self) -> str:
        """A hash of the code of the file and its helpers, and of the harness's method."""
        digest = hashlib.sha256(f"method {METHOD}".encode())
        is_alone = self.is_at_project_top or self.test is not None
        for path in [self.path] if is_alone else with_helpers(self.path):
            text, tree = parse(path)
            start = tree.body[0].end_lineno if ast.get_docstring(tree) else 0
            digest.update("\n".join(text.splitlines()[start:]).encode())
        return digest.hexdigest()[:12]


def load(path: Path) -> Scenario:
    """Reads a scenario file. Raises InputError, naming the file, if it is not one."""
    text, tree = parse(path)
    bound = dict(_bindings(tree.body))
    constants = {name: _constant(path, name, bound.get(name)) for name in _CONSTANTS}
    is_workload = WORKLOAD in bound and not bound.keys() & {"naive", "fixed"}
    main = (WORKLOAD,) if is_workload else MAIN_VARIANTS
    _reject_unused_names(path, tree, bound, (*main, *constants["EXTRA_VARIANTS"]))
    for name in (*main, *constants["EXTRA_VARIANTS"]):
        if name not in bound and name != "manual":
            other = f", or else only `{WORKLOAD}(size)`" if name in main else ""
            raise InputError(
                f"{path}: a scenario needs a function `{name}(size)`{other}. It sets up, and "
                "returns a function `step(i)` that runs one step and returns its arrays"
            )
    if not re.match(r"v?\d", constants["MIN_JAX"]):
        raise InputError(f"{path}: MIN_JAX must be a release, not {constants['MIN_JAX']!r}")
    if not constants["SIZES"] or not set(constants["SIZES"]) <= set(SIZES):
        raise InputError(f"{path}: SIZES may hold {' and '.join(SIZES)}, not {constants['SIZES']}")
    variants = (*(name for name in main if name in bound), *constants["EXTRA_VARIANTS"])
    title, _, story = inspect.cleandoc(ast.get_docstring(tree) or path.stem).partition("\n")
    code = {name: ast.get_source_segment(text, bound[name]) or "" for name in variants}
    adds_reuse = not is_workload and REUSE not in variants
    kind, sources = constants["KIND"], list(constants["SOURCES"])
    return Scenario(
        path=path.resolve(),
        lesson=Lesson(title, story.strip(), kind, sources, code, adds_reuse and kind == "shapes"),
        variants=(*variants, REUSE) if adds_reuse else variants,  # asv goes by their positions
        sizes=constants["SIZES"],
        needs=constants["NEEDS"],
        min_jax=constants["MIN_JAX"],
        devices=constants["DEVICES"],
        cause=constants["CAUSE"],
        adds_reuse=adds_reuse,
        new_process=constants["NEW_PROCESS"],
    )


def has_variants(tree: ast.Module) -> bool:
    """Whether a file is meant as a scenario or a workload. A fixture may have such a name too."""
    return any(_is_variant(name, statement) for name, statement in _bindings(tree.body))


def _is_variant(name: str, statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.FunctionDef):
        return name in _NEEDED
    if any("fixture" in ast.unparse(decorator) for decorator in statement.decorator_list):
        return False
    may_be_misspelt = [argument.arg for argument in statement.args.args] == ["size"]
    return bool(difflib.get_close_matches(name, _NEEDED, cutoff=0.8 if may_be_misspelt else 1))


def needs_of(path: Path) -> tuple[str, ...]:
    """The `NEEDS` of any Python file."""
    return _constant(path, "NEEDS", dict(_bindings(parse(path)[1].body)).get("NEEDS"))


def _reject_unused_names(
    path: Path, tree: ast.Module, bound: dict[str, ast.stmt], variants: tuple[str, ...]
) -> None:
    """Raises InputError for a name that nothing reads, if it looks like a variant or setting."""
    constants = {**_CONSTANTS, **_SETTINGS}
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    read = {node.id for node in names if isinstance(node.ctx, ast.Load)}.union(variants, constants)
    for name, statement in bound.items():
        if name in read or name.startswith("_") or isinstance(statement, ast.ImportFrom):
            continue
        where, value = f"{path}, line {statement.lineno}", getattr(statement, "value", None)
        if name in (*MAIN_VARIANTS, WORKLOAD):
            raise InputError(
                f"{where}: `{name}` would never run. A file has either `naive` and `fixed`, or "
                f"`{WORKLOAD}`. Name any further variant in EXTRA_VARIANTS."
            )
        meant = [other for other, like in constants.items() if _could_be(value, like)]
        absent = {n.lower(): n for n in (*variants, *meant, WORKLOAD) if n not in bound}
        if close := difflib.get_close_matches(name.lower(), absent, n=1, cutoff=0.75):
            raise InputError(
                f"{where}: nothing reads `{name}`. Did you mean `{absent[close[0]]}`? "
                f"If not, call it `_{name}`."
            )


def _could_be(node: ast.expr | None, like: object) -> bool:
    """Whether an expression has the type of one of our constants, as far as its text shows."""
    if isinstance(node, ast.BinOp):
        return isinstance(like, (int, float))
    if isinstance(node, ast.Constant):
        kinds = {tuple: (str,), float: (int, float)}.get(type(like), (type(like),))
        return type(node.value) in kinds
    return isinstance(node, (ast.Tuple, ast.List)) and isinstance(like, tuple)


def parse(path: Path) -> tuple[str, ast.Module]:
    try:
        text = _files.read_source(path)
        return text, ast.parse(text, str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno or 1}: {error.msg}") from None
    except ValueError as error:
        raise InputError(f"{path}: not Python source ({error})") from None


def _bindings(body: Sequence[ast.AST]) -> Iterator[tuple[str, ast.stmt]]:
    """Yields each name that a module binds at its top level, with the statement that does so."""
    for statement in body:
        if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
            yield statement.name, statement
        elif isinstance(statement, ast.ImportFrom):
            yield from ((alias.asname or alias.name, statement) for alias in statement.names)
        elif isinstance(statement, (ast.Assign, ast.AnnAssign)):
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    yield node.id, statement
        else:
            for part in ("body", "orelse", "handlers"):
                yield from _bindings(getattr(statement, part, []))


def _constant(path: Path, name: str, statement: Any) -> Any:
    default = _CONSTANTS[name]
    if statement is None:
        return default
    try:
        value = ast.literal_eval(statement.value)
    except (ValueError, AttributeError):
        value = None
    if isinstance(default, tuple):
        items = [value] if isinstance(value, str) else value
        if isinstance(items, (list, tuple)) and all(isinstance(item, str) for item in items):
            return tuple(items)
    elif type(value) is type(default):
        return value
    wanted = "tuple of strings" if isinstance(default, tuple) else type(default).__name__
    raise InputError(f"{path}, line {statement.lineno}: {name} must be a literal {wanted}")


def with_helpers(path: Path) -> list[Path]:
    """`path`, and the modules beside it that it imports, directly or not."""
    return list(_with_helpers(path, path.parent, set()))


def _with_helpers(path: Path, root: Path, met: set[Path]) -> Iterator[Path]:
    if path in met or not path.is_file():
        return
    met.add(path)
    yield path
    for node in ast.walk(parse(path)[1]):
        base, names = root, []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = path.parents[node.level - 1] if node.level else root
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        for name in names:
            folder = base
            for part in name.split("."):
                yield from _with_helpers(folder / f"{part}.py", root, met)
                folder = folder / part
                yield from _with_helpers(folder / "__init__.py", root, met)
