"""Reads a workload's parameters into a dataclass, and collects what is wrong with them.

This also runs at preview, where no framework is installed.
"""

import dataclasses
import difflib
import json
import math
import re
import types
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

T = TypeVar("T")

_DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"))
_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Hardware:
    """The machine that the job runs on. `device_count` is the total over all hosts."""

    device_kind: str = "cpu"
    device_count: int = 1
    worker_count: int = 1
    framework: str = "jax"
    rehearsal: bool = False


@dataclass(frozen=True)
class Problem:
    """One bad setting or input. `message` says what is wrong and what to do."""

    key: str
    value: object
    message: str

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.key}: {self.message}"
        shown = self.value if isinstance(self.value, str) else json.dumps(self.value, default=str)
        return f"{self.key}: {shown if len(shown) <= 200 else shown[:200] + '...'}: {self.message}"


@dataclass
class DataReport:
    """What `tpustack check` understood of the data, and what is wrong with it."""

    notes: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    problems: list[Problem] = dataclasses.field(default_factory=list)


class Invalid(Exception):
    """An error that a retry cannot fix. A job that raises it exits with status 65."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def invalid(key: str, value: object, message: str) -> Invalid:
    """An error with one problem: `raise invalid(...)`."""
    return Invalid([Problem(key, value, message)])


def read(cls: type[T], raw: Mapping[str, object]) -> tuple[T, list[Problem]]:
    """Build dataclass `cls`, all of whose fields have defaults, from what a user typed.

    Fields may be bool, int, float, str, a Literal, `tuple[X, ...]` or `X | None`. Field metadata may give the
    bounds `min`, `max`, `above` and `below`. A refused value leaves its field at the default, so that the caller can
    go on to its own checks and raise every problem together.
    """
    hints = typing.get_type_hints(cls)
    fields = {field.name: field for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    values, problems = {}, []
    for key, value in raw.items():
        if key not in fields:
            problems.append(Problem(key, None, f"is not a parameter. {suggest(key, fields)}"))
            continue
        try:
            values[key] = _within(coerce(value, hints[key]), fields[key].metadata)
        except ValueError as error:
            problems.append(Problem(key, value, str(error)))
    return cls(**values), problems


def suggest(word: str, known: Iterable[str]) -> str:
    """The nearest known name, or else all of them."""
    names = sorted(known)
    near = difflib.get_close_matches(str(word).lower().translate(_DASHES).replace("-", "_"), names, n=1)
    return f"Did you mean {near[0]}?" if near else f"Use one of: {', '.join(names)}."


def batch_problems(key: str, batch_size: int, hardware: Hardware) -> list[Problem]:
    """Every device takes an equal share of a batch."""
    devices = hardware.device_count
    if batch_size % devices == 0:
        return []
    below = batch_size - batch_size % devices
    choices = f"{below} or {below + devices}" if below else f"{devices}"
    return [Problem(key, batch_size, f"does not divide over the {devices} devices. Use {choices}.")]


def warmup_warnings(key: str, steps: int, warmup_key: str, warmup: int) -> list[Problem]:
    if steps >= warmup:
        return []
    message = f"ends the run within its {warmup:,} steps of warm-up, so the model may learn little. Lower {warmup_key}."
    return [Problem(key, steps, message)]


def coerce(value: object, kind: Any) -> Any:
    """`value` as type `kind`, or a ValueError that says what to write instead."""
    origin = typing.get_origin(kind)
    arguments = typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        (inner,) = (argument for argument in arguments if argument is not type(None))
        return None if value is None or value in ("", "null", "None", "~") else coerce(value, inner)
    if origin is tuple:
        return tuple(coerce(item, arguments[0]) for item in (value if isinstance(value, list | tuple) else [value]))
    if value is None or isinstance(value, list | tuple | Mapping):
        raise ValueError("needs a single value. Give one, or remove the line to use the default.")
    if origin is Literal:
        return _choice(value, arguments)
    return {bool: _boolean, int: _integer, float: _real, str: _text}[kind](value)


def _choice(value: object, choices: tuple[Any, ...]) -> Any:
    by_name = {str(choice).lower(): choice for choice in choices}
    word = str(value).strip().lower().translate(_DASHES)
    if word not in by_name:
        raise ValueError(f"is not one of the choices. Use one of: {', '.join(map(str, choices))}.")
    return by_name[word]


def _boolean(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _BOOLEANS:
        raise ValueError("is neither true nor false. Use one of the two.")
    return _BOOLEANS[word]


def _real(value: object) -> float:
    text = str(value).strip().translate(_DASHES)
    if "," in text:
        raise ValueError("has a comma, which could mark decimals or thousands. Write it like 1000 or 0.001.")
    if not _NUMBER.fullmatch(text) or not math.isfinite(float(text)):
        raise ValueError("is not a number. Write it like 1000, 0.001 or 1e-3.")
    return float(text)


def _integer(value: object) -> int:
    number = _real(value)
    if not number.is_integer():
        raise ValueError(f"is not a whole number. Use {math.floor(number)} or {math.ceil(number)}.")
    if abs(number) >= 2**53:
        raise ValueError("is too large. Use a smaller number.")
    return int(number)


def _text(value: object) -> str:
    if isinstance(value, bool):
        raise ValueError("should be text. Put it in quotes.")
    return str(value)


def _within(value: Any, bounds: Mapping[str, Any]) -> Any:
    for number in value if isinstance(value, tuple) else [value]:
        if number is None:
            continue
        if "min" in bounds and number < bounds["min"]:
            raise ValueError(f"is too small. Use {bounds['min']} or more.")
        if "above" in bounds and number <= bounds["above"]:
            raise ValueError(f"is too small. Use more than {bounds['above']}.")
        if "max" in bounds and number > bounds["max"]:
            raise ValueError(f"is too large. Use {bounds['max']} or less.")
        if "below" in bounds and number >= bounds["below"]:
            raise ValueError(f"is too large. Use less than {bounds['below']}.")
    return value
