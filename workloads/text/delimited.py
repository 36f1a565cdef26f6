"""Splits a CSV or TSV file into rows of cells. Each row comes with the number of its first line."""

import csv
import itertools
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import Any

from ..files import Location, bad_data
from .lines import MAX_LINE_CHARACTERS, read_lines

SAMPLE_ROWS = 200

_QUOTED = re.compile(r'"((?:[^"]++|"")*+)"')

csv.field_size_limit(MAX_LINE_CHARACTERS)


def csv_separator(location: Location, is_name: Callable[[str], bool]) -> str:
    """The one that shows a header, or else the one that gives the most rows of one width."""
    lines = list(itertools.islice(filter(None, read_lines(location)), SAMPLE_ROWS))

    def evidence(separator: str) -> tuple[int, int]:
        rows = [cells for cells in _reader(iter(lines), separator, strict=False) if len(cells) > 1]
        names = max((sum(map(is_name, cells)) for cells in rows[:10]), default=0)
        return names if names > 1 else 0, max(Counter(map(len, rows)).values(), default=0)

    return max("\t;,|", key=evidence)


def csv_rows(location: Location, separator: str) -> Iterator[tuple[int, list[str]]]:
    line, reader = 1, _reader(read_lines(location), separator)
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        message = f'line {line:,} has a quote that is not closed properly ({error}). Write a quote in text as "".'
        raise bad_data(location, message) from None


def _reader(lines: Iterator[str], separator: str, strict: bool = True) -> Any:
    ended = (line.replace("\r", " ").replace("\n", " ") + "\n" for line in lines)
    return csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict)


def tsv_rows(location: Location, keeps_quotes: bool) -> Iterator[tuple[int, list[str]]]:
    """Spreadsheets quote a cell that has a tab or a line break, but files such as GLUE's leave quotes unbalanced.

    So a quote spans cells or lines only if those lines are no whole rows without it.
    With `keeps_quotes`, the quotes around a plain cell belong to its text.
    """
    lines, ahead = read_lines(location), deque[str]()
    number = width = 0

    def look_ahead() -> Iterator[str]:
        yield from list(ahead)
        for line in lines:
            ahead.append(line)
            yield line

    while (line := ahead.popleft() if ahead else next(lines, None)) is not None:
        first = number = number + 1
        cells = line.split("\t")
        if any(cell.startswith('"') and not _QUOTED.fullmatch(cell) for cell in cells if '"' in line):
            reader = _reader(itertools.chain([line], look_ahead()), "\t")
            try:
                quoted = next(reader)
            except csv.Error:
                quoted = []
            spanned = [line, *itertools.islice(ahead, reader.line_num - 1)]
            if len(quoted) > 1 and any(each.count("\t") + 1 != width for each in spanned if each):
                for _ in spanned[1:]:
                    number += 1
                    ahead.popleft()
                width = len(quoted)
                yield first, quoted
                continue
        width = len(cells) if line else width
        yield first, [_unquoted(cell, keeps_quotes) for cell in cells] if '"' in line else cells


def _unquoted(cell: str, keeps_quotes: bool) -> str:
    match = _QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match and ('""' in match[1] or not keeps_quotes) else cell
