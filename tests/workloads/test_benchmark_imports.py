"""The benchmarks are seldom run, and many of their imports are inside functions, so a move can break one unseen."""

import ast
import pkgutil
from pathlib import Path

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_all_that_the_benchmarks_import_from_the_workloads_exists():
    nodes = (node for path in BENCHMARKS.glob("*.py") for node in ast.walk(ast.parse(path.read_text())))
    imports = (node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("workloads"))
    names = {f"{node.module}.{alias.name}" for node in imports for alias in node.names}
    assert names
    for name in sorted(names):
        pkgutil.resolve_name(name)
