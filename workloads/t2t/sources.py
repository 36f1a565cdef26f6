"""Tells shards from plain files, and checks them. This also runs at preview."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Literal

from ..checks import Invalid, Problem
from ..files import File, bad_data
from ..records import tfrecord
from ..text import labelled
from ..text.lines import COMPRESSED_SUFFIXES
from . import shards, text_files
from .settings import SIDES, Params, Task
from .shards import Shards
from .text_files import Texts

PREVIEW_BYTES = 30 << 20  # this much is read in full at preview; the job reads everything before its first step

Kind = Literal["shards", "plain files", "a custom problem"]

# The kinds of data, and the task, that a parameter is for. An empty value means any.
_ONLY_FOR: dict[str, tuple[tuple[Kind, ...], Task | None]] = {
    "source": (("plain files",), "translate"),
    "approx_vocab_size": (("plain files",), None),
    "label_column": (("plain files",), "classify"),
    "text_columns": (("plain files",), "classify"),
    "num_classes": (("shards",), "classify"),
    "packed_length": (("shards",), None),
    "vocab_filename": (("shards", "plain files"), None),
    "datagen_only": (("plain files", "a custom problem"), None),
    "beam_size": ((), "translate"),
    "alpha": ((), "translate"),
}


def find(params: Params, files: Sequence[File]) -> Shards | Texts:
    if is_sample(files):
        return sample(params, files, params.requested_task or task_by_name(params))
    source = shards.find(params, files) if shards.problems_in(files) else text_files.find(params, files)
    check_used(params, "shards" if isinstance(source, Shards) else "plain files", source.task)
    return source


def check_used(params: Params, kind: Kind, task: Task) -> None:
    """A parameter that does not apply to this data is refused."""
    problems = []
    for key, (kinds, only_task) in _ONLY_FOR.items():
        value = getattr(params, key)
        applies = (not kinds or kind in kinds) and only_task in (None, task)
        if value != getattr(Params(), key) and not applies:
            problems.append(Problem(key, value, f"does not apply to {kind} for the task {task}. Remove it."))
    if problems:
        raise Invalid(problems)


def is_sample(files: Sequence[File]) -> bool:
    """`sample://t2t` has a folder for each task, so that it can stand in for any stack's data."""
    return {file.path.partition("/")[0] for file in files} == set(SIDES)


def sample(params: Params, files: Sequence[File], task: Task) -> Texts:
    print(f"Using the sample for the task {task}")
    languages = ("en", "de") if task == "translate" else (None, None)
    suited = dataclasses.replace(
        params,
        task=task,
        source=languages[0],
        target=languages[1],
        vocab_filename=None,
        label_column=None,
        text_columns=(),
    )
    return text_files.find(suited, [file for file in files if file.path.startswith(task)])


def check(params: Params, files: Sequence[File]) -> None:
    if is_sample(files):
        return
    source = find(params, files)
    if isinstance(source, Shards):
        everything = [*source.dev, *source.train]
        for file, total in zip(everything, itertools.accumulate(file.size for file in everything), strict=True):
            if total <= PREVIEW_BYTES:
                tfrecord.check_whole(file.location)
            else:
                tfrecord.peek(file.location)
        return
    if params.vocab_filename:
        shards.named_vocabulary(params.vocab_filename, files)
    groups = [*source.train, *source.dev]
    if sum(map(text_bytes, groups)) <= PREVIEW_BYTES:
        count_examples(source)
    else:
        for group in groups[:20]:
            list(itertools.islice(source.samples([group]), 1000))


def text_bytes(files: Sequence[File]) -> int:
    """Roughly: compressed text is taken to unpack to four times its size."""
    return sum(file.size * (4 if file.name.lower().endswith(COMPRESSED_SUFFIXES) else 1) for file in files)


def count_examples(texts: Texts) -> tuple[int, list[str]]:
    """Read all the text: the number of training examples, and the classes."""
    count, labels = 0, set[str]()
    for count, found in enumerate(texts.samples(texts.train), 1):
        if texts.task == "classify" and len(labels) <= labelled.MAX_CLASSES:
            labels.add(found.target)
        if count % 2_000_000 == 0:
            print(f"Read {count:,} examples")
    first = texts.train[0][0].location
    if count < (1 if texts.dev else 2):
        raise bad_data(first, f"has {count} examples, too few to train on. Check the file.")
    classes = labelled.classes(labels, first) if texts.task == "classify" else []
    for found in texts.samples(texts.dev):
        if classes and found.target not in labels:
            message = f"has the label {found.target!r}, which is not among the training labels {classes[:20]}. Fix it."
            raise bad_data(found.place, message)
    return count, classes


def task_by_name(params: Params) -> Task:
    name = params.problem or ""
    if params.num_classes or params.label_column or name.startswith("sentiment"):
        return "classify"
    return "language_model" if name.startswith("languagemodel") else "translate"
