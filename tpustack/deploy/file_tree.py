"""Local files, listed and named by their content."""

import base64
import contextlib
import hashlib
import json
import os
import stat
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import pathspec

from tpustack.workspace import folders
from tpustack.workspace.progress import Progress, Say

IGNORE_FILES = (".gitignore", ".tpustackignore")
NEVER = {".git", ".tpustack", "__pycache__", ".DS_Store", "Thumbs.db", ".ipynb_checkpoints"}
_Rules = list[tuple[str, pathspec.GitIgnoreSpec]]


@dataclass(frozen=True)
class File:
    name: str  # within its tree
    path: Path
    status: os.stat_result

    @property
    def size(self) -> int:
        return self.status.st_size

    def open(self) -> IO[bytes]:
        return self.path.open("rb")


def walk(top: Path, ignore_files: Iterable[str] = (), left_out: Iterable[Path] = ()) -> Iterator[File]:
    """A folder's files, or the one file. Links are followed, except those that form a loop. Raises OSError."""
    if not top.is_dir():
        yield File(top.name, top, top.stat())
        return
    skipped = {path.resolve() for path in left_out}

    def visit(folder: Path, prefix: str, rules: _Rules, above: set[Path]) -> Iterator[File]:
        real = folder.resolve()
        if real in above or (ignore_files and (folder / "pyvenv.cfg").exists()):
            return
        rules = [*rules, *((prefix, _spec(folder / name)) for name in ignore_files if (folder / name).is_file())]
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            name, is_folder = prefix + entry.name, entry.is_dir()
            if entry.name in NEVER or real / entry.name in skipped or _ignored(name + "/" * is_folder, rules):
                continue
            if is_folder:
                yield from visit(Path(entry), name + "/", rules, above | {real})
            elif stat.S_ISREG((status := entry.stat()).st_mode):
                yield File(name, Path(entry), status)

    yield from visit(top, "", [], set())


def _spec(path: Path) -> pathspec.GitIgnoreSpec:
    content = path.read_bytes()
    text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    return pathspec.GitIgnoreSpec.from_lines(text.splitlines())


def _ignored(name: str, rules: _Rules) -> bool:
    for prefix, spec in reversed(rules):  # the deepest file that has a say decides
        if (verdict := spec.check_file(name[len(prefix) :]).include) is not None:
            return verdict
    return False


def checksums(files: list[File], say: Say, remember_as: Path | None = None) -> dict[str, str]:
    """Each file's MD5, as a bucket states it. With `remember_as`, a file that has not changed is not read again."""
    memory = None
    known: dict[str, str] = {}
    if remember_as:
        memory = folders.cache() / "checksums" / hashlib.sha256(bytes(remember_as.resolve())).hexdigest()[:32]
        with contextlib.suppress(OSError, ValueError):
            known = json.loads(memory.read_text())
    started = time.time_ns()
    stamps = {file.name: _stamp(file) for file in files}
    new = [file for file in files if stamps[file.name] not in known]
    progress = Progress(say, "Hashing", sum(file.size for file in new))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        known |= zip((stamps[file.name] for file in new), pool.map(lambda file: _md5(file, progress), new), strict=True)
    if memory and new:
        # A file written within the clock's resolution of now could change again without a new time.
        settled = [stamps[file.name] for file in files if started - file.status.st_ctime_ns > 20_000_000]
        memory.parent.mkdir(exist_ok=True)
        scratch = memory.with_suffix(f".{os.getpid()}")
        scratch.write_text(json.dumps({stamp: known[stamp] for stamp in settled}))
        scratch.replace(memory)
    return {file.name: known[stamps[file.name]] for file in files}


def _stamp(file: File) -> str:
    return f"{file.size} {file.status.st_mtime_ns} {file.status.st_ctime_ns} {file.name}"


def _md5(file: File, progress: Progress) -> str:
    md5 = hashlib.md5(usedforsecurity=False)
    with file.open() as content:
        while block := content.read(1 << 20):
            md5.update(block)
            progress(len(block))
    return base64.b64encode(md5.digest()).decode()


def digest(described: object) -> str:
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:32]
