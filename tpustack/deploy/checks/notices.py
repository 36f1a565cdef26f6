"""Tags on the program's messages, so that `tpustack review` can sort them without reading their words."""

import os
import re

ASK_FOR_TAGS = "TPUSTACK_TAG_MESSAGES"
ENDS_RUN = "ends-run"  # going ahead cuts a live run short
NOTE = "note"  # not a warning, but a reviewer should see it


def tagged(tag: str, message: str) -> str:
    """People never see a tag: it is added only when the environment asks for it."""
    return f"[tpustack:{tag}] {message}" if os.environ.get(ASK_FOR_TAGS) else message


def split(message: str) -> tuple[str | None, str]:
    """A message's tag, if it has one, and its text."""
    match = re.fullmatch(r"\[tpustack:([a-z-]+)\] (.*)", message, re.S)
    return (match[1], match[2]) if match else (None, message)
