"""Reads and tokenizes the labelled sentences that fine-tuning uses. They are held in memory."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from ..files import File, bad_data
from ..text.labelled import Labelled, classes, read_labelled
from ..trainer.task import Arrays
from . import inputs, packing, wordpiece
from .settings import DEFAULT_VOCAB_SIZE, Finetune, Shape
from .tokenizer import Tokenizer, words
from .vocabulary import Vocabulary

MAX_EXAMPLES = 5_000_000
HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class Examples:
    train: Arrays
    held_out: Arrays
    labels: list[str]
    vocabulary: Vocabulary
    shape: Shape
    weights: File | None
    evaluated_on: str


def load(params: Finetune, files: Sequence[File]) -> Examples:
    train_file, eval_file = inputs.tables(params, files)
    model = inputs.pretrained(params, files)
    vocabulary = inputs.vocabulary(params, model[2] if model else files, required=bool(model))
    train = _shuffled(train_file, params)
    labels = classes((row.label for row in train), train_file.location)
    if eval_file:
        held_out = _shuffled(eval_file, params)
        _check_consistent(held_out, train, labels, eval_file)
    else:
        count = max(1, round(len(train) * HELD_OUT_SHARE))
        held_out, train = train[:count], train[count:]
        print(f"There is no file to evaluate on, so {count:,} rows of {train_file.name} are held out")
    train, held_out = train[: params.max_examples], held_out[: params.max_examples]
    if not vocabulary:
        casing = inputs.casing(params)
        counts = Counter(word for row in train for text in row.texts for word in words(text, casing))
        vocabulary = Vocabulary(wordpiece.train([counts], params.vocab_size or DEFAULT_VOCAB_SIZE), casing)
    shape = model[1] if model else params.shape(params.vocab_size or len(vocabulary.pieces))
    if model and len(vocabulary.pieces) > shape.vocab_size:
        raise bad_data(model[0].location, f"has {shape.vocab_size:,} embeddings, fewer than vocab.txt has pieces.")
    length = params.max_seq_length or min(128, shape.max_position_embeddings)
    print(f"Tokenizing {len(train):,} training and {len(held_out):,} evaluation rows, of {len(labels)} classes")
    return Examples(
        encode(train, labels, vocabulary, length),
        encode(held_out, labels, vocabulary, length),
        labels,
        vocabulary,
        shape,
        model[0] if model and not params.from_scratch else None,
        eval_file.path if eval_file else f"a tenth of {train_file.path}",
    )


def encode(rows: Sequence[Labelled], labels: Sequence[str], vocabulary: Vocabulary, length: int) -> Arrays:
    tokenizer = Tokenizer(vocabulary)
    numbers = {label: number for number, label in enumerate(labels)}
    arrays: Arrays = {
        name: np.zeros((len(rows), length), np.int32 if name == "input_ids" else np.int8) for name in inputs.FEATURES
    }
    for index, row in enumerate(rows):
        first, second = (tokenizer.encode(text) for text in (*row.texts, "")[:2])
        room = length - (3 if second else 2)
        first = first[: max(room - len(second), (room + 1) // 2)]  # the longer of a pair is cut first
        segments = first, second[: room - len(first)]
        for name, values in packing.features(segments, length, tokenizer.ids["[CLS]"], tokenizer.ids["[SEP]"]).items():
            arrays[name][index] = values
    return arrays | {"label": np.array([numbers[row.label] for row in rows], np.int32)}


def _shuffled(file: File, params: Finetune) -> list[Labelled]:
    """Files often come sorted by label. The order does not depend on `seed`, so nor do the held-out rows."""
    rows: Iterator[Labelled] = read_labelled(file.location, params.label_column, params.text_columns)
    found = list(itertools.islice(rows, MAX_EXAMPLES + 1))
    if not 0 < len(found) <= MAX_EXAMPLES:
        raise bad_data(file.location, f"has {'too many' if found else 'no'} rows. Give from 1 to {MAX_EXAMPLES:,}.")
    Random(0).shuffle(found)
    return found


def _check_consistent(
    held_out: Sequence[Labelled], train: Sequence[Labelled], labels: Sequence[str], file: File
) -> None:
    known = set(labels)
    if unknown := min((row for row in held_out if row.label not in known), key=lambda row: row.line, default=None):
        message = f"line {unknown.line:,} has the label {unknown.label!r}, which no training row has."
        raise bad_data(file.location, f"{message} Use one of {', '.join(labels[:10])}.")
    if len(held_out[0].texts) != len(train[0].texts):
        message = f"has {len(held_out[0].texts)} text column(s), and the training file has {len(train[0].texts)}."
        raise bad_data(file.location, f"{message} Name them with text_columns.")
