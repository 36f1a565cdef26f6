"""Decides whether a table has a header, and which columns are its label and its text. See docs/data-files.md."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..files import Location, bad_data
from .delimited import Row

NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d{1,2})?")

_LABEL = re.compile(r"(gold.?)?labels?|class|sentiment|polarity|target|is.duplicate|quality|y")
_TOPIC = re.compile(r"category|topic")
_RATING = re.compile(r"rating|score|stars")
_TEXT = re.compile(
    r"#?\d? ?(sentence|text|question|string|review|tweet|content|comment|premise|hypothesis|inputs?|phrase)[ _]?[12ab]?"
)
_TITLE = re.compile(r"title|headline|subject|summary|body|abstract")
_DATE = re.compile(r"\d{4}-\d\d?-\d")
_ID = re.compile(r"(.*[ _])?(id|idx|index|guid)")


@dataclass(frozen=True)
class TableOptions:
    """The parameters that say how to read a table. A column is named by its header, or by its number from 1."""

    label_column: str | None = None
    text_columns: tuple[str, ...] = ()
    header: bool | None = None
    skip_labels: tuple[str, ...] = ()
    label_type: Literal["classes", "scores", "tags"] | None = None


class Layout(NamedTuple):
    label: int
    texts: list[int]


def is_label_name(name: str) -> bool:
    return bool(_LABEL.fullmatch(name) or _TOPIC.fullmatch(name))


def without_titles(rows: list[Row], width: int) -> list[Row]:
    """Drop what is above the table: a title, a comment or a spreadsheet's `sep=;`."""
    for index, row in enumerate(rows[:10]):
        names = [cell.lower() for cell in row.cells]
        if any(map(is_label_name, names)) and any(map(_TEXT.fullmatch, names)):
            return rows[index:]
    for index, row in enumerate(rows):
        if len(row.cells) >= width and sum(map(bool, row.cells)) > 1:
            return rows[index:]
    return rows


def has_header(location: Location, first: list[str], body: list[list[str]], options: TableOptions) -> bool:
    """`first` is the first row, in lower case."""
    if options.header is not None:
        return options.header
    named = {name.strip().lower() for name in (options.label_column, *options.text_columns) if name}
    if any(name in first for name in named if not name.isdigit()):
        return True
    if any(len(cell.split()) > 4 for cell in first) and not any(map(is_label_name, first)):
        return False
    columns = [Counter(map(str.lower, column)) for column in zip(*body, strict=True)] or [Counter() for _ in first]
    cells = [(cell, below) for cell, below in zip(first, columns, strict=False) if cell]
    if any(_is_heading(cell, below) for cell, below in cells):
        return True
    if any(cell in below or NUMBER.fullmatch(cell) for cell, below in cells):
        return False
    message = f"begins with {', '.join(first)!r}, which could be a header or an example."
    raise bad_data(location, f"{message} Set header: true or header: false.")


def _is_heading(cell: str, below: Counter[str]) -> bool:
    """A usual column name, or a word above a column of numbers or of a few frequent values."""
    if cell in below or NUMBER.fullmatch(cell):
        return False
    if is_label_name(cell) or _TEXT.fullmatch(cell):
        return True
    return bool(below) and (all(map(NUMBER.fullmatch, below)) or min(below.values()) >= 10)


def choose(location: Location, header: list[str], columns: Sequence[Sequence[str]], options: TableOptions) -> Layout:
    """`header` is in lower case, or empty. `columns` has the first values of each column."""
    known = f"Its columns are {', '.join(header) if header else f'1 to {len(columns)}'}."

    def find(column: str) -> int:
        name = column.strip().lower()
        if name in header:
            return header.index(name)
        if name.isdecimal() and 1 <= int(name) <= len(columns):
            return int(name) - 1
        raise bad_data(location, f"has no column {column!r}. {known}")

    texts = [find(column) for column in options.text_columns]
    free = {place: values for place, values in enumerate(columns) if place not in texts and any(values)}
    labels = [find(options.label_column)] if options.label_column else _label_candidates(header, free)
    if len(labels) != 1:
        raise bad_data(location, f"does not show which column is the label. Set label_column. {known}")
    free.pop(labels[0], None)
    texts = texts or _text_candidates(header, free)
    if len(texts) not in (1, 2):
        raise bad_data(location, f"does not show which one or two columns are the text. Set text_columns. {known}")
    return Layout(labels[0], texts)


_Columns = dict[int, Sequence[str]]


def _label_candidates(header: list[str], columns: _Columns) -> list[int]:
    if labels := _named(_LABEL, header, columns):
        return labels
    if topics := _named(_TOPIC, header, columns):
        return topics + _named(_RATING, header, columns)
    dates = [place for place, values in columns.items() if all(map(_DATE.match, values))]
    others = _named(_TEXT, header, columns) + dates
    short = [place for place, values in columns.items() if max(map(len, values)) <= 60 and place not in others]
    repeating = [place for place in short if _repeats(columns[place])]
    varied = [place for place in repeating if len(set(columns[place])) > 1]
    single_words = [place for place in short if not any(" " in cell for cell in columns[place])]
    return [place for place in varied if place in single_words] or varied or repeating or single_words


def _text_candidates(header: list[str], columns: _Columns) -> list[int]:
    worded = {
        place: values for place, values in columns.items() if not all(map(NUMBER.fullmatch, filter(None, values)))
    }
    if texts := _named(_TEXT, header, worded):
        return [] if _named(_TITLE, header, worded) else texts
    ids = _named(_ID, header, worded)
    texts = [place for place, values in worded.items() if place not in ids and not all(map(_is_code, values))]
    has_category = any(_repeats(worded[place]) and " " not in "".join(worded[place]) for place in texts)
    return [] if has_category and len(texts) > 1 else texts


def _repeats(values: Sequence[str]) -> bool:
    return len(set(values)) <= len(values) / 2


def _named(names: re.Pattern[str], header: list[str], columns: _Columns) -> list[int]:
    return [place for place in columns if header and names.fullmatch(header[place])]


def _is_code(cell: str) -> bool:
    return cell.isascii() and " " not in cell and any(map(str.isdigit, cell))
