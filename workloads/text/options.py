"""The parameters with which ELECTRA and the Transformer read their data. See docs/data-files.md."""

import json
import math
from dataclasses import dataclass, field
from typing import Literal

from ..checks import invalid

LabelType = Literal["classes", "scores", "tags", "multilabel"]

_ONLY_PERMITS = {"identity": False}  # it changes nothing that a run computes


@dataclass(frozen=True)
class DataOptions:
    text_columns: tuple[str, ...] = ()
    ignore_files: tuple[str, ...] = ()
    max_discarded: float = field(default=0.05, metadata={"min": 0, "max": 1, **_ONLY_PERMITS})
    allow_missing_shards: bool = field(default=False, metadata=_ONLY_PERMITS)
    earlier_rules: bool = field(default=False, metadata={"internal": True})  # see ../earlier_rules.py

    def check_loss(self, lost: int, total: int, what: str, remedy: str) -> None:
        """Refuse to discard more than the allowed share. `what` continues "10 of 40 ..."."""
        if lost > self.max_discarded * total:
            allowed = paste(max_discarded=math.ceil(100 * lost / total) / 100)
            message = f"would lose {lost / total:.0%}: {lost:,} of {total:,} {what}. {remedy}, or accept the loss"
            raise invalid("data", None, f"{message} with {allowed}.")


@dataclass(frozen=True)
class TableOptions(DataOptions):
    """A column is named by its header, or by its number from 1."""

    label_column: str | None = None
    header: bool | None = None
    label_type: LabelType | None = None
    skip_labels: tuple[str, ...] = ()
    keep_labels: tuple[str, ...] = field(default=(), metadata=_ONLY_PERMITS)


def paste(**parameters: object) -> str:
    """Parameters as a user can paste them into `params`."""
    return "`" + ", ".join(f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in parameters.items()) + "`"
