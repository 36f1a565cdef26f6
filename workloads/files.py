"""Lists and reads files, local or on Cloud Storage."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from .checks import Invalid, invalid

Location = str | Path

_DOWNLOAD_BYTES = 8 << 20


@dataclass(frozen=True, order=True)
class File:
    """A file under a listed folder. `path` is relative to that folder, with forward slashes."""

    path: str
    location: str
    size: int
    split: str = ""  # set only to overrule the split that the path names

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def under(self, folder: str) -> "File":
        """The same file, listed from one folder up."""
        return File(f"{folder}/{self.path}", self.location, self.size) if folder else self


def bad_data(location: Location, message: str) -> Invalid:
    """The error for an invalid input: `raise bad_data(...)`."""
    return invalid("data", str(location), message)


def listing(folder: Location) -> list[File]:
    """Every file under a folder or gs:// prefix, sorted, except hidden ones. A single file lists as itself."""
    found = _remote_listing(str(folder)) if _is_remote(folder) else _local_listing(Path(folder))
    return sorted(file for file in found if not any(map(_is_hidden, file.path.split("/"))))


def refuse_lfs_pointer(location: Location, head: bytes) -> None:
    """`head` is the start of a file."""
    if head.startswith(b"version https://git-lfs.github.com/spec/"):
        raise bad_data(location, "is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.")


def job_inputs(data_dir: Path) -> list[File]:
    """A job's copied and streamed inputs as one tree, in which a named input is a folder."""
    files = listing(data_dir)
    for variable, url in sorted(os.environ.items()):
        if url and (match := re.fullmatch(r"DATA_URL(?:_(\w+))?", variable)):
            files += [file.under((match[1] or "").lower()) for file in listing(url)]
    return files


def local_inputs(folders: Mapping[str, Path]) -> list[File]:
    """The same tree at preview, from the inputs that are on this computer. The name "." is the stack's code."""
    return [file.under(name) for name, folder in folders.items() if name != "." for file in listing(folder)]


def some_names(files: Sequence[File]) -> str:
    """The first few paths, for a message."""
    shown = ", ".join(file.path for file in files[:6]) or "no files"
    return f"{shown} and {len(files) - 6:,} more" if len(files) > 6 else shown


def open_binary(location: Location) -> IO[bytes]:
    """A seekable file with no name, so that xopen goes by its content: browsers unpack a file and keep its `.gz`."""
    if _is_remote(location):
        return _blob(str(location)).open("rb", chunk_size=_DOWNLOAD_BYTES)
    return os.fdopen(os.open(location, os.O_RDONLY), "rb")


def read_range(location: Location, start: int, size: int) -> bytes:
    """`size` bytes from `start`, in one request."""
    if _is_remote(location):
        return _blob(str(location)).download_as_bytes(start=start, end=start + size - 1, checksum=None)
    with Path(location).open("rb") as file:
        file.seek(start)
        return file.read(size)


def _is_remote(location: Location) -> bool:
    return str(location).startswith("gs://")


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")


def _local_listing(folder: Path) -> list[File]:
    if folder.is_file():
        return [File(folder.name, str(folder), folder.stat().st_size)]
    paths = (Path(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names)
    regular = filter(Path.is_file, paths)
    return [File(path.relative_to(folder).as_posix(), str(path), path.stat().st_size) for path in regular]


def _remote_listing(url: str) -> list[File]:
    bucket, _, prefix = url.removeprefix("gs://").partition("/")
    folder = prefix.rstrip("/") + "/" if prefix else ""
    found = []
    for blob in _client(os.getpid()).list_blobs(bucket, prefix=prefix):
        if blob.name.endswith("/"):  # the console's marker for an empty folder
            continue
        if blob.name.startswith(folder):
            found.append(File(blob.name.removeprefix(folder), f"gs://{bucket}/{blob.name}", blob.size))
        elif blob.name == prefix:
            found.append(File(prefix.rpartition("/")[2], url, blob.size))
    return found


def _blob(url: str) -> Any:
    bucket, _, name = url.removeprefix("gs://").partition("/")
    return _client(os.getpid()).bucket(bucket).blob(name)


@functools.cache
def _client(process: int) -> Any:
    """One client a process: a forked child must not share its parent's connections."""
    from google.cloud.storage import Client

    return Client()
