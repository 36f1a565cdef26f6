"""Holds on to the files of one moment, so that the job can go on while they are uploaded."""

from __future__ import annotations

import contextlib
import itertools
import os
import resource
import shutil
import tempfile
from pathlib import Path
from typing import IO, Callable, Iterator, NamedTuple

from tpustack.agent.saving.activity import DATABASE, LOG, View
from tpustack.agent.saving.scan import Folders, Found
from tpustack.cloud import transfer

SMALL = 1 << 20
MOST_HELD = 5000  # files that are open at once
Mask = Callable[[bytes], bytes]  # takes the secrets out of some lines of a file


class Piece(NamedTuple):
    file: IO[bytes]
    start: int
    end: int

    def blocks(self) -> Iterator[bytes]:
        """Each ends with a line if it can, so that no secret is cut in two."""
        start = self.start
        while block := next(transfer.blocks(self.file, start, self.end), b""):
            if start + len(block) < self.end:
                block = block[: block.rfind(b"\n") + 1] or block
            start += len(block)
            yield block


class Capture:
    """A file that is held open survives its deletion. One that the job may overwrite is copied, if there is room."""

    def __init__(self, folders: Folders, mask: Mask) -> None:
        self._folders, self._mask = folders, mask
        self._copies = tempfile.TemporaryFile(dir=Path(folders.model).parent)  # noqa: SIM115
        self._copied: dict[str, tuple[int, int]] = {}
        self._held: dict[str, IO[bytes]] = {}

    def close(self) -> None:
        for file in (*self._held.values(), self._copies):
            with contextlib.suppress(OSError):
                file.close()

    def add(self, view: View, keys: list[str], copy_all: bool) -> None:
        """What fails here is opened again for its upload, which then finds the reason."""
        room = shutil.disk_usage(Path(self._folders.model).parent).free // 2
        most_held = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4, MOST_HELD)
        for key in sorted(keys, key=lambda key: view.scan.found[key].size):
            size, kind = view.scan.found[key].size, view.streams.get(key)
            may_change = size <= SMALL or kind == DATABASE or (copy_all and kind != LOG)
            with contextlib.suppress(OSError, transfer.Damaged):
                if may_change and self._copies.tell() + size < room:
                    self._copy(key, size)
                elif len(self._held) < most_held:
                    self._held[key] = self._open(key)

    @contextlib.contextmanager
    def piece(self, key: str, found: Found, is_log: bool) -> Iterator[Piece]:
        """Raises Damaged if the file has been changed since it was `found`."""
        if key in self._copied:
            with self._without_secrets(Piece(self._copies, *self._copied[key])) as piece:
                yield piece
            return
        with self._held.get(key) or self._open(key) as file:
            with self._without_secrets(Piece(file, 0, found.size)) as piece:
                yield piece
            now = Found.of(os.fstat(file.fileno()))
        if now.inode != found.inode or not (is_log or (now.size, now.modified) == (found.size, found.modified)):
            raise transfer.Damaged(f"{key} was changed while it was uploaded")

    @contextlib.contextmanager
    def _without_secrets(self, piece: Piece) -> Iterator[Piece]:
        """Of a binary file, such as a checkpoint, only the start is read."""
        has_secret = any(self._mask(block) != block for block in itertools.takewhile(_is_text, piece.blocks()))
        if not (has_secret and all(map(_is_text, piece.blocks()))):
            yield piece
            return
        with tempfile.TemporaryFile() as copy:
            copy.writelines(map(self._mask, piece.blocks()))
            copy.flush()
            yield Piece(copy, 0, copy.tell())

    def _copy(self, key: str, size: int) -> None:
        start = self._copies.tell()
        with self._open(key) as file:
            self._copies.writelines(transfer.blocks(file, 0, size))
        self._copies.flush()
        self._copied[key] = (start, self._copies.tell())

    def _open(self, key: str) -> IO[bytes]:
        return Path(self._folders.location(key)).open("rb", buffering=0)


def _is_text(block: bytes) -> bool:
    return b"\0" not in block
