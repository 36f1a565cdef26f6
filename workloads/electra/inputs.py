"""Works out what each input file is, and checks that they fit together.

A named input is treated as a sub-folder of that name, whether it was copied or is streamed.
"""

import dataclasses
import fnmatch
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from ..checks import Invalid, Problem, invalid, read
from ..files import File, bad_data, some_names
from ..records import example
from ..text.lines import plain_name, read_lines
from .settings import Common, Finetune, Pretrain, Shape
from .vocabulary import SETTINGS_FILE, Casing, Vocabulary, looks_cased, read_pieces

FEATURES = ("input_ids", "input_mask", "segment_ids")

_NOT_TEXT = re.compile(
    r"(readme|licen[cs]e|sha\d+sums|vocab\.).*|.*\.(jsonl?|md|[ct]sv|parquet|arrow|safetensors|model|vocab|py|ya?ml)"
)
_TABLE = re.compile(r".*\.(tsv|csv|tab|txt)")
_HELD_OUT = re.compile(r"(?<![a-z])(dev|eval|val|valid|validation)(?![a-z])")


class Missing(Invalid):
    """A part of the data was not found. At preview it may be in a remote input."""


def corpus(params: Common, files: Sequence[File], held_out: bool = False) -> tuple[list[File], list[File]]:
    """(shards, text files), of which at most one is not empty. Held-out data is whatever lies under eval/."""
    pattern = params.pretrain_tfrecords if isinstance(params, Pretrain) and not held_out else None
    if pattern:
        return _matching("pretrain_tfrecords", pattern, files), []
    mine = [file for file in files if file.path.lower().startswith("eval/") == held_out]
    shards = [file for file in mine if "tfrecord" in file.name.lower()]
    if shards and isinstance(params, Pretrain):
        usual = [file for file in shards if PurePosixPath(file.path).parent.name == "pretrain_tfrecords"]
        return usual or shards, []
    others = {*shards, *([_vocabulary_file(params, files)] if params.vocab_file else [])}
    text = [file for file in mine if file not in others and not _NOT_TEXT.fullmatch(plain_name(file.name))]
    if log := next((file for file in text if ".tfevents." in file.name), None):
        raise bad_data(log.location, "is a training run's log, not text. To use that run's model, set task: finetune.")
    if not held_out and not any(file.size for file in text):
        wanted = "pretrain_tfrecords/ and no plain text" if isinstance(params, Pretrain) else "plain text"
        raise _missing(f"has no {wanted}. Give .txt files, with a sentence on each line", files)
    return [], text


def unread_data(files: Sequence[File]) -> list[File]:
    """Files that may hold text, but not in a form that is read."""
    return [file for file in files if re.fullmatch(r".*\.(jsonl|[ct]sv|parquet|arrow)", plain_name(file.name))]


def vocabulary(params: Common, files: Sequence[File], required: bool = False) -> Vocabulary | None:
    """The vocabulary that came with the data, if any."""
    found = _vocabulary_file(params, files)
    if not found:
        if other := next((file for file in files if file.name.lower().endswith((".model", ".vocab"))), None):
            message = "looks like a SentencePiece vocabulary. Give a WordPiece vocab.txt, or remove it to train one."
            raise bad_data(other.location, message)
        if required:
            raise _missing("has no vocab.txt. Add the vocabulary that was used to create it", files)
        return None
    pieces = read_pieces(found.location)
    if params.vocab_size and params.vocab_size < len(pieces):
        message = f"is less than the {len(pieces):,} pieces in {found.location}. Use {len(pieces)}, or remove it."
        raise invalid("vocab_size", params.vocab_size, message)
    stored = _sibling_named(found, SETTINGS_FILE, files)
    if not stored or "do_lower_case" not in (settings := _json(stored)):
        return Vocabulary(pieces, casing(params, lower=not looks_cased(pieces)))
    lower = bool(settings["do_lower_case"])
    strip = settings.get("strip_accents")
    made_with = Casing(lower, lower if strip is None else bool(strip))
    if problems := [
        Problem(key, getattr(params, key), f"is {json.dumps(value)} in {stored.location}. Remove it here.")
        for key, value in vars(made_with).items()
        if getattr(params, key) not in (None, value)
    ]:
        raise Invalid(problems)
    return Vocabulary(pieces, made_with)


def casing(params: Common, lower: bool = True) -> Casing:
    """Accents go with the capitals unless `strip_accents` says otherwise."""
    lower = lower if params.do_lower_case is None else params.do_lower_case
    return Casing(lower, lower if params.strip_accents is None else params.strip_accents)


def record_length(params: Pretrain, shards: Sequence[File]) -> int:
    first = next((file for file in shards if file.size), None)
    if not first:
        raise bad_data(shards[0].location, "and every other shard is empty. Write the records again.")
    length = params.max_seq_length or len(example.peek(first.location, 1)[0].get("input_ids", ()))
    if problems := length_problems(length, params.shape(0)):
        raise Invalid(problems)
    return length


def check_records(file: File, length: int, vocab_size: int, found: Mapping[str, tuple[set[int], int, int]]) -> None:
    """`found` has, for each feature, the lengths seen and the least and greatest value."""
    for name in FEATURES:
        if name not in found:
            raise bad_data(file.location, f"has records with no {name}. ELECTRA's have {', '.join(FEATURES)}.")
        lengths, least, greatest = found[name]
        if other := lengths - {length}:
            message = f"has records of length {min(other)}, not {length}."
            raise bad_data(file.location, f"{message} Set max_seq_length to match, or prepare the text again.")
        worst = least if least < 0 else greatest
        if name == "input_ids" and not 0 <= worst < vocab_size:
            message = f"has the id {worst}, but vocab_size is {vocab_size}. Use the matching vocabulary."
            raise bad_data(file.location, message)
        if name != "input_ids" and not 0 <= worst <= 1:
            raise bad_data(
                file.location, f"has {worst} in {name}, which must contain only 0 and 1. Prepare the text again."
            )


def check_first_id(file: File, first_ids: Iterable[int], cls: int) -> None:
    if others := set(first_ids) - {cls}:
        message = f"has a record that begins with the id {min(others)}, but [CLS] is {cls} in vocab.txt."
        raise bad_data(file.location, f"{message} Use the vocabulary that the records were created with.")


def length_problems(length: int, shape: Shape) -> list[Problem]:
    if length <= shape.max_position_embeddings:
        return []
    message = f"is more than the model's max_position_embeddings, {shape.max_position_embeddings}. Lower it."
    return [Problem("max_seq_length", length, f"{message} A new model can raise that in model_hparam_overrides.")]


def tables(params: Finetune, files: Sequence[File]) -> tuple[File, File | None]:
    """The labelled files to train on and to evaluate on."""
    found = [file for file in files if _TABLE.fullmatch(plain_name(file.name))]
    found = [file for file in found if not re.match(r"vocab\.|readme|licen[cs]e", file.name, re.IGNORECASE)]
    found = [file for file in found if not file.path.lower().startswith("pretrained/")]
    held_out = [file for file in found if _HELD_OUT.search(file.path.lower())]
    if params.eval_file:
        held_out = _matching("eval_file", params.eval_file, files)
    rest = [file for file in found if file not in held_out]
    train = [file for file in rest if "train" in file.path.lower()] or rest or held_out
    if params.train_file:
        train = _matching("train_file", params.train_file, files)
    if not train:
        raise _missing("has no TSV or CSV file to fine-tune on. Add one", files)
    held_out = [file for file in held_out if file not in train]
    for key, candidates in (("train_file", train), ("eval_file", held_out)):
        if len(candidates) > 1:
            raise invalid(key, None, f"could be any of {', '.join(file.path for file in candidates[:5])}. Name one.")
    return train[0], held_out[0] if held_out else None


def pretrained(params: Finetune, files: Sequence[File]) -> tuple[File, Shape, list[File]] | None:
    """The weights to start from, their shape, and the files beside them."""
    weights = _shallowest(file for file in files if file.name == "model.safetensors")
    config = weights and _sibling_named(weights, "config.json", files)
    if not weights or not config:
        if params.from_scratch:
            return None
        message = "has no pretrained model (config.json and model.safetensors). Add `pretrained: stack://NAME`"
        raise _missing(f"{message} to it, or set from_scratch", files)
    stored = _json(config)
    shape, problems = read(Shape, {key: stored[key] for key in Shape.__dataclass_fields__ if key in stored})
    if problems or stored.get("model_type") != "electra":
        raise bad_data(config.location, f"is not an ELECTRA model that can be used. {' '.join(map(str, problems))}")
    asked = dict(params.model_hparam_overrides)
    dropout = {key: asked.pop(key) for key in list(asked) if key.endswith("dropout_prob")}
    asked |= {key: value for key in ("embedding_size", "vocab_size") if (value := getattr(params, key))}
    if params.model_size != Finetune.model_size:
        asked = {key: getattr(params.shape(0), key) for key in ("hidden_size", "num_hidden_layers")} | asked
    problems = length_problems(params.max_seq_length or 0, shape)
    if params.from_scratch and asked:
        return weights, params.shape(max(shape.vocab_size, params.vocab_size or 0)), _siblings(weights, files)
    if params.fresh_layers > shape.num_hidden_layers:
        message = f"is more than the pretrained model's {shape.num_hidden_layers} layer(s). Lower it."
        problems.append(Problem("fresh_layers", params.fresh_layers, message))
    problems += [
        Problem(key, value, f"is {getattr(shape, key)} in the pretrained model, which sets the shape. Remove it.")
        for key, value in asked.items()
        if getattr(shape, key) != value
    ]
    if problems:
        raise Invalid(problems)
    return weights, dataclasses.replace(shape, **dropout), _siblings(weights, files)


def _vocabulary_file(params: Common, files: Sequence[File]) -> File | None:
    if params.vocab_file:
        return _matching("vocab_file", params.vocab_file, files)[0]
    return _shallowest(file for file in files if plain_name(file.name) == "vocab.txt")


def _matching(key: str, pattern: str, files: Sequence[File]) -> list[File]:
    """The original's patterns begin with its data folder, so leading folders are dropped until something matches."""
    parts = pattern.replace("\\", "/").strip("/").split("/")
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    for glob in [form.format(tail) for tail in tails for form in ("{}", "{}/*")] + [f"*/{tails[0]}"]:
        if found := [file for file in files if fnmatch.fnmatchcase(file.path, glob)]:
            return found
    raise Missing(
        [Problem(key, pattern, f"matches nothing. Give a path inside the data, which has {some_names(files)}.")]
    )


def _missing(message: str, files: Sequence[File]) -> Missing:
    return Missing([Problem("data", None, f"{message}. It has {some_names(files)}.")])


def _shallowest(files: Iterable[File]) -> File | None:
    return min(files, key=lambda file: (file.path.count("/"), file.path), default=None)


def _siblings(file: File, files: Sequence[File]) -> list[File]:
    return [other for other in files if other.path.rpartition("/")[0] == file.path.rpartition("/")[0]]


def _sibling_named(file: File, name: str, files: Sequence[File]) -> File | None:
    return next((other for other in _siblings(file, files) if other.name == name), None)


def _json(file: File) -> dict[str, Any]:
    try:
        return dict(json.loads("\n".join(read_lines(file.location))))
    except (ValueError, TypeError) as error:
        raise bad_data(file.location, f"is not a JSON object ({error}). Copy it again.") from None
