"""Finds the labelled files that fine-tuning trains and evaluates on."""

import re
from collections.abc import Sequence

from ..checks import invalid
from ..files import File, bad_data, some_names
from ..text import conll, labels, structured
from . import inputs
from .settings import Finetune

MAX_EXAMPLES = 5_000_000

_NOT_DATA = re.compile(r"vocab\.|readme|licen[cs]e", re.IGNORECASE)
_HELD_OUT = re.compile(r"(?<![a-z])(dev|eval|val|valid|validation)(?![a-z])")
_SHARD_NUMBER = re.compile(r"(\d+-of-\d+|part-\d+|(?<!\d)0\d{2,})[^/]*$")


def find(params: Finetune, files: Sequence[File]) -> tuple[list[File], list[File]]:
    """Each split is one file, the shards of one table, or all the files that a pattern with `*` matches."""
    found = [file for file in files if inputs.is_table(file) and not _NOT_DATA.match(file.name)]
    found = structured.plain_first([file for file in found if not file.path.lower().startswith("pretrained/")])
    held_out = [file for file in found if _HELD_OUT.search(file.path.lower())]
    if params.eval_file:
        held_out = inputs.matching("eval_file", params.eval_file, files)
    rest = [file for file in found if file not in held_out]
    train = [file for file in rest if "train" in file.path.lower()] or rest or held_out
    if params.train_file:
        train = inputs.matching("train_file", params.train_file, files)
    if not train:
        raise inputs.missing("has no TSV, CSV, JSONL, Parquet or CoNLL file to fine-tune on. Add one", files)
    held_out = [file for file in held_out if file not in train]
    for key, candidates in (("train_file", train), ("eval_file", held_out)):
        names = {_SHARD_NUMBER.sub("", file.path) for file in candidates}
        if len(names) > 1 and "*" not in (getattr(params, key) or ""):
            raise invalid(key, None, f"could be any of {some_names(candidates)}. Name one, or give a pattern with *.")
    return train, held_out


def summarise(
    params: Finetune, train: Sequence[File], held_out: Sequence[File], limit: int | None = None
) -> labels.Summary:
    reader = conll if conll.is_conll(train[0].location, params) else labels
    summary: labels.Summary = reader.summarise(train, held_out, params, limit or MAX_EXAMPLES + 1)
    if not (1 if held_out else 2) <= summary.train_rows <= MAX_EXAMPLES:
        message = f"has too {'many' if summary.train_rows > 1 else 'few'} rows. Give from 2 to {MAX_EXAMPLES:,}."
        raise bad_data(train[0].location, message)
    return summary
