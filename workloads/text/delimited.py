"""Splits a TSV or CSV file into rows of cells."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..files import Location, bad_data
from .lines import read_lines

SAMPLE_LINES = 500
SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class Row(NamedTuple):
    line: int
    cells: list[str]


def one_line(cell: str) -> str:
    return " ".join(cell.strip().splitlines())


def dialect(location: Location) -> tuple[str, bool]:
    """The separator that gives the most rows of one width, and whether quotes may hide a separator or a line end."""
    lines = list(itertools.islice(filter(str.strip, read_lines(location)), SAMPLE_LINES))
    scores = {}
    for separator, quoted in [("\t", False), *((separator, True) for separator in SEPARATORS)]:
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
    return ([unquote(cell) for cell in line.split(separator)] for line in lines)


def unquote(cell: str) -> str:
    match = _QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell


def read_rows(location: Location, separator: str, quoted: bool) -> Iterator[Row]:
    """The rows that are not empty, each with the number of its first line."""
    reader = _reader(read_lines(location), separator, quoted, strict=True)
    line = 1
    try:
        for cells in reader:
            cells = list(map(one_line, cells))
            if any(cells):
                yield Row(line, cells)
            line = getattr(reader, "line_num", line) + 1
    except csv.Error as error:
        raise bad_data(
            location, f'line {line:,} has a quote that is not closed properly ({error}). Write a quote in text as "".'
        ) from None
    if line == 1:
        raise bad_data(location, "is empty. Each line needs a label and a text.")
