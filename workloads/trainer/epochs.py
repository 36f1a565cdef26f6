"""Shuffled batches of examples that fit in memory."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from .task import Arrays

_GATHERED_ROWS = 8192


def batches(examples: Arrays, size: int, seed: int, start: int, host: int, hosts: int) -> Iterator[Arrays]:
    """Each example once an epoch. Batches gain `weight`, which is 0 for the rows that fill up an epoch's last one."""
    count = len(next(iter(examples.values())))
    steps = math.ceil(count / size)
    stride = math.ceil(_GATHERED_ROWS / size)
    weights = (np.arange(steps * size) < count).astype(np.float32).reshape(steps, hosts, -1)[:, host]
    first_epoch, skip = divmod(start, steps)
    for epoch in itertools.count(first_epoch):
        shuffled = np.random.RandomState((seed, epoch)).permutation(count)
        order = np.resize(shuffled, (steps, hosts, size // hosts))
        for first in range(skip, steps, stride):
            span = slice(first, first + stride)
            gathered = {name: rows[order[span, host]] for name, rows in examples.items()} | {"weight": weights[span]}
            for arrays in zip(*gathered.values(), strict=True):
                yield dict(zip(gathered, arrays, strict=True))
        skip = 0
