"""How an equation is named to the user."""

import os
from collections.abc import Sequence
from typing import Any

from jitonce._compat import jaxprs
from jitonce._origin import is_users_file


def named(site: Sequence[Any]) -> tuple[str, str | None]:
    """The operation and the user's line, for an equation that follows the calls which lead to it.

    The line is None if no code of the user's leads there.
    """
    lines = (
        f"{os.path.basename(code.co_filename)}:{jaxprs.line_of(code, instruction)}"
        for eqn in reversed(site)
        for code, instruction in zip(*jaxprs.traceback_of(eqn))
        if is_users_file(code.co_filename)
    )
    name = site[-1].params.get("name", site[-1].primitive.name) if site else "jit"
    return str(name).strip("_"), next(lines, None)
