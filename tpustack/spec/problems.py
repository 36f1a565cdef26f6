"""Bad input, reported all at once."""

import difflib
import json
from collections.abc import Iterable
from dataclasses import dataclass

SHOWN_CHARACTERS, SHOWN_PROBLEMS = 80, 40


@dataclass(frozen=True)
class Problem:
    key: str
    value: object  # None where the setting is missing
    message: str  # what is wrong, and what to do

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.key}: {self.message}"
        shown = self.value if isinstance(self.value, str) else json.dumps(self.value, ensure_ascii=False, default=str)
        shown = " ".join(shown.split()) or '""'
        if len(shown) > SHOWN_CHARACTERS:
            shown = shown[:SHOWN_CHARACTERS] + "..."
        return f"{self.key}: {shown} {self.message}"


class BadInput(Exception):
    """Something that the user must change. Commands print it and exit with 2."""


class Problems(BadInput):
    def __init__(self, file: str, problems: Iterable[Problem]) -> None:
        self.problems = list({str(problem): problem for problem in problems}.values())
        count = len(self.problems)
        lines = "".join(f"\n  {problem}" for problem in self.problems[:SHOWN_PROBLEMS])
        lines += f"\n  and {count - SHOWN_PROBLEMS} more" if count > SHOWN_PROBLEMS else ""
        super().__init__(f"{file} has {count} problem{'' if count == 1 else 's'}:{lines}")


class InvalidSetting(Exception):
    """One problem, raised by code that leaves the gathering to its caller."""

    def __init__(self, key: str, value: object, message: str) -> None:
        self.problem = Problem(key, value, message)
        super().__init__(str(self.problem))


def suggest(word: str, known: Iterable[str], otherwise: str | None = None) -> str:
    by_lower = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower(), by_lower, n=1)
    if near:
        return f"Did you mean {by_lower[near[0]]}?"
    return otherwise or f"Use one of: {', '.join(by_lower.values())}."
