"""uv's workspaces, whose members must come from their folders and never from an index."""

import contextlib
import fnmatch
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tpustack.deploy.code.file_tree import read_text
from tpustack.spec.problems import InvalidSetting


def members(pyproject: Mapping[str, Any], folders: Iterable[str]) -> list[str]:
    """Those of the `folders` that belong to this project's workspace."""
    table = pyproject.get("tool", {}).get("uv", {}).get("workspace", {})

    def is_in(key: str, folder: str) -> bool:
        patterns = map(os.path.normpath, table.get(key, []))
        deep_enough = (each for each in patterns if "**" in each or each.count("/") == folder.count("/"))
        return any(fnmatch.fnmatchcase(folder, each) for each in deep_enough)

    return [folder for folder in folders if is_in("members", folder) and not is_in("exclude", folder)]


def require_root(folder: Path, name: str) -> None:
    """Raises InvalidSetting if the uploaded folder is a member, since its lock and its siblings would stay behind."""
    folder = folder.resolve()
    for parent in folder.parents:
        within = folder.relative_to(parent).as_posix()
        with contextlib.suppress(OSError, tomllib.TOMLDecodeError):
            if members(tomllib.loads(read_text(parent / "pyproject.toml")), [within]):
                message = (
                    "belongs to a uv workspace that is not uploaded, so its siblings would come from the public index "
                    f"and its lock would not count. Remove `{within}` from the end of `workdir` or `git.subdir`, and "
                    f"start the job with `uv run --package {name}`."
                )
                raise InvalidSetting("pyproject.toml", None, message)
