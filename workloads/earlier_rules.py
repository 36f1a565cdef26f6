"""How release 3152391 read data. A run that it began keeps its vocabulary, its classes and its rows when it resumes.

A checkpoint says by which rules its data was read. Code that differs for such a run asks `params.earlier_rules`.
"""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, TypeVar

from .checks import warn
from .files import File

_Params = TypeVar("_Params", bound=Any)

_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d{1,2})?")
_SPLITS = {"train": "train", "test": "test"} | dict.fromkeys(("dev", "val", "valid", "validation", "eval"), "dev")
_TABLES = re.compile(r".*\.(jsonl?|ndjson|parquet)(\.\w+)?")
_NEVER_READ = re.compile(r".*\.md(\.\w+)?|(?!(.*[-_.])?(train|dev|val|test)[-\w]*\.json).*\.json")


def applied(params: _Params, **changes: object) -> _Params:
    warn(
        "An earlier release began this run, so its data is read as it was then: accents may be stripped, long lines "
        "cut, and evaluation text trained on. Use `tpustack retry --fresh` to start again with today's rules."
    )
    return dataclasses.replace(params, earlier_rules=True, max_discarded=1, allow_missing_shards=True, **changes)


def files(found: Sequence[File], is_corpus: bool = False) -> list[File]:
    """The files that were read, each with the split that it had. Names did not split a corpus of plain files."""

    def split(file: File) -> str:
        if is_corpus and file.path.lower().startswith("eval/"):
            return "dev"
        if is_corpus and not _TABLES.fullmatch(file.name.lower()):
            return "train"
        words = re.findall(r"[a-z]+", file.path.lower())
        return next((_SPLITS[word] for word in reversed(words) if word in _SPLITS), "train")

    def was_read(file: File) -> bool:
        return not _NEVER_READ.fullmatch(file.name.lower()) or file.name.startswith(("config", "tokenizer"))

    return [dataclasses.replace(file, split=split(file)) for file in found if was_read(file)]


def label(cell: str) -> str:
    """In lower case, with no full stop, and with `1.0` as `1`."""
    name = " ".join(unicodedata.normalize("NFKC", cell).casefold().split())
    name = re.sub("[\u2010-\u2014\u2212]", "-", name).rstrip(".") or name
    number = float(name.replace(",", ".")) if _NUMBER.fullmatch(name) else None
    return str(int(number)) if number is not None and number.is_integer() else name
