"""Reads CoNLL files: a word and its tags on each line, and a blank line after each sentence."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..files import File, Location, bad_data, some_names
from . import structured
from .labels import MAX_CLASSES, Summary, listed
from .layout import TableOptions
from .lines import plain_name, read_lines

SUFFIXES = (".conll", ".iob", ".iob2", ".bio")
ENTITY_TAG = re.compile(r"O|[BIES](-\S+)?")

_MAX_SENTENCE_WORDS = 100_000


class Tagged(NamedTuple):
    words: tuple[str, ...]
    tags: tuple[str, ...]
    line: int


def is_conll(location: Location, options: TableOptions) -> bool:
    """By the parameter, by the file's ending, or because its first lines all end in an entity tag."""
    if options.label_type:
        return options.label_type == "tags"
    if structured.is_structured(location):
        return False
    if plain_name(str(location)).endswith(SUFFIXES):
        return True
    lines = [line.split() for line in itertools.islice(read_lines(location), 500) if not _is_comment(line)]
    tags = [cells[-1] for cells in lines if cells]
    return [] in lines and all(map(ENTITY_TAG.fullmatch, tags)) and any("-" in tag for tag in tags)


def read_sentences(location: Location, options: TableOptions) -> Iterator[Tagged]:
    """The word is in the first column and the tag in the last, unless the options give their numbers."""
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
            yield Tagged(tuple(words), tuple(tags), number - len(words))
            words, tags = [], []


def summarise(
    train: Sequence[File], held_out: Sequence[File], options: TableOptions, limit: int | None = None
) -> Summary:
    """Check every sentence, or the first `limit` sentences of each split."""
    summary = Summary("tags")
    known: set[str] = set()
    for files in filter(None, (train, held_out)):
        sentences = ((file, each) for file in files for each in read_sentences(file.location, options))
        count = 0
        for file, sentence in itertools.islice(sentences, limit):
            count += 1
            if files is train:
                known.update(sentence.tags)
            elif summary.train_rows != limit and (unknown := set(sentence.tags) - known):
                line = sentence.line + sentence.tags.index(min(unknown))
                message = f"line {line:,} has the tag {min(unknown)!r}, which is not in the training data. Fix it."
                raise bad_data(file.location, message)
            if len(known) > MAX_CLASSES:
                raise bad_data(file.location, f"has over {MAX_CLASSES:,} different tags. Check label_column.")
        if not count or (len(known) < 2 and count != limit):
            raise bad_data(files[0].location, "needs at least one sentence and two different tags. Check the file.")
        summary.train_rows = summary.train_rows or count
        extent = f"only the first {count:,} sentences were read" if count == limit else f"{count:,} sentences"
        summary.notes.append(f"{some_names(files)}: {extent}")
    summary.names = sorted(known, key=lambda tag: (tag != "O", tag))
    summary.notes.append(f"{len(known):,} tags: {listed(summary.names)}")
    return summary


def _is_comment(line: str) -> bool:
    """A line like `# id = 7`. The word `#` with its tags is no comment."""
    return line.startswith("# ") and (" = " in line or line.startswith("# id "))


def _place(location: Location, column: str | None, default: int) -> int:
    if column is None:
        return default
    if not column.isdecimal() or int(column) < 1:
        raise bad_data(location, f"is a CoNLL file, so it has no column named {column!r}. Give a number from 1.")
    return int(column) - 1
