"""A digest of the data behind an address. `up` records it, and each attempt must find the same."""

from __future__ import annotations

import hashlib
import json
from typing import Mapping

from tpustack.cloud.api import Response, read
from tpustack.cloud.storage import Stored

SAMPLE_BYTES = 1 << 20


def of_objects(files: Mapping[str, Stored]) -> str:
    """By content, so a copy in another region, or the same file uploaded again, has the same version."""
    return _digest(sorted((path, item.size, item.crc32c) for path, item in files.items()))


def of_download(answer: Response) -> str:
    """A small file counts by its content. A large one counts by its start and by what its server says of it."""
    length, start = answer.length, read(answer, SAMPLE_BYTES)
    described = [hashlib.sha256(start).hexdigest()]
    if len(start) == SAMPLE_BYTES:
        described += [str(length), answer.headers.get("ETag") or answer.headers.get("Last-Modified") or ""]
    return _digest(described)


def _digest(described: object) -> str:
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:32]
