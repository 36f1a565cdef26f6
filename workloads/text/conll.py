"""Reads CoNLL files: a word and its tags on each line, and a blank line after each sentence."""

import itertools
import re
from collections.abc import Iterator

from ..files import Location, bad_data
from . import structured
from .lines import plain_name, read_lines
from .options import TableOptions

SUFFIXES = (".conll", ".iob", ".iob2", ".bio")
ENTITY_TAG = re.compile(r"O|[BIES](-\S+)?")

_MAX_SENTENCE_WORDS = 100_000


def is_conll(location: Location, options: TableOptions) -> bool:
    """By the file's ending, by the parameter, or because its first lines all end in an entity tag."""
    name = plain_name(str(location))
    if structured.is_structured(name) or name.endswith(".csv"):
        return False
    if options.label_type or name.endswith(SUFFIXES):
        return options.label_type in (None, "tags")
    lines = [line.split() for line in itertools.islice(read_lines(location), 500) if not _is_comment(line)]
    tags = [cells[-1] for cells in lines if cells]
    return [] in lines and all(map(ENTITY_TAG.fullmatch, tags)) and any("-" in tag for tag in tags)


def read_sentences(location: Location, options: TableOptions) -> Iterator[tuple[tuple[str, ...], tuple[str, ...], int]]:
    """The tags, the words and the first line. Words are in the first column and tags in the last, unless set."""
    word_place = _place(location, next(iter(options.text_columns), None), 0)
    tag_place = _place(location, options.label_column, -1)
    words: list[str] = []
    tags: list[str] = []
    width = 0
    for number, line in enumerate(itertools.chain(read_lines(location), [""]), 1):
        if not words and _is_comment(line):
            continue
        cells = re.split("\t" if "\t" in line.strip() else " +", line.strip(" \t"))
        if line.strip() and cells[0] != "-DOCSTART-":
            width = width or max(2, len(cells), word_place + 1, tag_place + 1)
            if len(cells) != width:
                message = f"line {number:,} has {len(cells)} column(s), not {width}. Give a word and its tags."
                raise bad_data(location, message)
            if len(words) == _MAX_SENTENCE_WORDS:
                raise bad_data(location, f"has a sentence of over {len(words):,} words. Put blank lines between them.")
            words.append(cells[word_place])
            tags.append(cells[tag_place].strip())
        elif words:
            yield tuple(tags), tuple(words), number - len(words)
            words, tags = [], []


def _is_comment(line: str) -> bool:
    """A line like `# id = 7`. The word `#` with its tags is no comment."""
    return line.startswith("# ") and (" = " in line or line.startswith("# id "))


def _place(location: Location, column: str | None, default: int) -> int:
    if column is None:
        return default
    if not column.isdecimal() or int(column) < 1:
        raise bad_data(location, f"is a CoNLL file, so it has no column named {column!r}. Give a number from 1.")
    return int(column) - 1
