"""Reads a table of labelled sentences or sentence pairs: TSV or CSV, with or without a header."""

import csv
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..files import Location, bad_data
from .lines import read_lines

MAX_CLASSES = 10_000

_SAMPLE_LINES = 500
_SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}
_LABEL_NAMES = re.compile(r"(gold.?)?labels?|class|category|sentiment|polarity|target|is.duplicate|quality|topic|y")
_TEXT_NAMES = re.compile(
    r"#?\d? ?(sentence|text|question|string|review|tweet|content|comment|premise|hypothesis|inputs?|phrase)[ _]?[12ab]?"
)
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d{1,2})?")
_NO_VALUE = re.compile(r"nan|null|-|#n/a|#[a-z/0]+[!?]")  # what data frames and spreadsheets write for a gap
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class Labelled(NamedTuple):
    label: str
    texts: tuple[str, ...]  # one sentence, or a pair
    line: int


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_labelled(
    location: Location, label_column: str | None = None, text_columns: Sequence[str] = ()
) -> Iterator[Labelled]:
    """The rows of a table, in constant memory. A column is named by its header or its number, counting from 1.

    Columns that are not named are worked out from the header, or else from the content. Labels come in lower case,
    with no full stop, and `1.0` comes as `1`.
    """
    separator, quoted = _dialect(location)
    rows = _rows(read_lines(location), separator, quoted, location)
    sample = list(itertools.islice(rows, _SAMPLE_LINES))
    width = Counter(len(row.cells) for row in sample).most_common(1)[0][0]
    sample = _without_titles(sample, width)
    header = [cell.lower() for cell in sample[0].cells]
    body = [row.cells for row in sample[1:] if len(row.cells) == width]
    named = [str(column).strip().lower() for column in (label_column, *text_columns) if column]
    if not _is_header(header, body, named):
        header, body = [], [sample[0].cells, *body]
    label, texts = _choose(location, header, body, width, label_column, text_columns)

    numbered = sum(bool(_NUMBER.fullmatch(_label(cells[label]))) for cells in body) > 0.9 * len(body)

    for line, cells in itertools.chain(sample[1:] if header else sample, rows):
        if header and [cell.lower() for cell in cells] == header:  # files joined end to end
            continue
        if len(cells) <= max(label, *texts) or any(cells[width:]):
            advice = "Put quotes around text that holds one" if len(cells) > width else "Add what is missing"
            raise bad_data(
                location,
                f"line {line:,} has {len(cells)} column(s) where the others have {width}, separated by "
                f"{_SEPARATORS[separator]}. {advice}, or remove the line.",
            )
        if not cells[label] or not any(cells[column] for column in texts):
            raise bad_data(location, f"line {line:,} has no {'text' if cells[label] else 'label'}. Fill or remove it.")
        name = _label(cells[label])
        if _NO_VALUE.fullmatch(name) or (numbered and not _NUMBER.fullmatch(name)):
            raise bad_data(location, f"line {line:,} has {cells[label]!r} in place of a label. Correct or remove it.")
        yield Labelled(name, tuple(cells[column] for column in texts), line)


def classes(labels: Iterable[str], location: Location) -> list[str]:
    """The distinct labels in a fixed order: numbers by value, then words. A class's id is its place."""
    found: set[str] = set()
    for label in labels:
        found.add(label)
        if len(found) > MAX_CLASSES:
            raise bad_data(location, f"has over {MAX_CLASSES:,} different labels. Name the right label_column.")
    if len(found) < 2:
        raise bad_data(location, f"has only the labels {sorted(found)}. A classifier needs two or more.")
    return sorted(found, key=lambda label: (0, _value(label), label) if _NUMBER.fullmatch(label) else (1, 0, label))


def _value(number: str) -> float:
    return float(number.replace(",", "."))


def _label(cell: str) -> str:
    label = " ".join(unicodedata.normalize("NFKC", cell).casefold().split())
    label = re.sub("[\u2010-\u2014\u2212]", "-", label).rstrip(".") or label
    return str(int(_value(label))) if _NUMBER.fullmatch(label) and _value(label).is_integer() else label


def _dialect(location: Location) -> tuple[str, bool]:
    """The separator that gives the most rows of one width, and whether quotes may hide a separator or a line end."""
    lines = list(itertools.islice(filter(str.strip, read_lines(location)), _SAMPLE_LINES))
    scores = {}
    for separator, quoted in [("\t", False), *((separator, True) for separator in _SEPARATORS)]:
        widths = Counter[int]()
        reader = _reader(lines, separator, quoted, strict=False)
        try:
            widths.update(len(cells) for cells in reader)
        except csv.Error:
            continue
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        if width > 1:
            scores[separator, quoted] = count / widths.total() + (0.05 if separator == "\t" else 0)
    if not scores:
        what = "has no columns separated by tabs, commas or semicolons" if lines else "is empty"
        raise bad_data(location, f"{what}. Each line needs a label and a text.")
    return max(scores, key=scores.__getitem__)


def _reader(lines: Iterable[str], separator: str, quoted: bool, strict: bool) -> Iterator[list[str]]:
    if quoted:
        csv.field_size_limit(1 << 20)
        return csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=strict)
    # TSV files such as GLUE's leave quotes unbalanced, so only a cell that is quoted as a whole is unquoted.
    return ([_unquote(cell) for cell in line.split(separator)] for line in lines)


def _unquote(cell: str) -> str:
    match = _QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell


def _rows(lines: Iterable[str], separator: str, quoted: bool, location: Location) -> Iterator[_Row]:
    reader = _reader(lines, separator, quoted, strict=True)
    line = 1
    try:
        for cells in reader:
            cells = [" ".join(cell.strip().splitlines()) for cell in cells]
            if any(cells):
                yield _Row(line, cells)
            line = getattr(reader, "line_num", line) + 1
    except csv.Error as error:
        raise bad_data(
            location, f'line {line:,} has a quote that is not closed properly ({error}). Write a quote in text as "".'
        ) from None
    if line == 1:
        raise bad_data(location, "is empty. Each line needs a label and a text.")


def _without_titles(sample: list[_Row], width: int) -> list[_Row]:
    """Drop what stands above the table: a title, a comment or a spreadsheet's `sep=;`."""
    for index, row in enumerate(sample[:10]):
        names = [cell.lower() for cell in row.cells]
        if any(map(_LABEL_NAMES.fullmatch, names)) and any(map(_TEXT_NAMES.fullmatch, names)):
            return sample[index:]
    for index, row in enumerate(sample):
        if len(row.cells) >= width and sum(map(bool, row.cells)) > 1:
            return sample[index:]
    return sample


def _is_header(first: list[str], body: list[list[str]], named: list[str]) -> bool:
    if any(name in first for name in named if not name.isdigit()):
        return True
    if any(len(cell.split()) > 4 for cell in first) and not any(map(_LABEL_NAMES.fullmatch, first)):
        return False  # a sentence
    for column, cell in enumerate(first[: len(body[0])] if body else first):
        below = {cells[column].lower() for cells in body}
        if cell in below or not cell:
            continue
        if _LABEL_NAMES.fullmatch(cell) or _TEXT_NAMES.fullmatch(cell):
            return True
        if below and not _NUMBER.fullmatch(cell) and all(map(_NUMBER.fullmatch, below)):
            return True
    # Under unknown names: a column of a few words that repeat, none of which is its first cell.
    counts = [Counter(cells[column].lower() for cells in body) for column in range(len(body[0]) if body else 0)]
    return any(
        cell and cell not in count and min(count.values()) >= 10 and not _NUMBER.fullmatch(cell)
        for cell, count in zip(first, counts, strict=False)
    )


def _choose(
    location: Location,
    header: list[str],
    body: list[list[str]],
    width: int,
    label_column: str | None,
    text_columns: Sequence[str],
) -> tuple[int, list[int]]:
    if not body:
        raise bad_data(location, "has a header and no rows. Each line needs a label and a text.")
    known = f"Its columns are {', '.join(header[:width]) if header else f'1 to {width}'}."

    def find(column: str) -> int:
        name = str(column).strip().lower()
        if name in header[:width]:
            return header.index(name)
        if name.isdecimal() and 1 <= int(name) <= width:
            return int(name) - 1
        raise bad_data(location, f"has no column {column!r}. {known}")

    values = [[cells[column] for cells in body] for column in range(width)]
    texts = [find(column) for column in text_columns]
    free = [column for column in range(width) if column not in texts and any(values[column])]
    labels = [find(label_column)] if label_column else _by_name(_LABEL_NAMES, header, free) or _by_content(values, free)
    if len(labels) != 1:
        raise bad_data(location, f"does not show which column is the label. Set label_column. {known}")
    if not texts:
        free = [column for column in free if column != labels[0]]
        worded = [column for column in free if not all(_NUMBER.fullmatch(cell) or not cell for cell in values[column])]
        texts = _by_name(_TEXT_NAMES, header, worded) or [c for c in worded if not _is_id(header, c, values[c])]
    if len(texts) not in (1, 2):
        raise bad_data(location, f"does not show which one or two columns are the text. Set text_columns. {known}")
    return labels[0], texts


def _by_name(names: re.Pattern[str], header: list[str], columns: list[int]) -> list[int]:
    return [column for column in columns if header and names.fullmatch(header[column])]


def _by_content(values: list[list[str]], columns: list[int]) -> list[int]:
    """The short columns whose values repeat. In a table too small for repeats, the short columns."""
    short = [column for column in columns if max(map(len, values[column])) <= 60]
    repeating = [column for column in short if len(set(values[column])) <= len(values[column]) / 2]
    varied = [column for column in repeating if len(set(values[column])) > 1]
    single_words = [column for column in short if not any(" " in cell for cell in values[column])]
    return [column for column in varied if column in single_words] or varied or repeating or single_words


def _is_id(header: list[str], column: int, cells: list[str]) -> bool:
    if header and re.search(r"(^|[ _])(id|idx|index|guid)$", header[column]):
        return True
    return all(" " not in cell and re.search(r"[0-9]", cell) and cell.isascii() for cell in cells)
