"""Carries the options of `jitonce reuse` to the script's processes, and their records back."""

import json
import os
from collections.abc import Mapping

from jitonce._reuse.mode import ReuseMode
from jitonce._reuse.records import Limitation, LimitKind, Record
from jitonce.observe.processes import spool

REQUEST, SPOOLS = "JITONCE_REUSE", "JITONCE_REUSE_SPOOLS"  # which our sitecustomize reads


def request(mode: ReuseMode, store: str | None) -> str:
    """Encodes the command's options as the value of the environment variable `REQUEST`."""
    return json.dumps([mode.name, store])


def turn_on_from_environment(variables: Mapping[str, str]) -> None:
    """Turns `reuse` on for good, in a process that has just imported JAX."""
    from jitonce._reuse import handle
    from jitonce._store.folder import Store

    mode, path = json.loads(variables[REQUEST])
    spools = list(filter(None, variables.get(SPOOLS, "").split(os.pathsep)))
    reported: set[Limitation] = set()

    def report(record: Record) -> None:
        """Sends a record at once, since a pool kills its workers."""
        if isinstance(record, Limitation):
            if record in reported:
                return
            reported.add(record)
        for folder in spools:
            spool.send(folder, [record])

    try:
        store = None if path is None else Store(path)
    except OSError as error:
        store = None
        report(Limitation(LimitKind.UNSTORED, str(error)))
    handle.turn_on(report, ReuseMode[mode], store)
