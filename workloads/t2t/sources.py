"""Tells shards from plain files, and checks them. This also runs at preview."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Literal

from ..checks import Invalid, Problem, invalid
from ..files import File, bad_data, some_names
from ..progress import Progress
from ..text import labels, structured
from ..text.labels import Summary
from ..text.layout import TableOptions
from . import shards, text_files
from .settings import SIDES, Params, Task
from .shards import Shards
from .text_files import Sample, Texts

Kind = Literal["shards", "plain files", "a custom problem"]

_LABELS: tuple[Task, ...] = ("classify",)
# The kinds of data, and the tasks, that a parameter is for. An empty tuple means any.
_ONLY_FOR: dict[str, tuple[tuple[Kind, ...], tuple[Task, ...]]] = {
    "source": (("plain files",), ("translate",)),
    "approx_vocab_size": (("plain files",), ()),
    "label_column": (("plain files",), _LABELS),
    "label_type": (("plain files",), _LABELS),
    "skip_labels": (("plain files",), _LABELS),
    "text_columns": (("plain files",), ("classify", "language_model")),
    "header": (("plain files",), ("classify", "translate")),
    "num_classes": (("shards",), _LABELS),
    "packed_length": (("shards",), ()),
    "vocab_filename": (("shards", "plain files"), ()),
    "datagen_only": (("plain files", "a custom problem"), ()),
    "beam_size": ((), ("translate",)),
    "alpha": ((), ("translate",)),
}


def find(params: Params, files: Sequence[File]) -> Shards | Texts:
    if is_sample(files):
        return sample(params, files, params.requested_task or task_by_name(params))
    source = shards.find(params, files) if shards.problems_in(files) else text_files.find(params, files)
    check_used(params, "shards" if isinstance(source, Shards) else "plain files", source.task)
    is_text = isinstance(source, Texts) and not structured.is_structured(source.train[0][0].name)
    if params.text_columns and source.task == "language_model" and is_text:
        raise invalid("text_columns", params.text_columns, "does not apply to running text in plain files. Remove it.")
    return source


def check_used(params: Params, kind: Kind, task: Task) -> None:
    """A parameter that does not apply to this data is refused."""
    problems = []
    for key, (kinds, tasks) in _ONLY_FOR.items():
        value = getattr(params, key)
        applies = (not kinds or kind in kinds) and (not tasks or task in tasks)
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
        **dataclasses.asdict(TableOptions()),
    )
    return text_files.find(suited, [file for file in files if file.path.startswith(task)])


def summarise(texts: Texts) -> Summary:
    """Read all the text, to check it and to find the number of training examples and the classes."""
    train, dev = ([file for group in groups for file in group] for groups in (texts.train, texts.dev))
    if texts.task == "classify":
        summary = labels.summarise(train, dev, texts.params)
        if summary.label_type == "scores":
            message = "has scores as its labels, and t2t only classifies."
            raise bad_data(train[0].location, f"{message} Use workload: electra, or set label_type: classes.")
    else:
        counts = [_count(texts.samples(groups)) for groups in (texts.train, texts.dev)]
        summary = Summary(train_rows=counts[0])
        for files, count in zip((train, dev), counts, strict=True):
            if files:
                summary.notes.append(f"{some_names(files)}: {count:,} examples for {texts.task}")
    if summary.train_rows < (1 if dev else 2):
        raise bad_data(train[0].location, f"has {summary.train_rows} examples, too few to train on. Check the file.")
    return summary


def _count(samples: Iterable[Sample]) -> int:
    count, progress = 0, Progress()
    for count, _ in enumerate(samples, 1):
        if count % 100_000 == 0:
            progress.report(f"Read {count:,} examples")
    return count


def task_by_name(params: Params) -> Task:
    name = params.problem or ""
    if params.num_classes or params.label_column or name.startswith("sentiment"):
        return "classify"
    return "language_model" if name.startswith("languagemodel") else "translate"
