"""The TFRecord container, with both of its checksums verified.

A record is: its length (8 bytes), that length's checksum (4), the payload, the payload's checksum (4).
"""

import itertools
import struct
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import google_crc32c

from ..checks import Invalid
from ..files import Location, bad_data, open_binary, refuse_lfs_pointer

MAX_RECORD_BYTES = 64 << 20
BLOCK_BYTES = 256 << 10

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_FRAME_BYTES = _HEADER.size + _FOOTER.size
_Parsed = TypeVar("_Parsed")


def _checksum(data: bytes) -> int:
    value = google_crc32c.value(data)
    return ((value >> 15 | value << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(payload: bytes) -> bytes:
    """One record as it is stored."""
    length = len(payload).to_bytes(8, "little")
    return b"".join((length, _FOOTER.pack(_checksum(length)), payload, _FOOTER.pack(_checksum(payload))))


def write(path: Path, payloads: Iterable[bytes]) -> None:
    """Write a shard, which appears under its name only when whole."""
    temporary = path.with_name(path.name + ".tmp")
    with temporary.open("wb") as file:
        file.writelines(map(frame, payloads))
    temporary.replace(path)


def split(data: bytes, location: Location, start: int = 0) -> tuple[list[bytes], int]:
    """The payloads of the whole records at the front of `data`, and the bytes they take. `data` begins at `start`."""
    payloads = []
    lengths: dict[bytes, int] = {}  # headers repeat, so each is verified once
    position, size = 0, len(data)
    while position + _FRAME_BYTES <= size:
        body = position + _HEADER.size
        header = data[position:body]
        length = lengths.get(header)
        if length is None:
            length = lengths[header] = _length(header, location, start + position)
        end = body + length
        if end + _FOOTER.size > size:
            break
        payload = data[body:end]
        if _checksum(payload) != _FOOTER.unpack_from(data, end)[0]:
            raise _corrupt(location, start + position)
        payloads.append(payload)
        position = end + _FOOTER.size
    return payloads, position


def blocks(
    location: Location, parse: Callable[[bytes, Location, int], tuple[_Parsed, int]], block_bytes: int = BLOCK_BYTES
) -> Iterator[tuple[int, int, _Parsed]]:
    """A shard in runs of whole records, as (first byte, size, what `parse` made of it). `parse` works like `split`."""
    start, rest = 0, b""
    with open_binary(location) as file:
        while more := file.read(max(block_bytes, len(rest))):
            data = rest + more
            refuse_lfs_pointer(location, data)
            parsed, size = parse(data, location, start)
            if size:
                yield start, size, parsed
            start, rest = start + size, data[size:]
    if rest:
        raise bad_data(
            location,
            f"is truncated: it ends {len(rest):,} bytes into the record at byte {start:,}. Copy or generate it again.",
        )


def read(location: Location) -> Iterator[bytes]:
    """Every payload of a shard. A file of no bytes is a shard of no records."""
    for _, _, payloads in blocks(location, split):
        yield from payloads


def peek(location: Location, count: int = 20) -> list[bytes]:
    """The first payloads of a shard, reading little more than they take."""
    small = (payload for _, _, payloads in blocks(location, split, 4096) for payload in payloads)
    return list(itertools.islice(small, count))


def check_whole(path: Location) -> None:
    """Refuse a local shard that is truncated, by hopping from header to header. Payloads are not verified."""
    size = Path(path).stat().st_size
    position = 0
    with Path(path).open("rb") as file:
        while position + _FRAME_BYTES <= size:
            file.seek(position)
            position += _FRAME_BYTES + _length(file.read(_HEADER.size), path, position)
    if position != size:
        raise bad_data(path, f"is truncated: its {size:,} bytes end inside a record. Copy or generate it again.")


def _length(header: bytes, location: Location, offset: int) -> int:
    length, checksum = _HEADER.unpack(header)
    if _checksum(header[:8]) != checksum:
        raise _corrupt(location, offset) if offset else _not_records(header, location)
    if length > MAX_RECORD_BYTES:
        raise bad_data(
            location, f"has a record of {length:,} bytes; the limit is {MAX_RECORD_BYTES:,}. Write shorter examples."
        )
    return length


def _corrupt(location: Location, offset: int) -> Invalid:
    return bad_data(
        location, f"is corrupt: the record at byte {offset:,} fails its checksum. Copy or generate it again."
    )


def _not_records(header: bytes, location: Location) -> Invalid:
    if header.startswith(b"\x1f\x8b"):
        return bad_data(location, "is compressed with gzip. Unpack it: shards are read uncompressed.")
    return bad_data(location, "is corrupt at its first byte, or is not a TFRecord file. Copy or generate it again.")
