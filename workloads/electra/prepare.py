"""Turns text files into the original's TFRecords, on all cores and in constant memory.

The text is cut into chunks, each with its own random draws, so the records do not depend on the number of cores.
"""

import functools
import itertools
import math
import multiprocessing
import time
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, TypeVar

from ..files import File
from ..progress import Progress
from ..records import decoders, example, stream, tfrecord
from ..text import structured
from ..trainer.job import atomic_write
from . import inputs, packing, wordpiece
from .settings import DEFAULT_VOCAB_SIZE, Common, Prepare
from .tokenizer import Tokenizer, words
from .vocabulary import Casing, Vocabulary, looks_cased

CHUNK_CHARACTERS = 250_000
SHARD_TEXT_BYTES = 32 << 20
VOCABULARY_TEXT_BYTES = 500 << 20
HIGH_UNKNOWN_SHARE = 0.01

_Out = TypeVar("_Out")


class _Chunk(NamedTuple):
    lines: list[str]
    random: Random


def run(params: Common, files: Sequence[File], folder: Path) -> dict[str, Any]:
    """Make `folder` a data folder: vocab.txt, the casing, and pretrain_tfrecords/."""
    assert isinstance(params, Prepare)
    _, text = inputs.corpus(params, files)
    vocabulary = inputs.corpus_vocabulary(params, files) or _train_vocabulary(params, text)
    report = write_records(params, text, vocabulary, folder / "pretrain_tfrecords")
    report["warnings"] += inputs.left_out(params, files)
    for warning in report["warnings"]:
        print(f"Warning: {warning}")
    if held_out := inputs.corpus(params, files, held_out=True)[1]:
        report["eval_records"] = write_records(params, held_out, vocabulary, folder / "eval")["train_records"]
    vocabulary.write(folder)
    return {**report, "vocab_size": len(vocabulary.pieces), **vars(vocabulary.casing)}


def write_records(params: Prepare, text: Sequence[File], vocabulary: Vocabulary, folder: Path) -> dict[str, Any]:
    size = sum(file.size for file in text)
    length = params.max_seq_length or 128
    shards = params.num_out_files or min(1000, math.ceil(size / SHARD_TEXT_BYTES) or 1)
    print(f"Tokenizing {len(text):,} text file(s) of {size / 1e6:,.1f} MB")
    tally: Counter[str] = Counter()
    started = time.monotonic()
    with atomic_write(folder) as temporary:
        temporary.mkdir()
        paths = [temporary / f"pretrain_data.tfrecord-{number}-of-{shards}" for number in range(shards)]
        for path in paths:
            path.touch()
        encoder = _Encoder(vocabulary, length, params.blanks_separate_docs)
        for path, (data, counts) in zip(itertools.cycle(paths), _in_parallel(encoder, _chunks(params, text), params)):
            with path.open("ab") as file:
                file.write(data)
            tally.update(counts)
        if not tally["records"]:
            raise inputs.no_words(text)
    unknown = tally["unknown"] / tally["tokens"]
    print(f"Wrote {tally['records']:,} records of length {length}; {unknown:.2%} of the tokens are unknown")
    return {
        "train_records": tally["records"],
        "max_seq_length": length,
        "tokens": tally["tokens"],
        "unknown_share": unknown,
        "truncated_share": 1 - tally["kept"] / tally["tokens"],
        "prepare_seconds": round(time.monotonic() - started, 2),
        "warnings": _warnings(tally, vocabulary),
    }


def _warnings(tally: Counter[str], vocabulary: Vocabulary) -> list[str]:
    found = []
    if (share := tally["unknown"] / tally["tokens"]) > HIGH_UNKNOWN_SHARE:
        found.append(f"{share:.1%} of the tokens are [UNK]. Use a vocabulary made for this text, or a larger one.")
    if (share := 1 - tally["kept"] / tally["tokens"]) > 0.5:
        found.append(f"{share:.0%} of the tokens were cut from the ends of long lines. Put one sentence on a line.")
    if vocabulary.casing.strip_accents and tally["accented"] > tally["sampled"] / 200:
        found.append("accents were stripped from text that has many (が to か, ü to u). Set strip_accents: false.")
    if vocabulary.casing.do_lower_case and looks_cased(vocabulary.pieces):
        found.append("the text was lower-cased, but the vocabulary has capitals. Set do_lower_case: false.")
    return found


def _train_vocabulary(params: Prepare, text: Sequence[File]) -> Vocabulary:
    casing = inputs.casing(params)
    size = params.vocab_size or DEFAULT_VOCAB_SIZE
    print(f"There is no vocab.txt, so training a vocabulary of up to {size:,} pieces")
    stride = 1 if params.max_text_mb else math.ceil(sum(file.size for file in text) / VOCABULARY_TEXT_BYTES)
    sample = itertools.islice(_chunks(params, text), 0, None, stride)
    return Vocabulary(wordpiece.train(_in_parallel(functools.partial(_count, casing), sample, params), size), casing)


def _count(casing: Casing, chunk: _Chunk) -> Counter[str]:
    return Counter(itertools.chain.from_iterable(words(line, casing) for line in chunk.lines))


class _Encoder:
    def __init__(self, vocabulary: Vocabulary, length: int, blanks_separate_docs: bool) -> None:
        self.vocabulary, self.length, self.blanks_separate_docs = vocabulary, length, blanks_separate_docs

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.vocabulary)

    def __call__(self, chunk: _Chunk) -> tuple[bytes, dict[str, int]]:
        encode, ids = self.tokenizer.encode, self.vocabulary.ids
        lines = [encode(line) if line else None for line in chunk.lines if line or self.blanks_separate_docs]
        packed = list(packing.pack(lines, self.length, chunk.random))
        records = (packing.features(segments, self.length, ids["[CLS]"], ids["[SEP]"]) for segments in packed)
        sample = "".join(chunk.lines[::20])
        return b"".join(tfrecord.frame(example.encode(record)) for record in records), {
            "records": len(packed),
            "tokens": sum(len(line) for line in lines if line),
            "unknown": sum(line.count(self.tokenizer.unknown) for line in lines if line),
            "kept": sum(len(first) + len(second) for first, second in packed),
            "sampled": len(sample),
            "accented": len(unicodedata.normalize("NFD", sample)) - len(unicodedata.normalize("NFC", sample)),
        }


def _chunks(params: Prepare, text: Sequence[File]) -> Iterator[_Chunk]:
    """Chunks end with a document where they can. The first draws exactly as the original would with this seed."""
    random, files = Random(params.seed), sorted(text)
    random.shuffle(files)
    limit = (params.max_text_mb or math.inf) * 1e6
    lines: list[str] = []
    size = done = 0
    progress = Progress()
    documents = (itertools.chain(structured.read_text(file.location, params.text_columns), [""]) for file in files)
    for line in map(str.strip, itertools.chain.from_iterable(documents)):
        lines.append(line)
        size += len(line) + 1
        if size >= CHUNK_CHARACTERS * (2 if line else 1) or done + size >= limit:
            yield _Chunk(lines, random)
            done += size
            lines, size, random = [], 0, Random(f"{params.seed} {done}")
            if done >= limit:
                print(f"Leaving out any text past max_text_mb, {params.max_text_mb:g}")
                return
            progress.report(f"Read {done / 1e6:,.0f} million characters")
    yield _Chunk(lines, random)


def _in_parallel(work: Callable[[_Chunk], _Out], chunks: Iterable[_Chunk], params: Prepare) -> Iterator[_Out]:
    """`map` over processes, reading only a little ahead of them."""
    chunks = iter(chunks)
    head = list(itertools.islice(chunks, 4))
    processes = params.num_processes or decoders.usable_cores()
    if processes == 1 or len(head) < 4:
        yield from map(work, itertools.chain(head, chunks))
        return
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _init_worker, (work,)) as pool:
        yield from stream.prefetch(pool, _work_on, itertools.chain(head, chunks), 2 * processes)


def _init_worker(work: Callable[[_Chunk], Any]) -> None:
    """A process gets the vocabulary once, and keeps what its tokenizer has remembered."""
    global _work
    _work = work


def _work_on(chunk: _Chunk) -> Any:
    return _work(chunk)


_work: Callable[[_Chunk], Any]
