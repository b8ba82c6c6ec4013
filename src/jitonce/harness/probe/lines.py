"""Finds the source line of each operation in the lowered programs."""

import linecache
from collections import Counter
from collections.abc import Callable, Iterable

from jitonce._compat import modules
from jitonce._origin import is_users_file
from jitonce.harness.origins import OperationSource


def origins(
    programs: Iterable[modules.LoweredModule], display_name: Callable[[str], str]
) -> list[OperationSource]:
    """Counts operations by kind and line. `display_name` names a file alike on all sides."""
    counts = Counter(
        (operation, _blamed(stack))
        for program in programs
        for operation, stack in modules.operations(program.module)
    )
    return [
        OperationSource(
            operation=operation,
            file=file and display_name(file),
            line=line,
            code=linecache.getline(file, line).strip(),
            count=count,
        )
        for (operation, (file, line)), count in counts.items()
    ]


def _blamed(stack: list[modules.Frame]) -> modules.Frame:
    """The innermost frame that the user can edit, or else the innermost."""
    return next((frame for frame in stack if is_users_file(frame[0])), [*stack, ("", 0)][0])
