"""The rules that keep the tests easy to read and to run alone."""

import ast
import importlib
import re
from pathlib import Path

import pytest

from benchmarks.__main__ import BENCHMARKS, PRODUCT

CHECKOUT = Path(__file__).parents[2]
FILES = sorted([*CHECKOUT.glob("tests/**/*.py"), *CHECKOUT.glob("benchmarks/**/*.py")])


def imported_test_modules(source):
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return [name for name in names if re.search(r"(^|\.)(test_\w+|conftest)\b", name)]


def test_nothing_imports_a_test_module():
    """Helpers that several files need belong in tests/support."""
    found = {str(path.relative_to(CHECKOUT)): imported_test_modules(path.read_text()) for path in FILES}
    assert {path: names for path, names in found.items() if names} == {}


def test_an_import_of_a_test_module_would_be_noticed():
    for line in ("from tests.a.test_b import c", "from tests.a import test_b", "import tests.a.conftest"):
        assert imported_test_modules(line)
    assert not imported_test_modules("from tests.support.project import Project")


@pytest.mark.slow
def test_each_benchmark_of_the_product_can_be_imported():
    """They use the tests' helpers, and are seldom run."""
    for name in (name for name, (environment, _) in BENCHMARKS.items() if environment == PRODUCT):
        assert importlib.import_module(f"benchmarks.{name}").__doc__
