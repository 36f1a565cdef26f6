"""Opens the pretraining data, preparing it first if it is plain text, and verifies every record."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..files import File, listing
from ..records import stream
from ..records.columns import Column
from . import inputs, prepare, pretrained
from .pretrained import Pretrained
from .settings import Pretrain
from .vocabulary import Vocabulary


@dataclass(frozen=True)
class Corpus:
    vocabulary: Vocabulary
    vocab_size: int
    length: int
    train: stream.RecordSet
    held_out: stream.RecordSet | None
    report: dict[str, Any]
    models: tuple[Pretrained, Pretrained] | None = None  # the discriminator and generator to continue from


def load(params: Pretrain, files: Sequence[File], model_dir: Path) -> Corpus:
    # Records made here are not uploaded: every host, at every attempt, makes the same ones.
    scratch = model_dir / "records.tmp"
    report: dict[str, Any] = {}
    models = pretrained.for_pretraining(params, files)
    shards, _ = inputs.corpus(params, files)
    if not shards:
        prepared = prepare.run(params, files, scratch)
        report = {key: prepared[key] for key in ("unknown_share", "warnings")}
        shards = listing(scratch / "pretrain_tfrecords")
    else:
        inputs.refuse_text_parameters(params)
    made_here = listing(scratch) if report and not params.vocab_file else []
    vocabulary = inputs.corpus_vocabulary(params, made_here or files, required=True)
    assert vocabulary
    length = inputs.record_length(params, shards)
    vocab_size = models[0].shape.vocab_size if models else params.vocab_size or len(vocabulary.pieces)
    train = verified(shards, length, vocab_size, vocabulary, model_dir / "index.json")
    print(f"Checked {train.records:,} records of length {length} in {len(shards):,} shard(s)")
    held_out, text = inputs.corpus(params, files, held_out=True)
    if text:
        if not report:
            same_length = dataclasses.replace(params, max_seq_length=length)
            prepare.write_records(same_length, text, vocabulary, scratch / "eval")
        held_out = listing(scratch / "eval")
    evaluation = verified(held_out, length, vocab_size, vocabulary) if any(file.size for file in held_out) else None
    return Corpus(vocabulary, vocab_size, length, train, evaluation, report, models)


def verified(
    shards: Sequence[File], length: int, vocab_size: int, vocabulary: Vocabulary, cache: Path | None = None
) -> stream.RecordSet:
    def to_rows(columns: dict[str, Column], file: File) -> tuple[stream.Rows, dict[str, int]]:
        return checked_rows(columns, file, length, vocab_size, vocabulary.ids["[CLS]"]), {}

    return stream.scan(shards, to_rows, cache, [length, vocab_size, vocabulary.checksum])


def checked_rows(columns: dict[str, Column], file: File, length: int, vocab_size: int, cls: int) -> stream.Rows:
    found = {
        name: (set(np.unique(column.lengths).tolist()), column.values.min(initial=0), column.values.max(initial=0))
        for name, column in columns.items()
    }
    inputs.check_records(file, length, vocab_size, found)
    rows = {name: columns[name].values.reshape(-1, length) for name in inputs.FEATURES}
    inputs.check_first_id(file, rows["input_ids"][:, 0].tolist(), cls)
    return rows
