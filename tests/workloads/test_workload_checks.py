import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workloads.checks import Hardware, batch_problems, read


@dataclass(frozen=True)
class Example:
    epochs: int = field(default=1, metadata={"min": 1})
    rate: float | None = None
    shuffle: bool = False
    model: Literal["mlp", "big-cnn"] = "mlp"
    sizes: tuple[int, ...] = ()


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        ("epochs", "1e6", 1_000_000),
        ("epochs", 3.0, 3),
        ("epochs", " 10_000 ", 10_000),
        ("rate", "1e−3", 0.001),
        ("rate", None, None),
        ("shuffle", "Yes", True),
        ("model", "Big–CNN", "big-cnn"),
        ("sizes", "8", (8,)),
        ("sizes", ["8", 16], (8, 16)),
    ],
)
def test_values_are_read_as_people_type_them(key, typed, meant):
    assert read(Example, {key: typed}) == (Example(**{key: meant}), [])


@pytest.mark.parametrize(
    ("key", "typed", "message"),
    [
        ("epochs", "1,000", "comma"),
        ("epochs", 2.5, "Use 2 or 3"),
        ("epochs", True, "not a number"),
        ("epochs", 0, "Use 1 or more"),
        ("epochs", None, "needs a single value"),
        ("rate", "nan", "not a number"),
        ("rate", "1e999", "not a number"),
        ("shuffle", "maybe", "neither true nor false"),
        ("model", "rnn", "mlp, big-cnn"),
        ("Epoch", 3, "Did you mean epochs"),
    ],
)
def test_a_bad_value_is_named_with_its_remedy(key, typed, message):
    params, (problem,) = read(Example, {key: typed})
    assert (params, problem.key, problem.value) == (Example(), key, typed if key.islower() else None)
    assert message in problem.message


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.dictionaries(st.sampled_from([*Example.__dataclass_fields__, "other"]), JSON))
def test_any_json_gives_a_valid_value_or_a_problem(raw):
    params, problems = read(Example, raw)
    assert {problem.key for problem in problems} <= set(raw)
    assert type(params.epochs) is int and params.epochs >= 1
    assert read(Example, vars(params)) == (params, [])


def test_a_batch_must_divide_over_the_devices():
    assert "Use 96 or 104" in str(batch_problems("batch_size", 100, Hardware("tpu", 8))[0])
    assert "Use 8." in str(batch_problems("batch_size", 3, Hardware("tpu", 8))[0])


def test_checking_parameters_loads_no_large_library():
    modules = ", ".join(f"workloads.{name}.params" for name in ("mnist", "matmul", "electra", "t2t"))
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2], text=True).split()
    assert not {"numpy", "keras", "jax", "pyarrow", "google.protobuf", "xopen", "tokenizers"} & set(loaded)
