"""Lengths of time in messages. The supervisor uses this too, so it needs no library."""

from __future__ import annotations


def format_duration(seconds: float) -> str:
    """A length of time as people say it: `45s`, `12m 30s`, `3d 4h`."""
    left = round(seconds)
    parts: list[str] = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(parts[:2]).strip() or "0s"
