"""Reads a table of labelled sentences or sentence pairs: TSV, CSV, JSONL or Parquet."""

import functools
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..files import Location, bad_data
from . import delimited, layout, structured
from .delimited import one_line
from .layout import NUMBER, TableOptions

FEW_BLANK_ROWS = 10
MAX_BLANK_SHARE = 0.05

_NO_VALUE = re.compile(r"nan|null|#n/a|#[a-z/0]+[!?]")  # what data frames and spreadsheets write for a gap


class Labelled(NamedTuple):
    label: str
    texts: tuple[str, ...]  # one sentence, or a pair
    line: int


class Table:
    """One file. Iterating reads it in constant memory, and counts the rows that are `blank` or `skipped`."""

    def __init__(self, location: Location, options: TableOptions) -> None:
        self.location = location
        self.options = options
        self.blank = self.skipped = 0
        self._source = _Structured(location) if structured.is_structured(location) else _Delimited(location, options)
        self.unit = self._source.unit
        header = [name.lower() for name in self._source.names]
        self._layout = layout.choose(location, header, self._source.sample, options)
        names = self._source.names or [f"column {place + 1}" for place in range(len(self._source.sample))]
        self.label_name = names[self._layout.label]
        self.text_names = [names[place] for place in self._layout.texts]

    def __iter__(self) -> Iterator[Labelled]:
        self.blank = self.skipped = count = first_blank = 0
        skip = set(map(normalised, self.options.skip_labels))
        first = [normalised(cell) for cell in self._source.sample[self._layout.label]]
        is_numeric = self._source.unit == "line" and sum(map(_is_number, first)) > 0.9 * len(first)
        for line, cell, texts in self._source.rows(self._layout):
            count += 1
            label = normalised(cell)
            if not label or not any(texts):
                self.blank += 1
                first_blank = first_blank or line
            elif label in skip:
                self.skipped += 1
            elif _is_missing(label) or (is_numeric and not _is_number(label)):
                message = f"{self.unit} {line:,} has {cell!r} instead of a label. Fix it, or add it to skip_labels."
                raise bad_data(self.location, message)
            else:
                yield Labelled(label, texts, line)
        if self.blank > max(FEW_BLANK_ROWS, MAX_BLANK_SHARE * count):
            message = (
                f"has {self.blank:,} of {count:,} rows with no text or label, such as {self.unit} {first_blank:,}."
            )
            raise bad_data(self.location, f"{message} Remove those rows, or check label_column and text_columns.")


@functools.lru_cache(1 << 14)
def normalised(cell: str) -> str:
    """A label in lower case, with no full stop, and with `1.0` as `1`."""
    label = " ".join(unicodedata.normalize("NFKC", cell).casefold().split())
    label = re.sub("[\u2010-\u2014\u2212]", "-", label).rstrip(".") or label
    return str(int(value_of(label))) if NUMBER.fullmatch(label) and value_of(label).is_integer() else label


def value_of(number: str) -> float:
    return float(number.replace(",", "."))


@functools.lru_cache(1 << 14)
def _is_number(label: str) -> bool:
    return bool(NUMBER.fullmatch(label))


@functools.lru_cache(1 << 14)
def _is_missing(label: str) -> bool:
    return bool(_NO_VALUE.fullmatch(label))


_Cells = tuple[int, str, tuple[str, ...]]  # the line or row, the label and the texts


class _Delimited:
    unit = "line"

    def __init__(self, location: Location, options: TableOptions) -> None:
        self.location = location
        self.separator, self.quoted = delimited.dialect(location)
        rows = list(itertools.islice(self._read(), delimited.SAMPLE_LINES))
        self.width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
        first, *rest = layout.without_titles(rows, self.width)
        self.first_line = first.line
        self.header = [cell.lower() for cell in first.cells]
        body = [row.cells for row in rest if len(row.cells) == self.width]
        if not layout.has_header(location, self.header, body, options):
            self.header = []
            body.insert(0, _padded(first.cells, self.width))
        if not body:
            raise bad_data(location, "has a header and no rows. Each line needs a label and a text.")
        self.names = _padded(first.cells, self.width) if self.header else []
        self.sample = list(zip(*body, strict=True))

    def _read(self) -> Iterator[delimited.Row]:
        return delimited.read_rows(self.location, self.separator, self.quoted)

    def rows(self, chosen: layout.Layout) -> Iterator[_Cells]:
        last = max(chosen.label, *chosen.texts)
        for line, cells in self._read():
            if line < self.first_line or self._is_header(cells):
                continue
            if len(cells) <= last or any(cells[self.width :]):
                advice = "Put quotes around text that has one" if len(cells) > self.width else "Add what is missing"
                raise bad_data(
                    self.location,
                    f"line {line:,} has {len(cells)} column(s) where the others have {self.width}, separated by "
                    f"{delimited.SEPARATORS[self.separator]}. {advice}, or remove the line.",
                )
            yield line, cells[chosen.label], tuple([cells[place] for place in chosen.texts])

    def _is_header(self, cells: list[str]) -> bool:
        """Files that were joined end to end repeat it."""
        return bool(self.header) and cells[0].lower() == self.header[0] and list(map(str.lower, cells)) == self.header


class _Structured:
    unit = "row"

    def __init__(self, location: Location) -> None:
        self.location = location
        columns = structured.sample(location)
        self.names = list(columns)
        self.sample = [tuple(map(as_cell, values)) for values in columns.values()]

    def rows(self, chosen: layout.Layout) -> Iterator[_Cells]:
        names = [self.names[place] for place in (chosen.label, *chosen.texts)]
        # `datasets` stores -1 for a row with no class, which becomes a blank label here.
        classes = dict(enumerate(structured.class_names(self.location, names[0])))
        done = 0
        for labels, *texts in structured.read_columns(self.location, names):
            cells = [classes.get(label, "") for label in labels] if classes else map(as_cell, labels)
            pairs = zip(*(map(as_cell, column) for column in texts), strict=True)
            yield from zip(itertools.count(done + 1), cells, pairs)
            done += len(labels)


def as_cell(value: Any) -> str:
    """A value from JSONL or Parquet, as a CSV file would have it. NaN is a gap."""
    if isinstance(value, str):
        return one_line(value)
    return "" if value is None or value != value else str(value)


def _padded(cells: list[str], width: int) -> list[str]:
    return (cells + [""] * width)[:width]
