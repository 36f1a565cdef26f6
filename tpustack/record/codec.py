"""Dataclasses to JSON and back.

Types are checked on the way in, because a job can write anything into its own bucket. Unknown fields are dropped and
missing ones take their defaults, so a release may add a field without a new format. Annotations are read as text
because the oldest TPU images have Python 3.8, which cannot evaluate `list[int] | None`.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import sys
from typing import Any, Callable, TypeVar

FORMAT = 1
T = TypeVar("T")
INLINE = {"inline": True}  # a field's metadata: its own fields are stored among those of its holder
_PLAIN = {"str": (str,), "bool": (bool,), "int": (int,), "float": (int, float)}


class Unreadable(Exception):
    """An object is not the record that belongs under its name."""


class NewerFormat(Unreadable):
    """A later release wrote it, so it must not be replaced."""


def dump(record: Any) -> bytes:
    return json.dumps({"format": FORMAT, **_stored(record)}, default=_stored, sort_keys=True).encode()


def stored_as(key: str) -> dict[str, str]:
    """A field's metadata: it has another name in JSON."""
    return {"key": key}


def _stored(record: Any) -> dict[str, Any]:
    special = _special_fields(record.__class__)
    if not special:
        return vars(record)
    document = dict(vars(record))
    for field in special:
        value = document.pop(field.name)
        document.update({field.metadata["key"]: value} if "key" in field.metadata else _stored(value))
    return document


@functools.lru_cache(maxsize=None)
def _special_fields(kind: Any) -> list[Any]:
    return [field for field in dataclasses.fields(kind) if field.metadata]


def load(kind: type[T], content: bytes) -> T:
    try:
        document = json.loads(content)
        if document["format"] != FORMAT:
            raise NewerFormat(f"it has format {document['format']}, and this release reads {FORMAT}: upgrade tpustack")
        return build(kind, document)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError) as error:
        raise Unreadable(f"it is not a {kind.__name__} record: {error}") from None


def build(kind: type[T], document: dict[str, Any]) -> T:
    keyed, inline = _field_readers(kind)  # type: ignore[arg-type]
    values = {name: read(document[key]) for name, key, read in keyed if key in document}
    for name, read in inline:
        values[name] = read(document)
    return kind(**values)


@functools.lru_cache(maxsize=None)
def _field_readers(kind: Any) -> tuple[list[Any], list[Any]]:
    names = vars(sys.modules[kind.__module__])
    keyed, inline = [], []
    for field in dataclasses.fields(kind):
        read = _reader(str(field.type), names)
        if field.metadata == INLINE:
            inline.append((field.name, read))
        else:
            keyed.append((field.name, field.metadata.get("key", field.name), read))
    return keyed, inline


def _reader(annotation: str, names: dict[str, Any]) -> Callable[[Any], Any]:
    if annotation.endswith(" | None"):
        present = _reader(annotation[: -len(" | None")], names)
        return lambda value: None if value is None else present(value)
    if annotation.startswith("list["):
        item = _reader(annotation[len("list[") : -1], names)
        return lambda value: [item(each) for each in _checked((list,), value)]
    if annotation.startswith("dict[str, "):
        entry = _reader(annotation[len("dict[str, ") : -1], names)
        return lambda value: {key: entry(each) for key, each in value.items()}
    if annotation in _PLAIN:
        return functools.partial(_checked, _PLAIN[annotation])
    if annotation == "Any":
        return lambda value: value
    return lambda value: build(names[annotation], _checked((dict,), value))


def _checked(types: tuple[type, ...], value: Any) -> Any:
    if type(value) not in types or (float in types and not math.isfinite(value)):
        raise TypeError(f"{value!r:.40} is not a {types[-1].__name__}")
    return value
