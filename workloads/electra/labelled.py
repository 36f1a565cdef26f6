"""Reads and tokenizes the labelled examples that fine-tuning uses. They are kept in memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from ..files import File, some_names
from ..text import conll
from ..text.conll import Tagged
from ..text.labelled import Labelled, Table, value_of
from ..text.labels import Summary
from ..trainer.task import Arrays
from . import inputs, packing, pretrained, tables, wordpiece
from .pretrained import Architecture
from .settings import DEFAULT_VOCAB_SIZE, Finetune, Shape
from .tokenizer import Tokenizer, words
from .vocabulary import Vocabulary

HELD_OUT_SHARE = 0.1
NO_TAG = -1  # on padding, special tokens, and all pieces of a word but the first


@dataclass(frozen=True)
class Examples:
    train: Arrays
    held_out: Arrays
    labels: Summary
    vocabulary: Vocabulary
    architecture: Architecture
    shape: Shape
    weights: File | None
    evaluated_on: str
    held_out_tags: list[tuple[str, ...]]  # by sentence, for tagging


def load(params: Finetune, files: Sequence[File]) -> Examples:
    train_files, eval_files = tables.find(params, files)
    model = pretrained.for_finetuning(params, files)
    vocabulary = model.vocabulary if model else inputs.vocabulary(params, files)
    labels = tables.summarise(params, train_files, eval_files)
    labels.show()
    train, held_out = (_shuffled(split, params, labels) for split in (train_files, eval_files))
    if not eval_files:
        count = held_out_count(len(train))
        held_out, train = train[:count], train[count:]
        print(f"There is no file to evaluate on, so {count:,} training rows are held out")
    train, held_out = train[: params.max_examples], held_out[: params.max_examples]
    vocabulary = vocabulary or _train_vocabulary(params, train)
    shape = model.shape if model else params.shape(params.vocab_size or len(vocabulary.pieces))
    length = params.max_seq_length or min(128, shape.max_position_embeddings)
    print(f"Tokenizing {len(train):,} training and {len(held_out):,} evaluation rows")
    return Examples(
        encode(train, labels, vocabulary, length),
        encode(held_out, labels, vocabulary, length),
        labels,
        vocabulary,
        model.architecture if model else "electra",
        shape,
        model.weights if model and not params.from_scratch else None,
        some_names(eval_files) if eval_files else f"a tenth of {some_names(train_files)}",
        [row.tags for row in held_out if isinstance(row, Tagged)],
    )


def held_out_count(rows: int) -> int:
    return max(1, round(rows * HELD_OUT_SHARE))


def encode(rows: Sequence[Labelled | Tagged], labels: Summary, vocabulary: Vocabulary, length: int) -> Arrays:
    """`label` is a class, a score, or a tag for each token. A long tagged sentence takes several rows."""
    tokenizer = Tokenizer(vocabulary)
    numbers = {label: number for number, label in enumerate(labels.names)}
    segments: list[packing.Segments] = []
    targets: list[object] = []
    for row in rows:
        if isinstance(row, Tagged):
            for ids, tags in _windows(row, tokenizer, numbers, length - 2):
                segments.append((ids, []))
                targets.append(np.pad(tags, (1, length - 1 - len(tags)), constant_values=NO_TAG).astype(np.int16))
        else:
            segments.append(_segments(row, tokenizer, length))
            targets.append(value_of(row.label) if labels.label_type == "scores" else numbers[row.label])
    arrays: Arrays = {name: np.zeros((len(segments), length), np.int8) for name in inputs.FEATURES}
    arrays["input_ids"] = np.zeros((len(segments), length), np.int32)
    for index, pair in enumerate(segments):
        for name, values in packing.features(pair, length, tokenizer.ids["[CLS]"], tokenizer.ids["[SEP]"]).items():
            arrays[name][index] = values
    return arrays | {"label": np.array(targets, np.float32 if labels.label_type == "scores" else np.int32)}


def _segments(row: Labelled, tokenizer: Tokenizer, length: int) -> packing.Segments:
    first, second = (tokenizer.encode(text) for text in (*row.texts, "")[:2])
    room = length - (3 if second else 2)
    first = first[: max(room - len(second), (room + 1) // 2)]  # the longer of a pair is cut first
    return first, second[: room - len(first)]


def _windows(
    row: Tagged, tokenizer: Tokenizer, numbers: dict[str, int], room: int
) -> Iterator[tuple[list[int], list[int]]]:
    """The ids and tags of runs of whole words, so that every word of a long sentence is trained on and scored."""
    ids: list[int] = []
    tags: list[int] = []
    for word, tag in zip(row.words, row.tags, strict=True):
        pieces = tokenizer.encode(word)[:room] or [tokenizer.unknown]
        if len(ids) + len(pieces) > room:
            yield ids, tags
            ids, tags = [], []
        ids += pieces
        tags += [numbers[tag]] + [NO_TAG] * (len(pieces) - 1)
    yield ids, tags


def _shuffled(files: Sequence[File], params: Finetune, labels: Summary) -> list[Labelled | Tagged]:
    """Files often come sorted by label. The order does not depend on `seed`, so nor do the held-out rows."""
    read = conll.read_sentences if labels.label_type == "tags" else Table
    rows: list[Labelled | Tagged] = []
    for file in files:
        rows += read(file.location, params)
    Random(0).shuffle(rows)
    return rows


def _train_vocabulary(params: Finetune, rows: Sequence[Labelled | Tagged]) -> Vocabulary:
    casing = inputs.casing(params)
    texts = (text for row in rows for text in (row.words if isinstance(row, Tagged) else row.texts))
    counts = Counter(word for text in texts for word in words(text, casing))
    return Vocabulary(wordpiece.train([counts], params.vocab_size or DEFAULT_VOCAB_SIZE), casing)
