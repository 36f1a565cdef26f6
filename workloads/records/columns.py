"""Decodes a block of `tf.train.Example` records into NumPy arrays, all records at once.

The array code knows only the layout that TensorFlow and `example.encode` write. Any other block goes through
`example.decode`, which is slower and knows the whole wire format.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..files import Location, bad_data
from . import example

_MESSAGE_1, _MESSAGE_2, _MESSAGE_3 = 0x0A, 0x12, 0x1A  # tags of length-delimited fields
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # of 2**64: the usual multiplier for hashing
_MAX_VARINT_BYTES = 4  # ids below 2**28


@dataclass(frozen=True)
class Column:
    """One feature of many records: their values end to end (int32), and how many each record has."""

    values: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, lists: Sequence[Sequence[int]]) -> "Column":
        values = np.array([value for values in lists for value in values], np.int32)
        return cls(values, np.array([len(values) for values in lists], np.int64))

    def hashes(self) -> np.ndarray:
        """64 bits for each record. They depend only on its values, and not on any zeros that pad them."""
        ends = np.cumsum(self.lengths)
        positions = np.arange(len(self.values)) - np.repeat(ends - self.lengths, self.lengths)
        odd = np.cumprod(np.full(self.lengths.max(initial=0), _GOLDEN_RATIO))
        mixed = self.values.astype(np.uint64) * odd[positions]
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed ^ mixed >> np.uint64(29))])
        return (sums[ends] - sums[ends - self.lengths]) * _GOLDEN_RATIO


class _OtherLayout(Exception):
    """The block needs the general decoder."""


def decode(payloads: Sequence[bytes], location: Location) -> dict[str, Column]:
    """The int64 features of the records, by name. A record that lacks one has length 0 there."""
    try:
        return _decode_vectorised(payloads)
    except (_OtherLayout, IndexError, UnicodeDecodeError):
        records = [example.decode(payload, location) for payload in payloads]
    try:
        names = sorted({name for record in records for name in record})
        return {name: Column.of([record.get(name, []) for record in records]) for name in names}
    except OverflowError:
        raise bad_data(location, "contains a number too large to be a token id. Check what wrote the shards.") from None


def _decode_vectorised(payloads: Sequence[bytes]) -> dict[str, Column]:
    joined = b"".join(payloads)
    data = np.frombuffer(joined, np.uint8)
    sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
    ends = np.cumsum(sizes)
    entries = _entries(data, _enter_last(data, ends - sizes, ends, _MESSAGE_1), ends)

    entry_starts, entry_ends = (np.stack(side, axis=1).ravel() for side in zip(*entries, strict=True))
    name_starts, name_ends = _enter(data, entry_starts, _MESSAGE_1)
    starts = _enter_last(data, name_ends, entry_ends, _MESSAGE_2)
    starts = _enter_last(data, starts, entry_ends, _MESSAGE_3)
    starts = _enter_last(data, starts, entry_ends, _MESSAGE_1)

    columns = {}
    for slot in range(len(entries)):  # each record has its own order of features
        name = joined[name_starts[slot] : name_ends[slot]]
        found = np.flatnonzero(name_ends - name_starts == len(name))
        letters = data[name_starts[found, None] + np.arange(len(name))]
        found = found[(letters == np.frombuffer(name, np.uint8)).all(axis=1)]
        if not np.array_equal(found // len(entries), np.arange(len(payloads))):
            raise _OtherLayout
        columns[name.decode()] = _column(data, starts[found], entry_ends[found])
    return columns


def _entries(data: np.ndarray, position: np.ndarray, ends: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Where the first, second... feature of each record starts and ends."""
    entries = []
    while (position < ends).all() and len(position):
        start, position = _enter(data, position, _MESSAGE_1)
        entries.append((start, position))
    if not entries or (position != ends).any():
        raise _OtherLayout
    return entries


def _enter(data: np.ndarray, position: np.ndarray, tag: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the body of the field at each position starts and ends."""
    if (data[position] != tag).any():
        raise _OtherLayout
    byte = data[position + 1]
    length, start = (byte & 0x7F).astype(np.int64), position + 2
    for shift in range(7, 7 * _MAX_VARINT_BYTES + 1, 7):
        more = byte > 0x7F
        if not more.any():
            return start, start + length
        byte = data[start] * more
        length |= (byte & 0x7F).astype(np.int64) << shift
        start = start + more
    raise _OtherLayout


def _enter_last(data: np.ndarray, position: np.ndarray, ends: np.ndarray, tag: int) -> np.ndarray:
    """The same for a field that must reach to the end of its message."""
    start, end = _enter(data, position, tag)
    if (end != ends).any():
        raise _OtherLayout
    return start


def _column(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Column:
    sizes = ends - starts
    if not sizes.all() or (data[ends - 1] > 0x7F).any():
        raise _OtherLayout
    bounds = np.concatenate(([0], np.stack((starts, ends), axis=1).ravel(), [len(data)]))
    packed = data[np.repeat(np.arange(len(bounds) - 1) % 2 == 1, np.diff(bounds))]
    continues = packed > 0x7F
    if not continues.any():
        return Column(packed.astype(np.int32), sizes)

    # Fold each byte's successor into it, from the far end of the longest varint, then keep the first bytes.
    low = (packed & 0x7F).astype(np.int32)
    values, run = low.copy(), continues[:-1]
    for depth in range(1, _MAX_VARINT_BYTES + 1):
        if not run.any():
            break
        if depth == _MAX_VARINT_BYTES:
            raise _OtherLayout
        values[:-depth] |= (low[depth:] << 7 * depth) * run
        run = run[:-1] & continues[depth:-1]
    firsts = np.flatnonzero(np.concatenate(([True], ~continues[:-1])))
    return Column(values[firsts], np.diff(np.searchsorted(firsts, np.cumsum(sizes)), prepend=0))
