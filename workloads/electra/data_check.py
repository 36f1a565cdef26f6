"""A quick look at the local inputs, before a machine is rented. The job checks all of every file before step 1."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from ..checks import Invalid, Problem
from ..files import File
from ..records import example, tfrecord
from ..text.labelled import read_labelled
from ..text.lines import read_lines
from . import inputs
from .settings import Common, Finetune, Pretrain
from .vocabulary import Vocabulary

_OPENED_FILES = 20
_VERIFIED_BYTES = 2 << 20
_WALKED_BYTES = 64 << 20


def problems_in(params: Common, files: Sequence[File], complete: bool) -> list[Problem]:
    """Unless the files are `complete`, a part that is missing may be in a remote input."""
    problems: list[Problem] = []

    def attempt(check: Callable[..., Any], *arguments: object) -> Any:
        try:
            return check(*arguments)
        except Invalid as error:
            problems.extend(error.problems if complete or not isinstance(error, inputs.Missing) else [])
            return None

    if isinstance(params, Finetune):
        model = attempt(inputs.pretrained, params, files)
        attempt(inputs.vocabulary, params, model[2] if model else files, bool(model))
        for table in filter(None, attempt(inputs.tables, params, files) or ()):
            rows = read_labelled(table.location, params.label_column, params.text_columns)
            attempt(list, itertools.islice(rows, 20_000))
        return problems
    shards, text = attempt(inputs.corpus, params, files) or ([], [])
    known = attempt(inputs.vocabulary, params, files, bool(shards))
    for file in text[:_OPENED_FILES]:
        attempt(list, itertools.islice(read_lines(file.location), 100))
    if shards and isinstance(params, Pretrain):
        attempt(_peek, params, shards, known)
    return problems


def _peek(params: Pretrain, shards: Sequence[File], known: Vocabulary | None) -> None:
    length = inputs.record_length(params, shards)
    vocab_size = params.vocab_size or (len(known.pieces) if known else 2**31)
    filled = [file for file in shards if file.size]
    for file in filled[:_OPENED_FILES]:
        for record in example.peek(file.location):
            found = {name: ({len(ints)}, min(ints, default=0), max(ints, default=0)) for name, ints in record.items()}
            inputs.check_records(file, length, vocab_size, found)
            if known:
                inputs.check_first_id(file, record["input_ids"][:1], known.ids["[CLS]"])
    for file, total in zip(filled, itertools.accumulate(file.size for file in filled), strict=True):
        if total <= _VERIFIED_BYTES:
            sum(1 for _ in tfrecord.read(file.location))
        elif total <= _WALKED_BYTES:
            tfrecord.check_whole(file.location)
