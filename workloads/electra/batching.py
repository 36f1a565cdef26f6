"""Batches of examples of similar length, cut to one of a few fixed lengths, so that little work goes into padding."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ..trainer.task import Arrays

_MULTIPLE = 8
_LEAST_SAVING = 0.05  # each length is compiled separately


def padded_lengths(examples: Arrays, most: int) -> np.ndarray:
    """For each example, the shortest of up to `most` lengths that holds it. The lengths are chosen one at a time."""
    mask = examples["input_mask"]
    needed = np.minimum(-(-mask.sum(axis=1) // _MULTIPLE) * _MULTIPLE, mask.shape[1])
    padded = np.full_like(needed, needed.max())
    for _ in range(most - 1):
        options = (np.where(needed <= length, np.minimum(padded, length), padded) for length in np.unique(needed))
        best = min(options, key=np.sum)
        if best.sum() > (1 - _LEAST_SAVING) * padded.sum():
            break
        padded = best
    return padded


def trimmed(examples: Arrays, length: int) -> Arrays:
    by_token = [name for name, rows in examples.items() if rows.ndim == 2 and name != "label_set"]
    return examples | {name: examples[name][:, :length] for name in by_token}


def batches(
    examples: Arrays, lengths: np.ndarray, size: int, seed: int, start: int, host: int, hosts: int
) -> Iterator[Arrays]:
    """Each example once an epoch. Batches gain `weight`, which is 0 for the rows that fill up the incomplete one."""
    count = len(lengths)
    steps = math.ceil(count / size)
    weights = (np.arange(steps * size) < count).astype(np.float32).reshape(steps, hosts, -1)
    first_epoch, skip = divmod(start, steps)
    for epoch in itertools.count(first_epoch):
        random = np.random.RandomState((seed, epoch))
        shuffled = random.permutation(count)
        by_length = shuffled[np.argsort(lengths[shuffled], kind="stable")]
        order = np.resize(by_length, (steps, hosts, size // hosts))
        for number in random.permutation(steps)[skip:]:
            batch = {name: rows[order[number, host]] for name, rows in examples.items()}
            yield trimmed(batch, lengths[order[number]].max()) | {"weight": weights[number, host]}
        skip = 0
