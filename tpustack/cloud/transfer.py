"""Large files to and from Cloud Storage: in constant memory, checked, and resumed after a broken connection."""

from __future__ import annotations

import base64
import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, Callable, Iterator

from tpustack.cloud.api import NO_ANSWER, TRANSIENT, ApiError, back_off, read, send
from tpustack.cloud.storage import Store, Stored

BLOCK = 1 << 20
TRIES = 6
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


def md5_of(file: IO[bytes], size: int) -> str:
    digest = hashlib.md5()
    for block in blocks(file, 0, size):
        digest.update(block)
    return encoded(digest)


def upload(store: Store, name: str, file: IO[bytes], size: int) -> Stored:
    """Upload the first `size` bytes of an open file."""
    if size <= BLOCK:
        stored, md5 = store.write(name, b"".join(blocks(file, 0, size))), md5_of(file, size)
    else:
        with ThreadPoolExecutor(1) as pool:
            hashing = pool.submit(md5_of, file, size)
            stored, md5 = _upload_resumably(store, name, file, size), hashing.result()
    if stored.md5 != md5:
        store.delete(name, stored.generation)
        raise Damaged(f"{file.name} changed, or was damaged on its way to the bucket")
    return stored


def _upload_resumably(store: Store, name: str, file: IO[bytes], size: int) -> Stored:
    with store.api.open("POST", store.upload_url(name, "resumable"), b"{}", _START) as opened:
        session = opened.headers["Location"]
    offset: int | None = 0  # None: ask the server how much it has
    failures = 0
    while True:
        try:
            if offset is None:
                answer = send("PUT", session, {"Content-Range": f"bytes */{size}"}, b"")
            else:
                headers = {"Content-Range": f"bytes {offset}-{size - 1}/{size}", "Content-Length": str(size - offset)}
                answer = send("PUT", session, headers, blocks(file, offset, size))
            with answer:
                if answer.status != 308:
                    return Stored.parse(json.loads(read(answer)))
                offset = int(answer.headers.get("Range", "-").rpartition("-")[2] or -1) + 1
        except ApiError as error:
            failures += 1
            if error.status not in TRANSIENT or failures >= TRIES:
                raise
            back_off(failures)
            offset = None


def download(store: Store, item: Stored, target: Path, moved: Callable[[int], None] = lambda count: None) -> None:
    url = store.media_url(item.name, item.generation)
    # Without Accept-Encoding, an object stored with `Content-Encoding: gzip` is unpacked on the way and fails its sum.
    fetch(
        lambda headers: store.api.open("GET", url, headers={**headers, "Accept-Encoding": "gzip"}),
        target,
        item.size,
        ("md5", base64.b64decode(item.md5).hex()) if item.md5 else None,
        moved,
    )


def fetch(
    get: Callable[[dict[str, str]], Any],
    target: Path,
    size: int | None,
    checksum: tuple[str, str] | None,
    moved: Callable[[int], None],
) -> None:
    """Download to `target`, which appears only when whole. A part left by an earlier try is resumed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    tag = hashlib.md5(f"{target.name} {size} {checksum}".encode()).hexdigest()
    part = target.with_name(f".{tag}.tmp")
    with part.open("a+b") as file:
        for failures in range(1, TRIES + 1):
            try:
                _fetch_rest(get, file, size, moved)
                break
            except ApiError as error:
                if error.status not in TRANSIENT or failures == TRIES:
                    raise
                back_off(failures)
        file.flush()
        if checksum:
            digest = hashlib.new(checksum[0])
            for block in blocks(file, 0, file.tell()):
                digest.update(block)
            if digest.hexdigest() != checksum[1]:
                part.unlink()
                raise Damaged(f"{target.name} has {checksum[0]} {digest.hexdigest()}, not {checksum[1]}")
    part.replace(target)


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
