"""The review as data. A fork's workflow can write any file in its place, so whatever is read back is validated."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

LARGEST = 4 << 20
Dollars = Annotated[float, Field(ge=0, lt=1e15)]
Action = Literal["create", "update", "replace", "delete", "import", "forget"]


class ResourceChange(BaseModel):
    action: Action  # `forget` leaves the resource in the cloud
    type: str
    name: str
    fields: list[str] = []


class Cost(BaseModel):
    hourly: Dollars
    worst_case: Dollars
    summary: dict[str, str] = {}  # what `check` prints


class StackReview(BaseModel):
    file: str  # from the repository's top
    because: str
    plan: Literal["live", "rehearsed"] | None = None
    before: Cost | None = None
    after: Cost | None = None
    changes: list[ResourceChange] = []
    ends_runs: list[str] = []
    notes: list[str] = []
    problems: list[str] = []


class Report(BaseModel):
    format: Literal[1] = 1
    pull_request: int | None = None
    stacks: list[StackReview] = []

    @property
    def ok(self) -> bool:
        return not any(stack.problems for stack in self.stacks)


def read(path: Path) -> Report | None:
    """None if there is no file, or it is not a report."""
    try:
        valid = path.is_file() and not path.is_symlink() and path.stat().st_size <= LARGEST
        return Report.model_validate_json(path.read_bytes()) if valid else None
    except ValidationError:
        return None
