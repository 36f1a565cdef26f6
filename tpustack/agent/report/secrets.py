"""The values of a job's `secrets`, and how they are masked in what leaves the host."""

from __future__ import annotations

import json
import re
import urllib.parse

MASK = b"[secret]"
SHORTEST_IN_FILES = 8  # a shorter value, like a number, would match a result by chance
_NUMBER = re.compile(rb"[-+.\d]{1,20}")
_NOT_TEXT = re.compile(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]")


class Secrets:
    """Mask a text before you cut it: half a secret is no longer found."""

    def __init__(self) -> None:
        self._forms: list[bytes] = []  # the longest first

    @property
    def longest(self) -> int:
        return len(self._forms[0]) if self._forms else 0

    def add(self, secret: str) -> None:
        """Each of its lines counts, also as JSON or a URL would write it."""
        lines = [line.strip() for line in secret.splitlines()]
        lines = [line for line in lines if len(line) > 3 or (line and len(lines) == 1)]
        forms = {form for line in lines for form in (line, json.dumps(line)[1:-1], urllib.parse.quote(line, safe=""))}
        self._forms = sorted({*self._forms, *(form.encode() for form in forms)}, key=len, reverse=True)

    def in_bytes(self, text: bytes) -> bytes:
        for form in self._forms:
            text = text.replace(form, MASK)
        return text

    def in_text(self, text: str) -> str:
        return self.in_bytes(text.encode(errors="replace")).decode(errors="replace")

    def in_file(self, content: bytes) -> bytes:
        """Only text is masked, because a shorter value would break any other format."""
        masked = content
        for form in self._forms:
            if len(form) >= SHORTEST_IN_FILES and not _NUMBER.fullmatch(form):
                masked = masked.replace(form, MASK)
        return content if masked == content or _NOT_TEXT.search(content) else masked
