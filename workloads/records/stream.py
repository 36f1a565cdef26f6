"""Shards as an endless stream of shuffled batches, in bounded memory.

One pass over the shards verifies them and notes how many rows each block of records gives. After that a batch is a
function of the seed and the step alone, so resuming needs no saved state and no replay.

An epoch is a permutation of the blocks, cut into lanes. A lane shuffles its rows a window of blocks at a time, and
fills a fixed part of every global batch. A host reads only the lanes of its own part, and the global batch is the
same for any number of hosts.
"""

import hashlib
import itertools
import json
import math
import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from ..files import File, Location, bad_data, read_range
from ..progress import Progress
from . import decoders, tfrecord
from .columns import Column

Rows = dict[str, np.ndarray]
ToRows = Callable[[dict[str, Column], File], tuple[Rows, Mapping[str, int]]]
"""Turns a block's features into arrays with a common first axis, and counts of anything worth reporting.

It must give the same rows every time, may run in several threads at once, and raises `bad_data` for bad records.
"""

MAX_LANES = 16
SHUFFLED_BLOCKS = 256  # over all lanes: 64 MB of records
PARALLEL_BYTES = 16 << 20  # less is read before other processes could start

_Decode = Callable[[bytes, Location, int], tuple[decoders.Decoded, int]]
_In = TypeVar("_In")
_Out = TypeVar("_Out")


class Block(NamedTuple):
    shard: int
    start: int
    size: int
    rows: int


@dataclass(frozen=True)
class RecordSet:
    """Verified shards. Make one with `scan`."""

    shards: Sequence[File]
    decode: _Decode
    to_rows: ToRows
    blocks: Sequence[Block]
    records: int
    tally: Counter[str]

    @property
    def rows(self) -> int:
        return sum(block.rows for block in self.blocks)

    def in_order(self) -> Iterator[Rows]:
        """Every row once, a block at a time."""
        with ThreadPoolExecutor(_threads()) as pool:
            yield from prefetch(pool, self.read, self.blocks, 2 * _threads())

    def batches(self, size: int, seed: int, start: int = 0, host: int = 0, hosts: int = 1) -> Iterator[Rows]:
        """This host's consecutive part of each global batch of `size` rows, from batch number `start`, for ever."""
        if size % hosts or not self.blocks:
            raise ValueError(f"cannot make batches of {size} for {hosts} hosts from {self.rows} rows")
        count = math.gcd(size, MAX_LANES) if len(self.blocks) > SHUFFLED_BLOCKS else 1
        width = size // count
        first, last = size // hosts * host, size // hosts * (host + 1)
        numbers = range(first // width, math.ceil(last / width))
        own = slice(first - numbers[0] * width, last - numbers[0] * width)
        pool = ThreadPoolExecutor(_threads())
        try:
            lanes = [rebatch(_Lane(self, seed, number, count).rows(start * width, pool), width) for number in numbers]
            for parts in zip(*lanes, strict=True):
                yield _take(_join(parts), own)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def read(self, block: Block) -> Rows:
        shard = self.shards[block.shard]
        decoded, size = self.decode(read_range(shard.location, block.start, block.size), shard.location, block.start)
        rows = self.to_rows(decoded.features, shard)[0] if size == block.size else {}
        if _length(rows) != block.rows:
            raise bad_data(shard.location, "has changed since this run began. Restore it, or start a new run.")
        return rows


def scan(shards: Sequence[File], to_rows: ToRows, cache: Path | None = None, recipe: object = None) -> RecordSet:
    """Read and verify every record once.

    With `cache`, the outcome is kept in that file and used again while the run, the shards' names and sizes and the
    `recipe` (whatever `to_rows` depends on, as JSON) stay the same. A run that resumes another's checks its own data.
    """
    parallel = decoders.cores() > 1 and sum(shard.size for shard in shards) > PARALLEL_BYTES
    decode = decoders.decode_in_pool if parallel else decoders.decode
    sizes = [(shard.path, shard.size) for shard in shards]
    described = json.dumps([os.environ.get("RUN_ID"), sizes, recipe], sort_keys=True)
    key = hashlib.sha256(described.encode()).hexdigest()
    saved = json.loads(cache.read_text()) if cache and cache.exists() else {}
    if (saved.get("format"), saved.get("key")) != (1, key):
        saved = {"format": 1, "key": key, **_build_index(shards, decode, to_rows)}
        if cache:
            cache.parent.mkdir(parents=True, exist_ok=True)
            temporary = cache.with_name(f"{cache.name}.{os.getpid()}.tmp")
            temporary.write_text(json.dumps(saved))
            temporary.replace(cache)
    blocks = [Block(*block) for block in saved["blocks"]]
    return RecordSet(shards, decode, to_rows, blocks, saved["records"], Counter(saved["tally"]))


def rebatch(pieces: Iterable[Rows], size: int) -> Iterator[Rows]:
    """The same rows in batches of `size`. The last batch may be shorter."""
    held: list[Rows] = []
    missing = size
    for piece in pieces:
        position, length = 0, _length(piece)
        while length - position >= missing:
            yield _join([*held, _take(piece, slice(position, position + missing))])
            held, position, missing = [], position + missing, size
        if position < length:
            held.append(_take(piece, slice(position, length)))
            missing -= length - position
    if held:
        yield _join(held)


def _build_index(shards: Sequence[File], decode: _Decode, to_rows: ToRows) -> dict[str, object]:
    progress = Progress()
    total = sum(shard.size for shard in shards)
    checked = 0
    lock = threading.Lock()
    abandoned = threading.Event()

    def index_shard(number: int) -> tuple[list[Block], int, Counter[str]]:
        nonlocal checked
        shard = shards[number]
        blocks = []
        records = 0
        tally = Counter[str]()
        for start, size, decoded in tfrecord.blocks(shard.location, decode):
            if abandoned.is_set():
                break
            rows, counts = to_rows(decoded.features, shard)
            blocks.append(Block(number, start, size, _length(rows)))
            records += decoded.records
            tally.update({name: int(count) for name, count in counts.items()})
            with lock:
                checked += size
            progress.report(f"Checked {checked / 1e6:,.0f} of {total / 1e6:,.0f} MB of records")
        return [block for block in blocks if block.rows], records, tally

    all_blocks, all_records, all_tally = [], 0, Counter[str]()
    with ThreadPoolExecutor(_threads()) as pool:
        try:
            for blocks, records, tally in pool.map(index_shard, [n for n, shard in enumerate(shards) if shard.size]):
                all_blocks += blocks
                all_records += records
                all_tally.update(tally)
        finally:
            abandoned.set()
    return {"blocks": all_blocks, "records": all_records, "tally": all_tally}


class _Window(NamedTuple):
    """Rows `keep` of the joined blocks are shuffled by `seed`, and the first `skip` of those are passed over."""

    blocks: list[Block]
    keep: slice
    seed: tuple[int, ...]
    skip: int


class _Lane:
    """Lane `number` of `count`: the same span of row positions in every epoch's order of blocks."""

    def __init__(self, records: RecordSet, seed: int, number: int, count: int) -> None:
        self.records, self.seed, self.number, self.window = records, seed, number, SHUFFLED_BLOCKS // count
        self.sizes = np.array([block.rows for block in records.blocks])
        total = int(self.sizes.sum())
        self.first, self.last = total * number // count, total * (number + 1) // count

    def rows(self, position: int, pool: ThreadPoolExecutor) -> Iterator[Rows]:
        if len(self.sizes) <= self.window:  # all of it fits in one window: read it once
            blocks = self.records.blocks
            read = dict(zip(blocks, pool.map(self.records.read, blocks), strict=True)).__getitem__
        else:
            read = self.records.read
        windows, upcoming = itertools.tee(self._windows(position))
        pieces = prefetch(pool, read, (block for window in upcoming for block in window.blocks), self.window)
        for window in windows:
            rows = _join(list(itertools.islice(pieces, len(window.blocks))))
            order = np.random.RandomState(window.seed).permutation(window.keep.stop - window.keep.start)
            yield _take(rows, order[window.skip :] + window.keep.start)

    def _windows(self, position: int) -> Iterator[_Window]:
        first_epoch, skip = divmod(position, self.last - self.first)
        for epoch in itertools.count(first_epoch):
            order = np.random.RandomState((self.seed, epoch)).permutation(len(self.sizes))
            ends = np.cumsum(self.sizes[order])
            starts = ends - self.sizes[order]
            own = np.flatnonzero((ends > self.first) & (starts < self.last))
            for index, places in enumerate(np.array_split(own, math.ceil(len(own) / self.window))):
                offset = starts[places[0]]
                keep = slice(max(self.first, offset) - offset, min(self.last, ends[places[-1]]) - offset)
                if skip < keep.stop - keep.start:
                    blocks = [self.records.blocks[block] for block in order[places]]
                    yield _Window(blocks, keep, (self.seed, epoch, self.number, index), skip)
                skip = max(0, skip - (keep.stop - keep.start))


def prefetch(pool: Executor, work: Callable[[_In], _Out], items: Iterable[_In], count: int) -> Iterator[_Out]:
    """`map`, working at most `count` items ahead of the reader."""
    pending: deque[Future[_Out]] = deque()
    for item in items:
        pending.append(pool.submit(work, item))
        if len(pending) > count:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _threads() -> int:
    return 2 * decoders.cores()  # they mostly wait, for a download or a decoder


def _length(rows: Rows) -> int:
    return len(next(iter(rows.values()), ()))


def _take(rows: Rows, which: slice | np.ndarray) -> Rows:
    return {name: values[which] for name, values in rows.items()}


def _join(pieces: Sequence[Rows]) -> Rows:
    if len(pieces) == 1:
        return pieces[0]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
