"""How the library's modules depend on one another."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

CURVES = Path(__file__).resolve().parents[2] / "curves"


def imports():
    """Each module with those that it imports, at the top or inside a function."""
    paths = {
        ".".join(("ecmsg.curves", *path.relative_to(CURVES).with_suffix("").parts)): path
        for path in CURVES.rglob("*.py")
    }
    return {
        module: {
            name
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
            if isinstance(node, ast.ImportFrom)
            for name in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
            if name in paths
        }
        for module, path in paths.items()
    }


def test_no_module_imports_itself_by_way_of_others():
    order = list(TopologicalSorter(imports()).static_order())  # Raises on a cycle.
    assert order.index("ecmsg.curves.keyfiles") < order.index("ecmsg.curves.keys")
