"""What a user asks of `submit`, and what it answers."""

import itertools
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tpustack.runs.views import RunView
from tpustack.spec import overrides, variables
from tpustack.spec.parsing.stackfile import StackFile
from tpustack.spec.problems import BadInput

MOST_PRIORITY = 1000
_SHELLS = ("bash", "dash", "eval", "sh", "zsh")


@dataclass(frozen=True)
class Order:
    command: str | Sequence[str] | None = None  # bash, or the words of one command
    settings: Mapping[str, Any] = field(default_factory=dict)  # by names that may have dots
    source: StackFile | None = None  # whose job it is
    again: str | None = None  # the run to repeat
    priority: int = 0

    def __post_init__(self) -> None:
        if self.again == "":
            raise BadInput("--again is empty. Give the id of the run to repeat.")
        if self.source and self.again:
            raise BadInput("Give either --from, for the job of a stack file, or --again, for that of an earlier run.")
        if type(self.priority) is not int or abs(self.priority) > MOST_PRIORITY:
            raise BadInput(f"The priority must be a whole number from {-MOST_PRIORITY} to {MOST_PRIORITY}.")
        if not isinstance(self.settings, Mapping) or not all(isinstance(key, str) for key in self.settings):
            raise BadInput('The settings are not a map from names to values. Write them like {"params.lr": 0.1}.')
        if self.command and "run" in self.settings:
            raise BadInput("The job has a command and also the setting `run`. Keep one of the two.")
        if len(self._words) > 1:
            _check_arguments(self._words)

    @property
    def _words(self) -> list[str]:
        return [self.command] if isinstance(self.command, str) else [*map(str, self.command or ())]

    @property
    def params(self) -> dict[str, Any]:
        """Those among its settings."""
        params = overrides.applied({}, self.settings).get("params")
        return params if isinstance(params, dict) else {}

    @property
    def all_settings(self) -> dict[str, Any]:
        """A command of one word is bash, so that `-- "a && b"` works. Several words each stay one argument."""
        words = self._words
        script = words[0] if len(words) == 1 else shlex.join(words)
        return {**self.settings, **({"run": script} if script else {})}


def _check_arguments(words: list[str]) -> None:
    """No shell reads them, unless the command starts one."""
    for word in itertools.takewhile(lambda word: word.rpartition("/")[2] not in _SHELLS, words):
        if name := variables.job_variable_in(word):
            raise BadInput(
                f"The argument {word} names ${name}, but the arguments of a command are not expanded. Put the whole "
                f"command in one pair of single quotes, as in: tpustack submit -- 'python train.py --out \"${name}\"'"
            )


@dataclass(frozen=True)
class Submitted:
    id: str  # that of its run, if it has only one
    stages: list[list[str]]  # the runs of each; a job without stages has one
    warnings: list[str]
    views: list[RunView]  # they took no read, which could fail and make a queued job look lost

    @property
    def runs(self) -> list[str]:
        return [run_id for stage in self.stages for run_id in stage]
