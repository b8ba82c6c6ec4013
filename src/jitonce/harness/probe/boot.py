"""Starts a worker. It is run by its path, with its settings as one argument, in JSON.

The measuring code is loaded from this copy of jitonce and then taken out of `sys.modules`. A
scenario's `import jitonce` therefore finds the side's own library, which may be any revision.
"""

import contextlib
import importlib
import importlib.machinery
import json
import os
import sys
from collections.abc import Sequence
from typing import Any

_HERE = os.path.dirname(os.path.realpath(__file__))
_BESIDE_PACKAGE = os.path.realpath(os.path.join(_HERE, "..", "..", ".."))


class _ThisCopy:
    """An import finder for this copy of jitonce, and for nothing that is installed beside it."""

    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None" = None, target: object = None
    ) -> "importlib.machinery.ModuleSpec | None":
        if name != "jitonce":
            return None
        return importlib.machinery.PathFinder.find_spec(name, [_BESIDE_PACKAGE])


def main(settings: dict[str, Any]) -> None:
    if sys.version_info[:2] < (3, 10):  # noqa: UP036 (a side may be any interpreter)
        sys.exit("measuring needs Python 3.10 or later")
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != _HERE]
    if settings["core"] is not None:
        # Libraries size their thread pools as they are imported.
        with contextlib.suppress(AttributeError, OSError):
            os.sched_setaffinity(0, [settings["core"]])

    sys.meta_path.insert(0, _ThisCopy)
    tree = importlib.import_module("jitonce.harness.probe.imports").SourceTree(**settings["tree"])
    tree.install()  # before JAX is imported, since the repository may be JAX's own
    worker = importlib.import_module("jitonce.harness.probe.worker")
    sys.meta_path.remove(_ThisCopy)
    for name in [name for name in sys.modules if name.partition(".")[0] == "jitonce"]:
        del sys.modules[name]
    sys.meta_path.append(_ThisCopy)  # for a side that has no jitonce
    worker.main(settings["socket"], tree)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
