import itertools

import jax
import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workloads.checks import Invalid
from workloads.trainer import checkpoint, epochs, jax_step, randomness
from workloads.trainer.job import atomic_write
from workloads.trainer.optimizers import SGD, Adam
from workloads.trainer.task import Task


def test_adam_matches_keras():
    random = np.random.RandomState(0)
    weight = random.normal(size=(3, 2)).astype(np.float32)
    theirs, variable = keras.optimizers.AdamW(0.1, weight_decay=0.2, epsilon=1e-12), keras.Variable(weight)
    ours, slots = Adam(epsilon=1e-12, weight_decay=0.2), {"m": 0, "v": 0}
    for count in range(1, 6):
        gradient = random.normal(size=(3, 2)).astype(np.float32)
        theirs.apply([gradient], [variable])
        weight, slots = ours.update("kernel", weight, gradient, slots, 0.1, float(count))
    np.testing.assert_allclose(weight, variable.numpy(), atol=1e-4)


def test_draws_are_uniform_and_differ_by_seed_step_row_and_order():
    def draws(seed, step):
        with randomness.keyed(seed, np.int32(step), np.arange(4, dtype=np.int32)):
            return [row for _ in range(2) for row in np.asarray(randomness.uniform((4, 20_000)))]

    rows = np.array(draws(0, 0) + draws(0, 1) + draws(1, 0))
    assert 0 < rows.min() < rows.max() < 1
    np.testing.assert_allclose(np.histogram(rows, 10, (0, 1))[0] / rows.size, 0.1, atol=0.002)
    with_neighbours = np.r_[rows, np.roll(rows, 1, axis=1)]
    assert np.abs(np.corrcoef(with_neighbours) - np.eye(48)).max() < 0.035
    np.testing.assert_array_equal(rows[:8], draws(0, 0))


def test_dropout_keeps_the_mean_and_can_share_its_mask():
    with randomness.keyed(0, np.int32(0), np.arange(8, dtype=np.int32)):
        dropped = np.asarray(randomness.Dropout(0.25, (None, 1, None))(np.ones((8, 3, 4000), "f"), training=True))
    assert (dropped == 0).mean() == pytest.approx(0.25, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.02)
    np.testing.assert_array_equal(dropped[:, 0], dropped[:, 2])


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(1, 40), st.integers(1, 5), st.integers(1, 3), st.integers(0, 30))
def test_an_epoch_has_each_example_once_however_it_is_split_or_resumed(count, share, hosts, start):
    examples, size = {"x": np.arange(count)}, share * hosts
    steps = -(-count // size)
    whole = list(itertools.islice(epochs.batches(examples, size, 1, 0, 0, 1), start + steps))
    assert sorted(x for batch in whole[:steps] for x in batch["x"][batch["weight"] > 0]) == list(range(count))
    parts = [next(epochs.batches(examples, size, 1, start, host, hosts)) for host in range(hosts)]
    for name in ("x", "weight"):
        np.testing.assert_array_equal(np.concatenate([part[name] for part in parts]), whole[start][name])


def test_the_step_compiles_ahead_of_time_and_reuses_its_state_buffers():
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(64)])
    task = Task(
        model, lambda batch, mean: {"loss": mean(model(batch["x"]))}, None, SGD(), None, 1, steps_per_dispatch=4
    )
    compiled = jax_step.trace(task, jax.devices()[:1], {"x": np.zeros((8, 64), np.float32)}).lower().compile()
    assert compiled.memory_analysis().alias_size_in_bytes == (64 * 64 + 64) * 4


SAVED = checkpoint.Checkpoint(10, 1.0, {"batch_size": 32}, {"w": np.ones(3, np.float32)})


@pytest.mark.parametrize(
    ("shapes", "fixed", "total", "message"),
    [
        ({"w": (3,)}, {"batch_size": 64}, 20, "batch_size: 64: was 32 in the run being resumed"),
        ({"w": (4,)}, {}, 20, r"w is \(3,\) there and \(4,\) here"),
        ({"w": (3,), "w:m": (3,)}, {}, 20, "w:m is absent there"),
        ({"w": (3,)}, {}, 5, "at step 10, past this run's 5"),
    ],
)
def test_a_checkpoint_that_does_not_fit_says_why(shapes, fixed, total, message):
    with pytest.raises(Invalid, match=message):
        checkpoint.check_compatible(SAVED, shapes, fixed, total)


def test_weights_that_are_not_finite_are_never_saved_and_a_cut_file_is_refused(tmp_path):
    checkpoint.save(tmp_path, SAVED)
    with pytest.raises(Invalid, match="NaN"):
        checkpoint.save(tmp_path, checkpoint.Checkpoint(11, 1.0, {}, {"w": np.float32([1, np.inf, 1])}))
    assert checkpoint.load(tmp_path).step == 10
    path = tmp_path / checkpoint.NAME
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(Invalid, match="cannot be read"):
        checkpoint.load(tmp_path)


@pytest.mark.parametrize(("keep", "kept"), [(0, 3), (1, 0), (2, 2)])
def test_keeping_0_checkpoints_keeps_them_all(tmp_path, keep, kept):
    for step in range(3):
        checkpoint.save(tmp_path, checkpoint.Checkpoint(step, 1.0, {}, SAVED.state), keep)
    assert len(list(tmp_path.glob("checkpoints/*"))) == kept


def test_a_failed_write_leaves_the_old_folder(tmp_path):
    def write(text, fail):
        with atomic_write(tmp_path / "hf") as temporary:
            temporary.mkdir()
            (temporary / text).touch()
            if fail:
                raise OSError

    write("first", False)
    write("second", False)
    with pytest.raises(OSError):
        write("third", True)
    assert [path.name for path in tmp_path.rglob("*")] == ["hf", "second"]
