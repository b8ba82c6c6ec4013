import ast
import graphlib
from pathlib import Path

import jitonce

ROOT = Path(jitonce.__file__).parent.parent


def test_no_module_of_observe_leads_back_to_itself():
    """Imports inside functions, and those for types alone, count too."""
    imports = {}
    for file in (ROOT / "jitonce" / "observe").rglob("*.py"):
        found = [n for n in ast.walk(ast.parse(file.read_text())) if isinstance(n, ast.ImportFrom)]
        name = ".".join(file.relative_to(ROOT).with_suffix("").parts)
        imports[name] = {
            m for n in found for a in n.names for m in (n.module, f"{n.module}.{a.name}")
        }
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("jitonce.observe.reading.compiled") < order.index("jitonce.observe.advice")
