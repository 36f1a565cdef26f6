"""One CSV, TSV, JSONL or Parquet file as columns of cells, and the names by which columns are usually known."""

import contextlib
import functools
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ..checks import Invalid
from ..files import Location, bad_data
from . import delimited, structured
from .lines import plain_name, read_lines
from .options import paste

# In lower case, and without spaces or punctuation
LABELS = {"label", "labels", "goldlabel", "class", "sentiment", "polarity", "target", "isduplicate", "quality", "y"}
LABELS |= {"category", "topic", "score", "rating", "stars", "nertags", "tags"}
TEXTS = {"text", "sentence", "question", "review", "tweet", "content", "comment", "input", "inputs", "phrase"}
TEXTS |= {"title", "headline", "subject", "summary", "body", "abstract", "tokens", "words"}
PAIRS = [(f"{name}{a}", f"{name}{b}") for name in ("sentence", "text", "question") for a, b in ("12", "ab")]
PAIRS += [("premise", "hypothesis"), ("question", "sentence"), ("1string", "2string")]


class Sheet:
    """The header is the first row with the most of the `known` names. Without one, `names` is empty."""

    def __init__(
        self, location: Location, known: Collection[str] = (), header: bool | None = None, keeps_quotes: bool = False
    ) -> None:
        self.location = location
        self.is_structured = structured.is_structured(location)
        self.unit = "row" if structured.is_parquet(location) else "line"
        self._header: list[str] = []
        self._header_line = 0
        if self.is_structured:
            self.names = structured.column_names(location)
            self.width = len(self.names)
            return
        known = set(map(plain, known))
        self._read = functools.partial(delimited.tsv_rows, location, keeps_quotes)
        if plain_name(str(location)).endswith(".csv"):
            separator = delimited.csv_separator(location, lambda cell: plain(cell) in known)
            self._read = functools.partial(delimited.csv_rows, location, separator)
        filled = (row for row in self._read() if any(map(str.strip, row[1])))
        rows = list(itertools.islice(filled, delimited.SAMPLE_ROWS))
        if header is not False:
            self._header_line, self._header = _header(rows, known, bool(header))
        self.names = [name.strip() for name in self._header[: _width(self._header)]]
        widths = Counter(_width(cells) for _, cells in rows if _width(cells) > 1)
        self.width = len(self.names) or max(widths, key=widths.__getitem__, default=0)
        if self.width < 2:
            advice = "Separate them by tabs. If it has commas or semicolons between them, its name must end in .csv."
            raise bad_data(location, f"has no columns. {advice}" if rows else "is empty. Write it again.")

    def rows(self, places: Sequence[int]) -> Iterator[tuple[int, Sequence[Any]]]:
        """The cells at these places of each row, with the row's number. `text_of` gives a cell's text."""
        if self.is_structured:
            return structured.read_rows(self.location, [self.names[place] for place in places])
        return self._delimited_rows(places)

    def _delimited_rows(self, places: Sequence[int]) -> Iterator[tuple[int, Sequence[Any]]]:
        last = max(places)
        for line, cells in self._read():
            if line <= self._header_line or cells == self._header or not "".join(cells).strip():
                continue  # files that were joined end to end repeat the header
            if len(cells) != self.width and (len(cells) <= last or _width(cells) > self.width):
                advice = "Put quotes around text with a separator" if len(cells) > self.width else "Add what is missing"
                message = f"line {line:,} has {len(cells)} column(s) where the others have {self.width}."
                raise bad_data(self.location, f"{message} {advice}, or remove the line.")
            yield line, [cells[place] for place in places]

    def sample(self) -> list[list[str]]:
        """The first values of each column, as text."""
        everything = range(self.width)
        rows = self.rows(everything) if self.is_structured else self._read()
        whole = (
            cells
            for line, cells in rows
            if line > self._header_line and len(cells) >= self.width and (self.is_structured or any(cells))
        )
        first = list(itertools.islice(whole, delimited.SAMPLE_ROWS))
        if not first:
            raise bad_data(self.location, "has no rows. Remove the file, or write it again.")
        return [[str(cells[place]).strip() for cells in first] for place in everything]

    def place(self, column: str) -> int:
        """Where the column is that a user means by a name in any letter case, or by a number from 1."""
        for names in (self.names, [name.lower().removeprefix("translation.") for name in self.names]):
            for wanted in (column.strip(), column.strip().lower()):
                if wanted in names:
                    return names.index(wanted)
        if column.isdecimal() and 1 <= int(column) <= self.width:
            return int(column) - 1
        raise bad_data(self.location, f"has no column {column!r}. {self._columns()}")

    def places(self, usual: Collection[str]) -> list[int]:
        return [place for place, name in enumerate(self.names) if plain(name) in usual]

    def name(self, place: int) -> str | int:
        return self.names[place] if self.names and self.names.count(self.names[place]) == 1 else place + 1

    def question(self, doubt: str, **likely: object) -> Invalid:
        """The refusal that gives the parameters to paste."""
        return bad_data(self.location, f"{doubt}. {self._columns()} Check these, and set them: {paste(**likely)}.")

    def _columns(self) -> str:
        if self.names:
            return f"Its columns are {', '.join(self.names)}."
        return f"It has no usual header, and begins with {', '.join(repr(each[0][:40]) for each in self.sample())}."

    def text_of(self, cell: Any, line: int, place: int) -> str:
        """A value of any format, as a CSV file would have it."""
        if isinstance(cell, str):  # JSON can hold half of an emoji, which UTF-8 cannot
            return (cell if cell.isascii() else cell.encode(errors="ignore").decode()).strip()
        if type(cell) is int:
            return str(cell)
        if cell is None or cell != cell:
            return ""
        if not isinstance(cell, (bytes, list, dict)):
            return str(cell).lower() if isinstance(cell, bool) else str(cell)
        with contextlib.suppress(UnicodeDecodeError):
            if isinstance(cell, bytes):
                return cell.decode().strip()
        message = f"{self.unit} {line:,} has {str(cell)[:40]} in {self.name(place)}, where one value of text belongs."
        raise bad_data(self.location, f"{message} Fix it.")


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name[:100].lower())


def one_line(text: str) -> str:
    return " ".join(text.splitlines())


def repeats(values: Sequence[str]) -> bool:
    return len(set(values)) <= len(values) / 2


def _width(cells: list[str]) -> int:
    """Without the empty cells that spreadsheets add at the end."""
    return max((place + 1 for place, cell in enumerate(cells) if cell.strip()), default=0)


def _header(rows: list[tuple[int, list[str]]], known: set[str], is_required: bool) -> tuple[int, list[str]]:
    """A name that comes again below is a value. One name is enough only in the first row with several cells."""
    wide = [(line, cells) for line, cells in rows if sum(map(bool, map(str.strip, cells))) > 1]

    def count_names(row: tuple[int, list[str]]) -> int:
        below = {pair for _, cells in wide if cells != row[1] for pair in enumerate(cells)}
        return sum(plain(cell) in known and (place, cell) not in below for place, cell in enumerate(row[1]))

    best = max(wide[:10], key=count_names, default=None)
    if best and count_names(best) > 1:
        return best
    return wide[0] if wide and (is_required or count_names(wide[0])) else (0, [])


def corpus_column(sheet: Sheet, named: Sequence[str]) -> int:
    """The column of running text: the one that the user named, `text`, or the only one."""
    if len(named) > 1:
        raise bad_data(sheet.location, "is read as running text, which has one column. Name only one in text_columns.")
    found = [sheet.place(name) for name in named] or sheet.places({"text"}) or sheet.places(TEXTS) or range(sheet.width)
    if len(found) != 1:
        sample = sheet.sample()
        longest = max(found, key=lambda place: len("".join(sample[place])))
        raise sheet.question("does not show which column is the text", text_columns=[sheet.name(longest)])
    return found[0]


def read_text(location: Location, named: Sequence[str]) -> Iterator[str]:
    """The lines of a text column, with a blank line after each row. A plain text file is read as it is."""
    if not structured.is_structured(location):
        return read_lines(location)
    place = corpus_column(sheet := Sheet(location), named)
    documents = (sheet.text_of(cell, line, place) for line, (cell,) in sheet.rows([place]))
    return itertools.chain.from_iterable(f"{document}\n".split("\n") for document in documents if document)


def has_pairs(location: Location) -> bool:
    """Whether most of a plain file's first lines have text on both sides of a tab."""
    lines = list(itertools.islice(filter(None, map(str.strip, read_lines(location))), delimited.SAMPLE_ROWS))
    return sum("\t" in line for line in lines) > len(lines) / 2
