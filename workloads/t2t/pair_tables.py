"""Reads sentence pairs to translate from one file: lines with a tab, JSONL or Parquet."""

import re
from collections.abc import Iterator, Sequence

from ..files import bad_data
from ..text import structured
from ..text.delimited import unquote
from ..text.labelled import as_cell
from ..text.lines import read_lines
from .settings import Params

Pair = tuple[str, str]

_SIDE_NAMES = [("inputs", "targets"), ("input", "target"), ("source", "target"), ("src", "tgt"), ("src", "trg")]
_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}([-_][a-z]{2,4})?")


def side_names(params: Params) -> list[Pair]:
    """The words that may mark the source and the target, in a file's name or a column's. The first is preferred."""
    if params.source and params.target:
        return [(params.source.lower(), params.target.lower())]
    problem = params.problem or ""
    languages = re.findall(r"^translate_([a-z]{2})([a-z]{2})(?:_|$)", problem)
    return [pair[::-1] if problem.endswith("_rev") else pair for pair in languages] + _SIDE_NAMES


def named_sides(params: Params, columns: Sequence[str]) -> tuple[int, int] | None:
    """The places of the source's and the target's columns."""
    names = [column.strip().lower().removeprefix("translation.") for column in columns]
    for source, target in side_names(params):
        if source in names and target in names:
            return names.index(source), names.index(target)
    return None


def read_pairs(location: str, params: Params) -> Iterator[Pair]:
    return _from_columns(location, params) if structured.is_structured(location) else _from_lines(location, params)


def _from_columns(location: str, params: Params) -> Iterator[Pair]:
    columns = list(structured.sample(location))
    if not (places := named_sides(params, columns)):
        names = ", ".join(column.removeprefix("translation.") for column in columns)
        raise bad_data(location, f"has the columns {names}. Set `source` and `target` to two of them.")
    for sources, targets in structured.read_columns(location, [columns[place] for place in places]):
        yield from zip(map(as_cell, sources), map(as_cell, targets), strict=True)


def _from_lines(location: str, params: Params) -> Iterator[Pair]:
    places, width = None, 2
    for number, line in enumerate(read_lines(location), 1):
        cells = [cell.strip() for cell in line.split("\t")]
        if not any(cells):
            continue
        if not places:
            header = _header(location, cells, params)
            places = header or (0, 1)
            if header:
                width = len(cells)
                continue
        if len(cells) <= max(places) or any(cells[width:]):
            raise bad_data(
                location,
                f"line {number:,} has {len(cells) - 1} tabs. To translate, give a source, a tab and a target on each "
                "line; or two files such as train.en and train.de, with the parameters `source` and `target`.",
            )
        yield _unescaped(cells[places[0]]), _unescaped(cells[places[1]])


def _header(location: str, first: list[str], params: Params) -> tuple[int, int] | None:
    """The places of the source and the target, if the first row is a header."""
    if params.header is not False and (places := named_sides(params, first)):
        return places
    if params.source:
        message = f"has no header with the columns {params.source} and {params.target}."
        raise bad_data(location, f"{message} Add one, or remove `source` and `target` and set task: translate.")
    names = [cell.lower() for cell in first if cell]
    if params.header is None and len(names) > 1 and (all(map(_LANGUAGE_CODE.fullmatch, names)) or "english" in names):
        message = f"begins with {', '.join(first)!r}, which could be a header or an example."
        raise bad_data(location, f"{message} Set header: true or header: false.")
    return (0, 1) if params.header else None


def _unescaped(cell: str) -> str:
    """Doubled quotes show that a CSV writer quoted the cell. Other quotes belong to the sentence."""
    return unquote(cell) if '""' in cell[1:-1] else cell
