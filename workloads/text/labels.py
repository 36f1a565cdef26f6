"""Reads a task's tables to find what their labels are. The job and `check` both use this, so they agree."""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..checks import Invalid, warn
from ..files import File, bad_data, some_names
from ..progress import Progress
from .labelled import NUMBER, Labelled, Table
from .options import LabelType, TableOptions, paste

MAX_CLASSES = 10_000
MAX_FRACTIONAL_CLASSES = 10  # half stars from 0.5 to 5

_SEVERAL = re.compile(r"[,;|]|^\[.*\]$")  # a cell that may hold several labels
_NO_VALUE = re.compile(r"nan|null|#n/a|#[a-z/0]+[!?]")  # what data frames and spreadsheets write for a gap
_NO_LABEL = ("na", "n/a", "none", "-", "?")


@dataclass
class Summary:
    label_type: LabelType = "classes"
    names: list[str] = field(default_factory=list)  # of the model's outputs, in order
    train_rows: int = 0
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def show(self) -> None:
        print(*self.notes, sep="\n")
        for warning in self.warnings:
            warn(warning)


class _Split:
    """The files of one split, and what has been read from them."""

    def __init__(self, files: Sequence[File], options: TableOptions, limit: int | None) -> None:
        self.files = files
        self.labels: Counter[str] = Counter()
        self.places: dict[str, tuple[Table, int]] = {}  # where each label first appears
        self.rows = 0
        self.tables = [Table(files[0].location, options)]
        progress = Progress()
        for table, row in itertools.islice(self._read(options), limit):
            self.rows += 1
            for label in row.labels:
                # Scores may all differ, so only enough of them are kept to tell that they are no classes.
                if len(self.places) <= (1 if NUMBER.fullmatch(label) else 2) * MAX_CLASSES or label in self.places:
                    self.labels[label] += 1
                    self.places.setdefault(label, (table, row.line))
            if table.label_type == "multilabel" and len(set(row.labels)) < len(row.labels):
                message = f"{table.unit} {row.line:,} has a label twice. List a row's labels, not a 0 or 1 for each."
                raise bad_data(table.location, message)
            if self.rows % 100_000 == 0:
                progress.report(f"Read {self.rows:,} rows")
        self.is_complete = self.rows != limit
        self.blank, self.skipped = sum(each.blank for each in self.tables), sum(each.skipped for each in self.tables)
        if not self.rows:
            raise bad_data(files[0].location, "has no row with both a text and a label. Check the file.")
        worst = max(self.tables, key=lambda table: table.blank)
        what = f"rows have no text or no label, such as {worst.unit} {worst.first_blank:,} of {worst.location}"
        options.check_loss(self.blank, self.rows + self.blank + self.skipped, what, "Fill them in or remove them")

    def _read(self, options: TableOptions) -> Iterator[tuple[Table, Labelled]]:
        for number, file in enumerate(self.files):
            if number:
                self.tables.append(Table(file.location, options))
                _check_same_columns(self.tables[-1], self.tables[0])
            yield from zip(itertools.repeat(self.tables[-1]), self.tables[-1])

    def describe(self) -> str:
        first = self.tables[0]
        extent = f"{self.rows:,} rows" if self.is_complete else f"only the first {self.rows:,} rows were read"
        parts = [extent, f"text in {' and '.join(first.text_names)}", f"label in {first.label_name}"]
        parts += [f"columns not read: {listed(first.unread_names)}"] if first.unread_names else []
        skipped = {"blank row(s)": self.blank, "row(s) with skip_labels": self.skipped}
        parts += [f"{count:,} {what} skipped" for what, count in skipped.items() if count]
        return f"{some_names(self.files)}: {'; '.join(parts)}"

    def refusal(self, label: str, reason: str) -> Invalid:
        table, line = self.places[label]
        return bad_data(table.location, f"{table.unit} {line:,} has the label {label[:80]!r}, {reason}")


def summarise(
    train: Sequence[File], held_out: Sequence[File], options: TableOptions, limit: int | None = None
) -> Summary:
    """Check every row, or the first `limit` rows of each split."""
    splits = [_Split(files, options, limit) for files in (train, held_out) if files]
    training, first = splits[0], splits[0].tables[0]
    _check_same_columns(splits[-1].tables[0], first)
    if not first.label_type and not options.earlier_rules:
        _ask_about_separators(training)
    label_type = first.label_type or ("scores" if _are_scores(training.labels) else "classes")
    summary = Summary(label_type, train_rows=training.rows, notes=[split.describe() for split in splits])
    if label_type == "scores":
        for split in splits:
            if word := next(itertools.filterfalse(NUMBER.fullmatch, split.labels), None):
                raise split.refusal(word, f"but the labels are scores. Fix it, or set {_skipping(options, word)}.")
        summary.names = [first.label_name]
        summary.notes.append("The labels are scores, so the task is regression")
        return summary

    summary.names = _classes(training, label_type, is_told=bool(first.label_type or options.label_column))
    if not options.earlier_rules:
        _ask_about_doubtful(training, options, label_type)
    unknown = next((label for label in splits[-1].labels if label not in training.labels), None)
    if unknown and training.is_complete:
        reason = f"which is not among the training labels ({listed(summary.names)})."
        raise splits[-1].refusal(unknown, f"{reason} Fix it, or set {_skipping(options, unknown)}.")
    kind = {"tags": "tags", "multilabel": "labels, of which a row can have several"}.get(label_type, "classes")
    summary.notes.append(f"{len(summary.names):,} {kind}: {listed(summary.names)}")
    return summary


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")


def value_of(number: str) -> float:
    return float(number.replace(",", "."))


def _are_scores(labels: Counter[str]) -> bool:
    numbers = {value_of(label) for label in labels if NUMBER.fullmatch(label)}
    return len(numbers) > max(MAX_FRACTIONAL_CLASSES, len(labels) / 3) and not all(map(float.is_integer, numbers))


def _classes(split: _Split, label_type: LabelType, is_told: bool) -> list[str]:
    """The labels in a fixed order: numbers by value, then words, with the tag O first. A class's id is its place."""
    location, count = split.files[0].location, len(split.labels)
    if count > MAX_CLASSES or (not is_told and count > max(20, 0.9 * split.rows)):
        raise bad_data(location, f"has {count:,} or more different labels, too many for classes. Set label_column.")
    if count < 2 and split.is_complete:
        raise bad_data(location, f"has only the label(s) {list(split.labels)}. A classifier needs two or more.")
    if label_type == "tags":
        return sorted(split.labels, key=lambda tag: (tag != "O", tag))
    numbers = sorted(sorted(filter(NUMBER.fullmatch, split.labels)), key=value_of)
    return numbers + sorted(itertools.filterfalse(NUMBER.fullmatch, split.labels))


def _ask_about_separators(split: _Split) -> None:
    if label := next(filter(_SEVERAL.search, split.labels), None):
        several, one, score = (paste(label_type=kind) for kind in ("multilabel", "classes", "scores"))
        others = f"Only workload: electra takes {several} for several labels in a row, and {score} for a number."
        raise split.refusal(label, f"which may be several. Set {one} if that is the name of one class. {others}")


def _ask_about_doubtful(split: _Split, options: TableOptions, label_type: LabelType) -> None:
    """Two spellings of what may be one label, and labels that may mean "no label". As a tag, `-` is usual."""
    spellings = defaultdict[object, list[str]](list)
    for label in dict.fromkeys([*split.labels, *options.skip_labels]):
        spellings[_folded(label)].append(label)
    for twins in spellings.values():
        asked = [label for label in twins if label in split.labels and label not in options.keep_labels]
        if asked and len(twins) > 1:
            alike = [each for group in spellings.values() if len(group) > 1 for each in group if each in split.labels]
            keep = paste(keep_labels=[*dict.fromkeys([*options.keep_labels, *alike])])
            reason = f"and {' and '.join(map(repr, twins))} differ only in how they are written."
            raise split.refusal(asked[-1], f"{reason} If they are one, write them alike. If not, set {keep}.")
    for label in _no_labels(split.labels, options) if label_type != "tags" else ():
        keep = paste(keep_labels=[*options.keep_labels, label])
        choices = f"Set {_skipping(options, label)} to skip those rows, or {keep} if it is a class."
        raise split.refusal(label, f"which often means that a row has no label or is a total. {choices}")


def _folded(label: str) -> object:
    folded = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    folded = re.sub("[\u2010-\u2014\u2212]", "-", folded).rstrip(".") or folded
    return value_of(folded) if NUMBER.fullmatch(folded) else folded


def _no_labels(labels: Counter[str], options: TableOptions) -> Iterator[str]:
    rare = labels.total() / 10 if len(labels) > 2 else 0
    words = sum(count for label, count in labels.items() if isinstance(_folded(label), str))
    for label, folded in ((label, _folded(label)) for label in labels if label not in options.keep_labels):
        is_usual = folded in _NO_LABEL and not (folded == "-" and "+" in labels)
        alike = words if isinstance(folded, str) else labels.total() - words
        is_odd = (labels[label] if folded == -1 else alike) < rare
        if _NO_VALUE.fullmatch(str(folded)) or ((is_usual or is_odd) and options.label_type != "classes"):
            yield label


def _skipping(options: TableOptions, label: str) -> str:
    return paste(skip_labels=[*options.skip_labels, label])


def _check_same_columns(table: Table, first: Table) -> None:
    if (len(table.text_names), table.label_type) != (len(first.text_names), first.label_type):
        message = f"has other columns, or another kind of labels, than {first.location}."
        raise bad_data(table.location, f"{message} Set text_columns and label_type.")
