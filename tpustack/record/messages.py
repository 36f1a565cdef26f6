"""What a stack tells people, and the messages that wait to be sent."""

from __future__ import annotations

from dataclasses import dataclass, field

ENDED, RISK = "ended", "risk"  # always sent
STARTED, PREEMPTED, MOVED = "started", "preempted", "moved"


@dataclass(frozen=True)
class Notify:
    stack: str  # as its user calls it
    webhook: str = ""  # the name of a secret's version, and never the URL
    email: bool = False
    events: list[str] = field(default_factory=list)
    rehearsal: bool = False


@dataclass(frozen=True)
class Message:
    id: str
    event: str
    title: str
    body: str
    due_at: float  # no tick takes it before this, as another is sending it or the last try has failed
    tries: int = 0
    is_claimed: bool = False
    is_logged: bool = False  # which is what sends the e-mail
