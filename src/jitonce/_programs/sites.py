"""How an equation is named to the user."""

import os
from collections.abc import Sequence

from jitonce._compat import jaxprs
from jitonce._compat.types import JaxprEqn
from jitonce._origin import is_users_file


def operation_and_line(site: Sequence[JaxprEqn]) -> tuple[str, str | None]:
    """Returns the name of an equation's operation, and the user's line that leads to it.

    `site` lists the calls around the equation, outermost first, and then the equation itself. The
    line is None if no code of the user's leads there.
    """
    lines = (
        f"{os.path.basename(code.co_filename)}:{jaxprs.line_of(code, instruction)}"
        for eqn in reversed(site)
        for code, instruction in zip(*jaxprs.traceback_of(eqn))
        if is_users_file(code.co_filename)
    )
    name = site[-1].params.get("name", site[-1].primitive.name) if site else "jit"
    return str(name).strip("_"), next(lines, None)
