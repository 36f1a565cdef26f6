"""Large files to and from Cloud Storage: in constant memory, checked, and resumed after a broken connection."""

from __future__ import annotations

import base64
import gzip
import hashlib
import json
import os
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, Callable, Iterator

from tpustack.cloud.api import NO_ANSWER, TRANSIENT, ApiError, read, retry, send
from tpustack.cloud.storage import Store, Stored

BLOCK = 1 << 20
TRIES = 8
_START = {"Content-Type": "application/json", "X-Upload-Content-Type": "application/octet-stream"}


class Damaged(Exception):
    """The bytes that arrived are not the bytes that were meant."""


def encoded(digest: Any) -> str:
    return base64.b64encode(digest.digest()).decode()


def blocks(file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    """Part of an open file. The file's position is not used, so threads may share it."""
    while start < end:
        block = os.pread(file.fileno(), min(BLOCK, end - start), start)
        if not block:
            raise Damaged(f"{file.name} shrank while it was read")
        start += len(block)
        yield block


def md5_of(file: IO[bytes], end: int, start: int = 0) -> str:
    digest = hashlib.md5()
    for block in blocks(file, start, end):
        digest.update(block)
    return encoded(digest)


def upload(store: Store, name: str, file: IO[bytes], end: int, start: int = 0) -> Stored:
    """Upload the bytes of an open file from `start` to `end`."""
    if end - start <= BLOCK:
        stored = store.write(name, b"".join(blocks(file, start, end)))
        md5 = md5_of(file, end, start)
    else:
        with ThreadPoolExecutor(1) as pool:
            hashing = pool.submit(md5_of, file, end, start)
            stored = store.api.retry(_ResumableUpload(store, name, file, start, end).send_rest)
            md5 = hashing.result()
    if stored.md5 != md5:
        store.delete(name, stored.generation)
        raise Damaged(f"{file.name} changed, or was damaged on its way to the bucket")
    return stored


class _ResumableUpload:
    def __init__(self, store: Store, name: str, file: IO[bytes], start: int, end: int) -> None:
        self.store, self.name, self.file = store, name, file
        self.start, self.end = start, end
        self.session = ""

    def send_rest(self) -> Stored:
        """After a failure, a second call asks the server how much it has, and continues from there."""
        size = self.end - self.start
        if self.session:
            answer = send("PUT", self.session, {"Content-Range": f"bytes */{size}"}, b"")
        else:
            with self.store.api.open("POST", self.store.upload_url(self.name, "resumable"), b"{}", _START) as opened:
                self.session = opened.headers["Location"]
            answer = self._send_from(0)
        while answer.status == 308:
            with answer:
                received = int(answer.headers.get("Range", "-").rpartition("-")[2] or -1) + 1
            answer = self._send_from(received)
        with answer:
            return Stored.parse(json.loads(read(answer)))

    def _send_from(self, offset: int) -> Any:
        size = self.end - self.start
        headers = {"Content-Range": f"bytes {offset}-{size - 1}/{size}", "Content-Length": str(size - offset)}
        return send("PUT", self.session, headers, blocks(self.file, self.start + offset, self.end))


def download(store: Store, item: Stored, target: Path, moved: Callable[[int], None] = lambda count: None) -> None:
    url = store.media_url(item.name, item.generation or None)

    def get(headers: dict[str, str]) -> Any:
        # Without Accept-Encoding the server decompresses a gzipped object, which then cannot be checked or resumed.
        return store.api.open("GET", url, headers={**headers, "Accept-Encoding": "gzip"})

    checksum = ("md5", base64.b64decode(item.md5).hex()) if item.md5 else None
    part = _fetch_part(get, target, item.size, checksum, moved, store.api.retry)
    if item.gzipped:
        part = _decompress(part, target.name)
    part.replace(target)


def fetch(
    get: Callable[[dict[str, str]], Any],
    target: Path,
    size: int | None,
    checksum: tuple[str, str] | None,
    moved: Callable[[int], None],
) -> None:
    """Download from any web server to `target`, which appears only when it is complete."""

    def retrying(call: Callable[[], None]) -> None:
        retry(call, lambda error, failures: error.status in TRANSIENT and failures < TRIES)

    _fetch_part(get, target, size, checksum, moved, retrying).replace(target)


def _fetch_part(
    get: Callable[[dict[str, str]], Any],
    target: Path,
    size: int | None,
    checksum: tuple[str, str] | None,
    moved: Callable[[int], None],
    retrying: Callable[[Callable[[], None]], None],
) -> Path:
    """Download to a hidden file beside `target`, and continue one that an earlier try left."""
    target.parent.mkdir(parents=True, exist_ok=True)
    tag = hashlib.md5(f"{target.name} {size} {checksum}".encode(errors="replace")).hexdigest()
    part = target.with_name(f".{tag}.tmp")
    with part.open("a+b") as file:
        retrying(lambda: _fetch_rest(get, file, size, moved))
        file.flush()
        if checksum:
            digest = hashlib.new(checksum[0])
            for block in blocks(file, 0, file.tell()):
                digest.update(block)
            if digest.hexdigest() != checksum[1]:
                part.unlink()
                raise Damaged(f"{target.name} has {checksum[0]} {digest.hexdigest()}, not {checksum[1]}")
    return part


def _decompress(part: Path, name: str) -> Path:
    plain = part.with_suffix(".plain.tmp")
    try:
        with plain.open("wb") as target, gzip.open(part) as source:
            shutil.copyfileobj(source, target, BLOCK)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        plain.unlink()
        raise Damaged(f"{name} is stored with Content-Encoding: gzip, but is not valid gzip: {error}") from None
    finally:
        part.unlink()
    return plain


def _fetch_rest(
    get: Callable[[dict[str, str]], Any], file: IO[bytes], size: int | None, moved: Callable[[int], None]
) -> None:
    have = file.seek(0, os.SEEK_END)
    if have == size:
        return
    with get({"Range": f"bytes={have}-"} if have else {}) as answer:
        if answer.status != 206:
            file.seek(0)
            file.truncate()
        while block := read(answer, BLOCK):
            file.write(block)
            moved(len(block))
        if answer.length:  # http.client reports a cut connection as a plain end
            raise ApiError(NO_ANSWER, "the download was cut short")
    if size is not None and file.tell() != size:
        raise Damaged(f"{file.tell()} bytes arrived where {size} were expected")


def inside(folder: Path, relative: str) -> Path:
    """Where an object lands under `folder`. Object names may hold `..`, which must not lead out of it."""
    parts = [part for part in relative.split("/") if part not in ("", ".")]
    if ".." in parts or not parts:
        raise Damaged(f"the object name {relative!r} is not a path inside a folder")
    return folder.joinpath(*parts)
