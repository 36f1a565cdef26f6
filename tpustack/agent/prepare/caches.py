"""What stays in HOME from one run to the next, and what is dropped first when the disk fills."""

from __future__ import annotations

import shutil
from pathlib import Path

from tpustack.agent.host import home

INPUTS = "input-cache"
# Not all of ~/.cache, because libraries keep their tokens there too.
_BY_ENTRY = (
    INPUTS,
    ".cache/environments",
    ".cache/huggingface/datasets",
    ".cache/huggingface/hub",
    ".cache/jax-compilation",
    ".cache/torch/hub/checkpoints",
    ".keras/datasets",
    ".keras/models",
    "tensorflow_datasets",
)
_WHOLE = (".cache/huggingface/xet", ".cache/pip", ".cache/uv")
APT_NOTE = "apt-packages"
KEPT = (*_BY_ENTRY, *_WHOLE, ".local/share/uv/python", "uv", "venv", APT_NOTE)
RESERVE_BYTES = 10 << 30  # for the environment and the job's own files


def make_room(folder: Path, needed: int = 0) -> None:
    """Before the job starts: drop the oldest cached things on the disk of `folder`, until `needed` bytes fit."""
    entries = [path for name in _BY_ENTRY for path in (home() / name).glob("*")]
    _drop([*entries, *filter(Path.exists, (home() / name for name in _WHOLE))], folder, needed)


def drop_inputs_if_full() -> None:
    """While the job runs, it may be using any of the other caches."""
    _drop(list((home() / INPUTS).glob("*")), home(), 0)


def _drop(entries: list[Path], folder: Path, needed: int) -> None:
    def is_full() -> bool:
        return shutil.disk_usage(folder).free < needed + RESERVE_BYTES

    for path in sorted(entries, key=lambda path: path.lstat().st_mtime) if entries and is_full() else []:
        if not is_full() or path.lstat().st_dev != folder.stat().st_dev:
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
