"""A change, as git sees it: from where the branch left its base, to the files as they are now."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tpustack.spec.problems import BadInput

_USUAL_BASES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")


def _git(folder: Path, *arguments: str, **env: str) -> str | None:
    """Its output, or None if it failed."""
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, env=os.environ | env, capture_output=True)
    except FileNotFoundError:
        raise BadInput("This needs git. Install it.") from None
    return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")


def _names(top: Path, command: str, *arguments: str) -> list[str]:
    if (listed := _git(top, command, "-z", *arguments)) is None:
        raise BadInput(f"`git {command} {' '.join(arguments)}` failed in {top}. Run it to see why.")
    return list(filter(None, listed.split("\0")))


def top_of(folder: Path) -> Path | None:
    """The top of the repository that holds, or would hold, a folder."""
    found = _git(next(each for each in (folder, *folder.parents) if each.is_dir()), "rev-parse", "--show-toplevel")
    return Path(found).resolve() if found else None


@dataclass(frozen=True)
class Change:
    top: Path
    before: Path  # a copy of the repository as it was
    changed: list[str]  # these two are from `top`
    files: list[str]  # before or after


def since(base: str | None, folder: Path, scratch: Path) -> Change:
    if not (top := top_of(folder)):
        raise BadInput(f"{folder} is not in a git repository, so there is no change to review. See `tpustack check`.")
    asked = [base] if base else _USUAL_BASES
    start = next(filter(None, (_git(top, "merge-base", "--end-of-options", each, "HEAD") for each in asked)), None)
    if not start:
        raise BadInput(
            f"This branch shares no commit with {' or '.join(asked)}. Give --base a branch or commit to compare with; "
            "in a shallow clone, fetch it first."
        )
    before = scratch.resolve() / "before"
    before.mkdir()
    apart = {"GIT_INDEX_FILE": str(scratch / "index"), "GIT_LFS_SKIP_SMUDGE": "1"}  # the user's index is left alone
    for command in (["read-tree", start], ["checkout-index", "--all", f"--prefix={before}/"]):
        if _git(top, *command, **apart) is None:
            raise BadInput(f"git cannot write out the files of {start[:7]}. Run `git fetch`, and check the disk.")
    untracked = _names(top, "ls-files", "--others", "--exclude-standard")
    changed = [*_names(top, "diff", "--name-only", "--no-renames", start, "--"), *untracked]
    return Change(top, before, changed, sorted({*_names(top, "ls-files"), *changed}))
