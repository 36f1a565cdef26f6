"""The parameters of `workload: notebook`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..checks import Hardware, Invalid, Problem, read

NEEDS_DATA = False
SAMPLE = None


@dataclass(frozen=True)
class Params:
    idle_minutes: float = field(default=60, metadata={"above": 0, "identity": False})
    session: int = field(default=1, metadata={"min": 1})  # a run that has succeeded is final, so this starts another


def parse(raw: Mapping[str, object], hardware: Hardware) -> Params:
    params, problems = read(Params, raw)
    if problems:
        raise Invalid(problems)
    return params


def for_rehearsal(
    raw: Mapping[str, object], hardware: Hardware, input_names: Collection[str] = ()
) -> dict[str, object]:
    return {**raw, "idle_minutes": min(parse(raw, hardware).idle_minutes, 0.2)}


def check_data(params: Params, folders: Mapping[str, Path]) -> list[Problem]:
    return []
