"""`.gitignore` and `.tpustackignore` files."""

import fnmatch
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pathspec

from tpustack.deploy.code.file_tree import read_text

OURS, GITS = ".tpustackignore", ".gitignore"


@dataclass(frozen=True)
class IgnoreFile:
    prefix: str  # of its folder
    name: str
    spec: pathspec.GitIgnoreSpec

    @property
    def has_exceptions(self) -> bool:
        return any(pattern.include is False for pattern in self.spec.patterns)

    def exceptions_for(self, path: str) -> list[str]:
        """The last part of each `!` line that matches the path."""
        if self.name != OURS or not path.startswith(self.prefix):
            return []
        within = path.removeprefix(self.prefix)
        lines = (each for each in self.spec.patterns if each.include is False and each.match_file(within))
        return [str(getattr(each, "pattern", "")).strip().strip("!/").rpartition("/")[2] for each in lines]


def read(folder: Path, prefix: str, names: Iterable[str]) -> list[IgnoreFile]:
    return [
        IgnoreFile(prefix, name, pathspec.GitIgnoreSpec.from_lines(read_text(path).splitlines()))
        for name in names
        if (path := folder / name).is_file()
    ]


def deciding(files: Sequence[IgnoreFile], path: str) -> tuple[IgnoreFile, bool] | None:
    """The deepest file that has a say, and whether it ignores the path. A folder's path ends in /."""
    for each in reversed(files):
        if (ignored := each.spec.check_file(path[len(each.prefix) :]).include) is not None:
            return each, ignored
    return None


def bring_back_file(files: Iterable[IgnoreFile], path: str) -> bool:
    """Only by its own name: `!assets/` and `!*.json` were not written with a key in mind."""
    return any(path.rpartition("/")[2] in each.exceptions_for(path) for each in files)


def bring_back_link(files: Iterable[IgnoreFile], path: str) -> bool:
    """A line that names a folder above the link does not count."""
    patterns = (pattern for each in files for pattern in each.exceptions_for(path))
    return any(fnmatch.fnmatchcase(path.rstrip("/").rpartition("/")[2], pattern) for pattern in patterns)
