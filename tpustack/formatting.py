"""Text for people to read. The agent and the supervisor use this too, so it needs no library."""

from __future__ import annotations

import re

# A terminal's control sequences: colours and movement, titles and links, and the short ones.
ESCAPE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-Z\\`-~])"
_ESCAPE = re.compile(ESCAPE)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain_text(text: str) -> str:
    """Lines of a job's output, without anything that could steer a terminal."""
    return _CONTROL.sub("", _ESCAPE.sub("", text))


def plain_line(text: str) -> str:
    """The same for text within one line of a message. Pulumi reads `<{%` as the start of a colour."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else " " for each in _ESCAPE.sub("", text))
    return text.replace("<{%", "<{ %")


def format_duration(seconds: float) -> str:
    """A length of time as people say it: `45s`, `12m 30s`, `3d 4h`."""
    left = round(seconds)
    parts: list[str] = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(parts[:2]).strip() or "0s"
