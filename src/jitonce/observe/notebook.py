"""`%load_ext jitonce`: watches all later cells, and adds `%why` and `%%why`."""

import ast
from typing import Any

from jitonce._errors import RecompileError
from jitonce.observe.watching import Watch

_USAGE = "usage: %why, or %%why [--max-recompiles N] [--live] as the first line of a cell"

_watches: dict[int, Watch] = {}  # by the id of the shell


def load(shell: Any) -> None:
    unload(shell)
    watch = _watches[id(shell)] = Watch().__enter__()

    def why(line: str, cell: str | None = None) -> object:
        """Says what recompiled, where and why.

        %why                                    since %load_ext jitonce
        %%why [--max-recompiles N] [--live]     in this cell, also against earlier ones
        """
        if cell is not None:
            return _run_watched(shell, cell, _watch_for(line))
        if line.strip():
            raise _usage_error(f"%why takes no arguments, but got {line.strip()!r}")
        print(watch)
        return None

    shell.register_magic_function(why, "line_cell")


def unload(shell: Any) -> None:
    if (watch := _watches.pop(id(shell), None)) is not None:
        watch.close()
        for magics in shell.magics_manager.magics.values():
            magics.pop("why", None)


def _watch_for(line: str) -> Watch:
    words = line.partition("#")[0].replace("=", " ").split()
    rest = [word for word in words if word != "--live"]
    if rest and not (len(rest) == 2 and rest[0] == "--max-recompiles" and rest[1].isdecimal()):
        raise _usage_error(f"%%why does not understand {line.strip()!r}")
    return Watch(int(rest[1]) if rest else None, live="--live" in words)


def _usage_error(problem: str) -> Exception:
    from IPython.core.error import UsageError

    return UsageError(f"{problem}. {_USAGE}")


def _run_watched(shell: Any, cell: str, seen: Watch) -> object:
    """Runs a cell under a watch, and returns the value of its last expression.

    Its errors are raised as those of the outer cell.
    """
    source = shell.transform_cell(cell)
    file = shell.compile.cache(source, shell.execution_count, raw_code=cell)
    tree = shell.transform_ast(shell.compile.ast_parse(source, filename=file))
    is_shown = tree.body and isinstance(tree.body[-1], ast.Expr) and not cell.rstrip().endswith(";")
    last = ast.Expression(tree.body.pop().value if is_shown else ast.Constant(None))
    spaces = shell.user_global_ns, shell.user_ns
    seen.__enter__()
    try:
        exec(shell.compile(tree, file, "exec"), *spaces)
        value = eval(shell.compile(ast.fix_missing_locations(last), file, "eval"), *spaces)
    finally:
        seen.close()
        print(seen)
    if seen.is_over_budget:
        raise RecompileError(f"the cell is over its budget of {seen.max_recompiles} recompiles")
    return value
