"""Reads plain files as examples: parallel text, running text or a labelled table."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..checks import invalid
from ..files import File, bad_data, some_names, split_of
from ..text import structured
from ..text.labelled import Table
from ..text.layout import is_label_name
from ..text.lines import plain_name, read_lines
from . import pair_tables
from .settings import Params, Task

_NOT_DATA = re.compile(r"(readme|license|licence|notice|copying|vocab|\w*sums)(\..*)?|.*\.(md|json|ya?ml|py|sh|log)")
_NOT_LANGUAGES = {"txt", "tsv", "csv", "tok", "raw", "bpe", "all", "dev", "val"}


class Sample(NamedTuple):
    inputs: tuple[str, ...] = ()  # a sentence, or a pair to classify
    target: str = ""  # text, or a label


@dataclass(frozen=True)
class Texts:
    """`train` and `dev` hold groups of files: a source and its target, or one file."""

    params: Params
    task: Task
    train: Sequence[tuple[File, ...]]
    dev: Sequence[tuple[File, ...]]
    unused: Sequence[File]

    def samples(self, groups: Sequence[tuple[File, ...]]) -> Iterator[Sample]:
        """A pair with an empty side is among them; empty lines are not."""
        for first, *rest in groups:
            if rest:
                yield from parallel(first.location, rest[0].location)
            elif self.task == "translate":
                pairs = pair_tables.read_pairs(first.location, self.params)
                yield from (Sample((source,), target) for source, target in pairs)
            elif self.task == "classify":
                yield from (Sample(row.texts, row.label) for row in Table(first.location, self.params))
            else:
                lines = structured.read_text(first.location, self.params.text_columns)
                yield from (Sample((), line) for line in map(str.strip, lines) if line)


def find(params: Params, files: Sequence[File]) -> Texts:
    """A file's name gives its split and its language. Files named as `test` are not used."""
    usable = [file for file in files if _is_data(file) and params.vocab_filename not in (file.name, file.path)]
    candidates = structured.plain_first(usable)
    train, dev = ([file for file in candidates if split_of(file) == split] for split in ("train", "dev"))
    if not train:
        found = f"It has only {some_names(files)}." if files else "It is empty."
        raise invalid("data", None, f"has no training text and no shards. {found} Add a file such as train.txt.")
    task = params.requested_task or _infer_task(params, train)
    groups = [_groups(params, task, split) for split in (train, dev)]
    used = {file for group in itertools.chain(*groups) for file in group}
    return Texts(params, task, groups[0], groups[1], [file for file in usable if file not in used])


def parallel(source: str, target: str, read: Callable[[str], Iterator[str]] = read_lines) -> Iterator[Sample]:
    """Two files, line by line. Blank lines at the end of either do not count."""
    counts, uneven = [0, 0], False
    for number, lines in enumerate(itertools.zip_longest(read(source), read(target)), 1):
        pair = [(line or "").strip() for line in lines]
        counts = [number if text else count for text, count in zip(pair, counts, strict=True)]
        uneven |= None in lines and any(pair)
        if any(pair) and not uneven:
            yield Sample((pair[0],), pair[1])
    if uneven or counts[0] != counts[1]:
        raise bad_data(
            source, f"has {counts[0]:,} lines but {target} has {counts[1]:,}. Line n of each must be the same sentence."
        )


def _words(file: File) -> list[str]:
    return re.findall(r"[a-z0-9]+", plain_name(file.path))


def _is_data(file: File) -> bool:
    return structured.is_structured(file.name) or not _NOT_DATA.fullmatch(plain_name(file.name))


def _is_table(file: File) -> bool:
    return plain_name(file.name).endswith((".tsv", ".csv"))


def _infer_task(params: Params, train: Sequence[File]) -> Task:
    if structured.is_structured(train[0].name):
        return _task_of_columns(params, train[0])
    if _sides(params, train):
        return "translate"
    if any(map(_is_table, train)):
        if params.model == "transformer":
            raise invalid(
                "task", None, f"is required for {some_names(train)}. Use translate, or remove `model` to classify."
            )
        return "classify"
    endings = (next((word for word in reversed(_words(file)) if word not in _NOT_LANGUAGES), "") for file in train)
    languages = sorted({word for word in endings if word.isalpha() and len(word) in (2, 3)})
    if len(languages) > 1:
        raise invalid(
            "source",
            None,
            f"is required, as the files have the languages {', '.join(languages)}. Set `source` and `target` to two of "
            "them, or set task: language_model to model all the text.",
        )
    return "language_model"


def _sides(params: Params, files: Sequence[File]) -> tuple[str, str] | None:
    """The words that mark a file as a source or a target."""
    words = {word for file in files for word in _words(file)}
    if params.source:
        return pair_tables.side_names(params)[0]
    return next((pair for pair in pair_tables.side_names(params) if words >= set(pair)), None)


def _task_of_columns(params: Params, file: File) -> Task:
    columns = structured.sample(file.location)
    names = [name.lower() for name in columns]
    places = pair_tables.named_sides(params, names)
    is_pair = places and all(isinstance(list(columns.values())[place][0], str) for place in places)
    if is_pair or any(name.startswith("translation.") for name in names):
        return "translate"
    if params.label_column or any(map(is_label_name, names)):
        return "classify"
    if len(names) == 1 or params.text_columns:
        return "language_model"
    message = f"is required for {file.path}, which has the columns {', '.join(columns)}."
    raise invalid("task", None, f"{message} Use translate, language_model or classify.")


def _groups(params: Params, task: Task, files: Sequence[File]) -> list[tuple[File, ...]]:
    sides = _sides(params, files) if task == "translate" else None
    if not sides or not files or structured.is_structured(files[0].name):
        tables = [file for file in files if _is_table(file) and task != "language_model"]
        return [(file,) for file in tables or files]

    # The last mention of a language decides, as in europarl.de-en.en, and the rest of the name finds the partner.
    marks = re.compile(rf"(.*)(?<![a-z0-9])({'|'.join(map(re.escape, sides))})(?![a-z0-9])(.*)")
    partners: dict[tuple[str, str], dict[str, File]] = {}
    for file in files:
        if match := marks.fullmatch(plain_name(file.path)):
            other = partners.setdefault((match[1], match[3]), {}).setdefault(match[2], file)
            if other != file:
                raise bad_data(file.location, f"is a duplicate of {other.name}. Remove one.")
    is_paired = any(len(found) == 2 for found in partners.values())
    if not is_paired and (tables := list(filter(_is_table, files))):  # the languages are in their headers
        return [(file,) for file in tables]
    if not partners:
        message = (
            f"is in none of the names {some_names(files)}. Name the files like train.{sides[0]} and train.{sides[1]}."
        )
        raise invalid("source", sides[0], message)
    for (before, after), found in partners.items():
        for side in set(sides) - set(found):
            raise bad_data(next(iter(found.values())).location, f"has no matching file {before}{side}{after}. Add it.")
    return [(found[sides[0]], found[sides[1]]) for found in partners.values()]
