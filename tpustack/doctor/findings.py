"""What one check found."""

import shlex
from dataclasses import dataclass, field

OK, PROBLEM, UNKNOWN = "ok", "problem", "unknown"


@dataclass(frozen=True)
class Finding:
    check: str
    state: str  # UNKNOWN: the check could not be made, which is not a pass
    message: str
    fix: list[str] = field(default_factory=list)  # lines of shell


def gcloud(words: str, *arguments: str, **flags: object) -> str:
    named = (f"--{name.replace('_', '-')}={value}" for name, value in flags.items() if value is not None)
    return shlex.join(["gcloud", *words.split(), *arguments, *named])


def enable(project: str, *services: str) -> str:
    return gcloud("services enable", *(f"{each}.googleapis.com" for each in services), project=project)
