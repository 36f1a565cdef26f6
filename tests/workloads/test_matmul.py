import numpy as np
import pytest

from workloads.checks import Hardware, Invalid
from workloads.matmul import measure, params
from workloads.matmul.sides import Side


@pytest.mark.parametrize("framework", ["jax", "tensorflow"])
def test_it_measures_and_says_that_both_sides_were_the_cpu(launch, tmp_path, framework):
    result = launch("workloads.matmul", {"batch": 30, "size": 16}, "", tmp_path / "model", framework).finish().result
    assert [case["batch"] for case in result["cases"]] == [1, 10, 30]
    assert result["cpu_tflops"] == pytest.approx(2 * 30 * 16**3 / result["cpu_seconds"] / 1e12)
    assert result["both_cpu"]
    assert "in fact the CPU" in result["verdict"]


@pytest.mark.parametrize(
    ("speedups", "crossing", "verdict"),
    [
        ([1.2, 0.5, 3, 40], 100, "cross between 10 x 64 x 64 and 100 x 64 x 64"),
        ([2, 2, 3, 40], 1, "ahead all the way"),
        ([0.1, 2, 0.5, 0.9], None, "CPU is still ahead at 1000 x 64 x 64"),
    ],
)
def test_the_lines_cross_where_the_accelerator_goes_ahead_and_stays(speedups, crossing, verdict):
    rows = [{"batch": 10**n, "size": 64, "speedup": x, "speedup_with_copies": x / 2} for n, x in enumerate(speedups)]
    summary = measure.summary(rows, both_cpu=False)
    assert summary["crossings"] == [{"size": 64, "batch": crossing}]
    assert verdict in summary["verdict"]


def test_rounding_to_bfloat16_agrees_but_one_wrong_matrix_does_not():
    import ml_dtypes

    def spoiled(left, right):
        return np.concatenate([left[:-1] @ right[:-1], right[-1:] @ left[-1:]])

    exact = Side("cpu", np.asarray, np.matmul)
    rounding = Side("tpu", lambda array: array.astype(ml_dtypes.bfloat16).astype(np.float32), np.matmul)
    assert 1e-4 < measure.compare(exact, rounding, 50, 64, params.Params())["relative_error"] < 0.005
    with pytest.raises(Invalid, match="differs from the CPU's"):
        measure.compare(exact, Side("tpu", np.asarray, spoiled), 50, 64, params.Params())


def test_work_that_would_not_fit_is_refused_and_a_rehearsal_is_small():
    with pytest.raises(Invalid, match="Use 16 or less"):
        params.parse({"size": [64, 4096]}, Hardware())
    assert params.parse(params.for_rehearsal({}, Hardware()), Hardware()).cases()[-1] == (1024, 64)
