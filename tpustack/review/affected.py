"""Which stacks a change affects."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tpustack.deploy import bundles
from tpustack.deploy.code import job_code
from tpustack.review.history import Change
from tpustack.review.workflows import PIN
from tpustack.spec.experiment import Experiment
from tpustack.spec.loading import as_far_as_valid
from tpustack.spec.parsing import stackfile
from tpustack.spec.parsing.stackfile import StackFile
from tpustack.spec.parsing.validation import validate
from tpustack.spec.problems import BadInput, InvalidSetting

_STACK_FILE = re.compile(r"(.*/)?Pulumi\.[^/]+\.yaml")


@dataclass(frozen=True)
class Affected:
    name: str  # the stack's file, from the repository's top
    because: str
    before: Path | None  # None where it is new
    after: Path | None  # None where it was removed
    same_files: bool  # its code and data are as they were

    def read_before(self) -> StackFile | None:
        """The old copy lacks all that git ignores, so unchanged code and data are read where they are now."""
        if self.before is None:
            return None
        return stackfile.read_file(self.before, (self.after if self.after and self.same_files else self.before).parent)


def stack_of(name: str) -> str:
    return Path(name).name.removeprefix("Pulumi.").removesuffix(".yaml")


def stack_files(change: Change) -> list[str]:
    """Those of every tpustack project in the repository, before or after. Other Pulumi projects are not ours."""

    def is_ours(file: Path) -> bool:
        project = file.with_name("Pulumi.yaml")
        return file.is_file() and project.is_file() and b".tpustack/plugin" in project.read_bytes()

    named = filter(_STACK_FILE.fullmatch, change.files)
    return [name for name in named if is_ours(change.top / name) or is_ours(change.before / name)]


def find(change: Change, also: frozenset[str] = frozenset()) -> list[Affected]:
    """`also` names stack files to include even if nothing of theirs has changed."""
    every = {name: _examine(change, name) for name in stack_files(change)}
    upstream = {name: _upstream(change.top, name) for name in every}
    reasons = {name: each.because for name, each in every.items() if each.because}
    while reading := {
        name: f"It reads the results of {source}."
        for name, sources in upstream.items()
        for source in sources
        if name not in reasons and source in reasons
    }:
        reasons |= reading
    reasons = dict.fromkeys(also, "It was asked for.") | reasons
    return [replace(each, because=reasons[name]) for name, each in every.items() if name in reasons]


def _examine(change: Change, name: str) -> Affected:
    before, after = (path if path.is_file() else None for path in (change.before / name, change.top / name))
    inputs = next((each for top in (change.top, change.before) for each in _changed_inputs(change, top, name)), None)
    program = [str(Path(name).with_name(each)) for each in ("Pulumi.yaml", "__main__.py")]
    shared = next((each for each in change.changed if each in program or _is_tpustack(change.top, each)), None)
    cause = name if name in change.changed else inputs or shared
    because = "It is new." if not before else "It was removed." if not after else cause and f"{cause} changed."
    return Affected(name, because or "", before, after, same_files=not inputs)


def _is_tpustack(top: Path, name: str) -> bool:
    """In tpustack's own repository, the package is part of the change."""
    package = bundles.PACKAGE.resolve()
    own = package.parent == top and (package / name.removeprefix("tpustack/").partition("/")[0]).exists()
    return own or name.startswith(f"{PIN}/")


def _loosely(file: Path) -> Experiment | None:
    """Whatever of a stack can be understood. Its problems are reported later, if it is affected."""
    try:
        found = stackfile.read_file(file, file.parent)
    except BadInput:
        return None
    return as_far_as_valid(found, validate(found.config)[0])


def _changed_inputs(change: Change, top: Path, name: str) -> Iterator[str]:
    """The changed files that are the stack's code or data, in the copy of the repository at `top`."""
    if not (stack := _loosely(top / name)):
        return
    data = [path.resolve() for part in stack.parts for path in part.local_inputs.values()]
    job_files: set[Path] = set()
    with contextlib.suppress(InvalidSetting, OSError):
        job_files = {path.resolve() for part in stack.parts for path in job_code.local_files(part)}
    holders = {folder for path in job_files for folder in path.parents}  # git names a submodule, and not its files
    for each in change.changed:
        path = Path(os.path.realpath(top / each))
        if path in job_files or path in holders or any(path.is_relative_to(folder) for folder in data):
            yield each


def _upstream(top: Path, name: str) -> list[str]:
    stack = _loosely(top / name)
    urls = [data.url for part in stack.parts for data in part.settings.data.values()] if stack else []
    named = (url.removeprefix("stack://").partition("/")[0] for url in urls if url.startswith("stack://"))
    return [str(Path(name).parent / f"Pulumi.{each}.yaml") for each in named]
