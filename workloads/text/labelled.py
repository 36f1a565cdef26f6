"""Reads labelled rows from a table or a CoNLL file. Columns are found by their names, or the user is asked."""

import ast
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import earlier_rules
from ..files import Location, bad_data
from . import conll, structured
from .options import LabelType, TableOptions
from .sheet import LABELS, PAIRS, TEXTS, Sheet, one_line, plain

NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d{1,2})?")

_ITEM = re.compile(r"""(['"])(?:\\(?:['"\\nrt]|x[\da-f]{2}|u[\da-fA-F]{4})|(?!\1)[^\\\r\n\0\ud800-\udfff])*\1|-?\d++""")
_PRINTED_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern}),?\s*+)*\]")
_composed = functools.partial(unicodedata.normalize, "NFC")  # an accent can be stored in two ways that look the same


class Labelled(NamedTuple):
    labels: tuple[str, ...]  # one, any number for `multilabel`, or a tag for each word
    texts: tuple[str, ...]  # one sentence, a pair, or the words
    line: int


class Table:
    """One file. Iterating reads it in constant memory, and counts the rows that are `blank` or `skipped`."""

    def __init__(self, location: Location, options: TableOptions) -> None:
        self.location, self.options = location, options
        self.blank = self.skipped = self.first_blank = 0
        self.label_type: LabelType | None = "tags"  # None: classes or scores
        self.unit, self.label_name, self.text_names = "line", "its tags", ["its words"]
        self._sheet, self.unread_names = None, list[str]()
        if conll.is_conll(location, options):
            return
        named = [name for name in (options.label_column, *options.text_columns) if name and not name.isdecimal()]
        known = {*LABELS, *TEXTS, *itertools.chain(*PAIRS), *named}
        self._sheet = sheet = Sheet(location, known, options.header)
        self._places = _columns(sheet, options)
        names = sheet.names or [f"column {place + 1}" for place in range(sheet.width)]
        self.unit, (self.label_name, *self.text_names) = sheet.unit, [names[place] for place in self._places]
        self.unread_names = [name for place, name in enumerate(names) if name and place not in self._places]
        self.label_type = options.label_type or _type_of_lists(sheet, self._places)

    def __iter__(self) -> Iterator[Labelled]:
        self.blank = self.skipped = 0
        spelled = earlier_rules.label if self.options.earlier_rules and self.label_type != "tags" else _composed
        skip = set(map(spelled, self.options.skip_labels))
        stored = structured.class_names(self.location, self.label_name)
        classes = {str(number): name for number, name in enumerate(stored)}  # -1 is for a row with no class
        named = functools.lru_cache(4096)(
            lambda labels: tuple(spelled(classes.get(label, "") if classes else label) for label in labels)
        )
        rows = self._rows(self._sheet) if self._sheet else conll.read_sentences(self.location, self.options)
        for typed, texts, line in rows:
            labels = named(typed)
            if "" in labels or not any(texts):
                self.blank += 1
                self.first_blank = self.first_blank or line
            elif skip and not skip.isdisjoint(labels):
                self.skipped += 1
            else:
                yield Labelled(labels, texts, line)

    def _rows(self, sheet: Sheet) -> Iterator[tuple[tuple[str, ...], tuple[str, ...], int]]:
        label, first, second = [*self._places, 0][:3]
        has_lists, text_of = self.label_type in ("tags", "multilabel"), sheet.text_of
        for line, cells in sheet.rows(self._places):
            labels = self._list(sheet, cells[0], line, label) if has_lists else (text_of(cells[0], line, label),)
            if self.label_type == "tags":
                texts = self._list(sheet, cells[1], line, first)
                if len(texts) != len(labels):
                    message = f"{self.unit} {line:,} has {len(texts)} word(s) and {len(labels)} tag(s). Fix it."
                    raise bad_data(self.location, message)
            elif len(cells) == 2:
                texts = (one_line(text_of(cells[1], line, first)),)
            else:
                texts = (one_line(text_of(cells[1], line, first)), one_line(text_of(cells[2], line, second)))
            yield labels, texts, line

    def _list(self, sheet: Sheet, cell: Any, line: int, place: int) -> tuple[str, ...]:
        """A list, or text like `2,5`. Words and their tags may be separated by spaces."""
        cell = _unprinted(cell)
        if cell is None or isinstance(cell, list):
            return ("",) if cell is None else tuple(sheet.text_of(each, line, place) for each in cell)
        text = sheet.text_of(cell, line, place)
        if self.label_type == "tags":
            return tuple(text.split())
        return tuple(filter(None, (each.strip(" '\"") for each in re.split("[,;|]", text.strip("[]")))))


def _unprinted(cell: Any) -> Any:
    """A CSV file has a list as Python, NumPy or JSON prints it: `['a', 'b']` or `[2 14]`."""
    if not (isinstance(cell, str) and _PRINTED_LIST.fullmatch(cell.strip())):
        return cell
    return [ast.literal_eval(item[0]) if item[1] else item[0] for item in _ITEM.finditer(cell)]


def _type_of_lists(sheet: Sheet, places: list[int]) -> LabelType | None:
    """Lists of labels are tags if the text is a list too. The first row with both decides."""
    first = next((cells for _, cells in sheet.rows(places[:2]) if None not in cells), [None])
    if all(isinstance(_unprinted(cell), list) for cell in first):
        return "tags"
    return "multilabel" if isinstance(first[0], list) else None


def _columns(sheet: Sheet, options: TableOptions) -> list[int]:
    """The places of the label and of the one or two texts."""
    sample, everything = sheet.sample(), range(sheet.width)
    texts = [sheet.place(name) for name in options.text_columns]
    labels = [sheet.place(options.label_column)] if options.label_column else []
    labels = labels or [each for each in sheet.places({"label", "labels"}) or sheet.places(LABELS) if each not in texts]
    texts = texts or _usual_texts(sheet, labels)
    if sheet.width == 2 and not (labels or texts):  # classes repeat, and sentences do not
        labels = [place for place in everything if len(set(sample[place])) < len(set(sample[1 - place])) / 2]
    if sheet.width == 2:
        labels = labels or [1 - place for place in texts[:1]]
        texts = texts or [1 - place for place in labels[:1] if _has_sentences(sample[1 - place])]
    by_variety = sorted(everything, key=lambda place: (len(set(sample[place])) < 2, len(set(sample[place]))))
    label = (labels or [place for place in by_variety if place not in texts] or by_variety)[0]
    # A first row is no header if its label comes again, or is a number like all the others.
    first, *below = sample[label]
    may_be_header = not sheet.names and options.header is None and first not in below and not NUMBER.fullmatch(first)
    others = [place for place in everything if place != label and (options.earlier_rules or is_text(sample[place]))]
    if len(labels) == 1 and texts and set(texts) <= set(others) and not may_be_header:
        return labels + texts
    longest = sorted(others, key=lambda place: -len("".join(sample[place])))[:1]
    texts = [place for place in texts if place in others] or longest
    likely: dict[str, object] = {} if sheet.names else {"header": may_be_header}
    likely |= {"label_column": sheet.name(label), "text_columns": list(map(sheet.name, texts))}
    raise sheet.question("does not show where its label and its text are (a column of numbers is not text)", **likely)


def is_text(values: list[str]) -> bool:
    """Unlike a column that is mostly numbers, such as ids or scores."""
    return sum(bool(NUMBER.fullmatch(value)) for value in values) <= sum(map(bool, values)) / 2


def _has_sentences(values: list[str]) -> bool:
    """Unlike a column of ids."""
    return any(" " in value or not value.isascii() for value in values)


def _usual_texts(sheet: Sheet, labels: list[int]) -> list[int]:
    """One column with a usual name, or two that make a usual pair. Any further one is a doubt."""
    found = [place for place in sheet.places({*TEXTS, *itertools.chain(*PAIRS)}) if place not in labels]
    names = [plain(sheet.names[place]) for place in found]
    is_clear = (len(names) == 1 and names[0] in TEXTS) or tuple(names) in PAIRS or tuple(names[::-1]) in PAIRS
    return found if is_clear else []
