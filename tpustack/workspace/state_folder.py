"""Where a checkout keeps Pulumi's state: in the user's data folder, with a link to it at `.tpustack/state`.

Without its state a real stack cannot be destroyed, so the state must outlive `git clean` and the checkout itself.
"""

import fcntl
import hashlib
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from tpustack.spec.loading import locate
from tpustack.spec.parsing import stackfile
from tpustack.spec.problems import BadInput
from tpustack.workspace import folders

_OWNER = "checkout"  # a file that holds the path of the checkout
_STACKS = ".pulumi/stacks/*/*.json"


def all_states() -> Path:
    return folders.data() / "state"


def real_stacks(state: Path) -> list[Path]:
    """The files of the stacks whose target is gcp."""
    return _with_target(state, "gcp")


def _with_target(state: Path, target: str) -> list[Path]:
    pattern = re.compile(rf'"target":\s*"{target}"'.encode())
    return [file for file in sorted(state.glob(_STACKS)) if pattern.search(file.read_bytes())]


def of(root: Path) -> Path:
    """The state of this checkout, brought there first if it is somewhere else."""
    root = root.resolve()
    link = folders.private(root) / "state"
    kept = all_states() / f"{root.name[:40]}-{hashlib.sha256(bytes(root)).hexdigest()[:12]}"
    kept.parent.mkdir(exist_ok=True)
    with (kept.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (link.is_dir() and link.resolve() == kept.resolve()):
            if any(link.glob(".pulumi/locks/**/*.json")):  # Pulumi is writing there
                return link.resolve()
            _link(link, kept, root)
        _inherit(kept, root)
    return kept


def _link(link: Path, kept: Path, root: Path) -> None:
    """Each step can be interrupted, and leaves a whole state at one of the two places."""
    source = link.resolve()
    if source.is_dir():
        _copy(source, kept)
    elif link.is_symlink():
        print(f"Pulumi's state was in {source}, which is not there. See docs/troubleshooting.md.", file=sys.stderr)
    kept.mkdir(exist_ok=True)
    (kept / _OWNER).write_bytes(bytes(root))
    if not source.is_dir() and not (link.parent / "cloud/resources.json").exists():
        for file in _with_target(kept, "local"):  # their resources went with `.tpustack/`
            file.unlink()
    was_copied = link.is_symlink() and not _is_orphan(source)  # then the original checkout still needs its state
    if link.is_symlink():
        link.unlink()
    if source.is_dir() and not was_copied:
        shutil.rmtree(source.rename(tempfile.mkdtemp(prefix=".moved-", dir=source.parent)))
    link.symlink_to(kept)


def _copy(source: Path, kept: Path) -> None:
    arriving = kept.with_name(f".{kept.name}")
    shutil.rmtree(arriving, ignore_errors=True)
    shutil.copytree(source, arriving)
    if kept.exists():  # of an earlier checkout at this path, so it is set aside as an orphan
        (kept / _OWNER).write_bytes(b"")
        kept.rename(tempfile.mkdtemp(prefix=f"{kept.name}-", dir=kept.parent))
    arriving.rename(kept)


def _is_orphan(state: Path) -> bool:
    """Whether tpustack made it, and its checkout is gone."""
    if not (state / _OWNER).is_file():
        return False
    owner = (state / _OWNER).read_text("utf-8", "surrogateescape")
    return not os.path.exists(owner)  # noqa: PTH110 - it may be empty, or not ours to look at


def _inherit(kept: Path, root: Path) -> None:
    """Take over the real stacks of a checkout that is gone, if the stack files here describe the same ones."""
    orphans = [each for each in kept.parent.glob("[!.]*") if each != kept and _is_orphan(each)]
    files = [file for state in orphans for file in real_stacks(state)]
    for file in sorted(files, key=lambda each: each.stat().st_mtime, reverse=True):
        state = file.parents[3]
        target = kept / file.relative_to(state)
        if target.exists() or not _is_described(file, root):
            continue
        for past in state.glob(f".pulumi/*/{file.parent.name}/{file.stem}/"):  # its history and backups
            shutil.copytree(past, kept / past.relative_to(state), dirs_exist_ok=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        if (meta := state / ".pulumi/meta.yaml").exists():  # it says how the folder is laid out
            shutil.copy(meta, kept / ".pulumi")
        file.rename(target)
        print(f"The state of the stack {file.stem} was taken over from a checkout that is gone.", file=sys.stderr)


def _is_described(file: Path, root: Path) -> bool:
    try:
        stack = locate(stackfile.read_stack(root, file.stem))
    except BadInput:
        return False
    names_project = re.search(rf'"project":\s*"{re.escape(stack.project)}"'.encode(), file.read_bytes())
    return stack.file.project == file.parent.name and bool(names_project)
