"""Reads a task's tables to find what their labels are. The job and `check` both use this, so they agree."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..files import File, bad_data, some_names
from ..progress import Progress
from .labelled import Labelled, Table, value_of
from .layout import NUMBER, TableOptions

MAX_CLASSES = 10_000
MAX_FRACTIONAL_CLASSES = 10  # half stars from 0.5 to 5

_MISSING_WORDS = ("na", "n/a", "none", "-")


@dataclass
class Summary:
    label_type: Literal["classes", "scores", "tags"] = "classes"
    names: list[str] = field(default_factory=list)  # of the model's outputs, in order
    train_rows: int = 0
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def show(self) -> None:
        print(*self.notes, *(f"Warning: {warning}" for warning in self.warnings), sep="\n")


class _Split:
    """The files of one split, and what has been read from them."""

    def __init__(self, files: Sequence[File], options: TableOptions, limit: int | None) -> None:
        self.files = files
        self.labels: Counter[str] = Counter()
        self.places: dict[str, tuple[Table, int]] = {}  # where each label first appears
        self.rows = self.blank = self.skipped = 0
        self.first = Table(files[0].location, options)
        progress = Progress()
        for table, row in itertools.islice(self._read(options), limit):
            self.rows += 1
            # Scores may all differ, so only enough of them are kept to tell that they are no classes.
            if row.label in self.places:
                self.labels[row.label] += 1
            elif len(self.places) <= MAX_CLASSES or (not NUMBER.fullmatch(row.label) and self._all_numbers()):
                self.labels[row.label] = 1
                self.places[row.label] = table, row.line
            if self.rows % 100_000 == 0:
                progress.report(f"Read {self.rows:,} rows")
        self.is_complete = self.rows != limit
        if not self.rows:
            raise bad_data(files[0].location, "has no row with both a text and a label. Check the file.")

    def _all_numbers(self) -> bool:
        return len(self.places) == MAX_CLASSES + 1 and all(map(NUMBER.fullmatch, self.places))

    def _read(self, options: TableOptions) -> Iterator[tuple[Table, Labelled]]:
        for table in itertools.chain([self.first], (Table(file.location, options) for file in self.files[1:])):
            _check_same_columns(table, self.first)
            yield from zip(itertools.repeat(table), table)
            self.blank += table.blank
            self.skipped += table.skipped

    def describe(self) -> str:
        extent = f"{self.rows:,} rows" if self.is_complete else f"only the first {self.rows:,} rows were read"
        parts = [extent, f"text in {' and '.join(self.first.text_names)}", f"label in {self.first.label_name}"]
        if self.blank:
            parts.append(f"{self.blank:,} blank row(s) skipped")
        if self.skipped:
            parts.append(f"{self.skipped:,} row(s) with skip_labels skipped")
        return f"{some_names(self.files)}: {'; '.join(parts)}"

    def refuse_label(self, label: str, reason: str) -> Exception:
        table, line = self.places[label]
        message = f"{table.unit} {line:,} has the label {label!r}, {reason} Fix it, or add it to skip_labels."
        return bad_data(table.location, message)


def summarise(
    train: Sequence[File], held_out: Sequence[File], options: TableOptions, limit: int | None = None
) -> Summary:
    """Check every row, or the first `limit` rows of each split."""
    splits = [_Split(files, options, limit) for files in (train, held_out) if files]
    training = splits[0]
    _check_same_columns(splits[-1].first, training.first)
    summary = Summary(train_rows=training.rows, notes=[split.describe() for split in splits])
    if options.label_type == "scores" or (not options.label_type and _are_scores(training.labels)):
        for split in splits:
            if word := next(itertools.filterfalse(NUMBER.fullmatch, split.labels), None):
                raise split.refuse_label(word, "but the labels are scores.")
        summary.label_type = "scores"
        summary.names = [training.first.label_name]
        summary.notes.append("The labels are scores, so the task is regression")
        return summary

    summary.names = _classes(training)
    unknown = next((label for label in splits[-1].labels if label not in training.labels), None)
    if unknown and training.is_complete:
        raise splits[-1].refuse_label(unknown, f"which is not among the training labels ({listed(summary.names)}).")
    summary.notes.append(f"{len(summary.names):,} classes: {listed(summary.names)}")
    if not options.label_type and (doubtful := _doubtful(training.labels)):
        counted = ", ".join(f"{label!r} in {training.labels[label]:,} row(s)" for label in doubtful)
        summary.warnings.append(
            f"{some_names(train)} has the label(s) {counted}, which often mean that a row has no label. "
            "They are trained as classes. List them in skip_labels to skip those rows, or set label_type: classes."
        )
    return summary


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")


def _are_scores(labels: Counter[str]) -> bool:
    numbers = [value_of(label) for label in labels if NUMBER.fullmatch(label)]
    are_many = len(numbers) > max(MAX_FRACTIONAL_CLASSES, len(labels) / 2)
    return are_many and not all(map(float.is_integer, numbers))


def _classes(split: _Split) -> list[str]:
    """The labels in a fixed order: numbers by value, then words. A class's id is its place."""
    location = split.first.location
    if len(split.labels) > MAX_CLASSES:
        raise bad_data(location, f"has over {MAX_CLASSES:,} different labels. Check label_column.")
    if len(split.labels) < 2 and split.is_complete:
        raise bad_data(location, f"has only the label {min(split.labels)!r}. A classifier needs two or more.")
    numbers = sorted(sorted(filter(NUMBER.fullmatch, split.labels)), key=value_of)
    return numbers + sorted(itertools.filterfalse(NUMBER.fullmatch, split.labels))


def _doubtful(labels: Counter[str]) -> list[str]:
    found = [label for label in labels if label in _MISSING_WORDS and not (label == "-" and "+" in labels)]
    if 0 < labels["-1"] < labels.total() / 10 and len(labels) > 2:
        found.append("-1")
    return found


def _check_same_columns(table: Table, first: Table) -> None:
    if len(table.text_names) != len(first.text_names):
        message = f"has {len(table.text_names)} text column(s), but {first.location} has {len(first.text_names)}."
        raise bad_data(table.location, f"{message} Name them with text_columns.")
