"""Tokens and passwords in text that a user wrote: finding them, and showing the text without them."""

import re
from collections.abc import Iterator

MASK = "[secret]"
PRIVATE_KEY = r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY( BLOCK)?-----"
_ISSUED = re.compile(
    r"(?<![\w-])("
    r"hf_([A-Za-z0-9]{30,}|(?=[A-Za-z0-9]{0,30}[A-Z]{4})[A-Za-z0-9]{16,})(?!\w)"  # Hugging Face
    r"|gh[opsur]_[A-Za-z0-9]{16,}|github_pat_\w{20,}|glpat-[\w-]{20,}"  # GitHub and GitLab
    r"|sk-(?=[\w-]{0,60}[A-Za-z0-9]{20})[\w-]+|wandb_v1_\w{20,}|pypi-AgE[\w-]{20,}|xox[abeprs]-\d[\w-]{10,}"
    r"|(AKIA|ASIA)[A-Z0-9]{16}(?!\w)|AIza[\w-]{35}|ya29\.[\w.-]{20,}"  # AWS and Google
    r"|hooks\.slack\.com/services/[\w/]{20,}|discord(app)?\.com/api/webhooks/[\w/-]{20,}"
    rf")|{PRIVATE_KEY}[^-]*",
    re.ASCII,
)
# `pad_token: "<pad>"` is no secret, so a name counts only together with a value that could be one.
_NAMED_TOKEN = re.compile(
    r"(?:token|(?<!--)secret|(?:api|access|secret|wandb|kaggle)[_-]?key|bearer|wandb login(?: --relogin)?)"
    r"[\"']?[ :=]{1,4}[\"']?(?=[\w+/=.-]{0,60}(?=[a-z]{0,11}\d)(?=\d{0,11}[a-z])[a-z\d]{12})(\w[\w+/=.-]{15,})",
    re.ASCII | re.IGNORECASE,
)
_KNOWN_VARIABLE = re.compile(
    r"(?:(?:HF|HUB|GH|GITHUB|GITLAB|AUTH|ACCESS|API)_TOKEN|(?:API|SECRET|SECRET_ACCESS)_KEY|_SECRET|PASSWORD)"
    r"=[\"']?(\w[^\s\"';]{8,})"
)
_NAMED_PASSWORD = re.compile(
    r"(?:(?i:passw(?:or)?d)[\"']?(?:=|: ?)|--password )[\"']?(?![$/.~<{-])(?![a-z_-]*(?![^\s\"',}]))([^\s\"',}]{6,})"
)
_URL_PASSWORD = re.compile(r"://[^\s/:@\"']*:(?![$%{]|[\"'])([^\s/\"']+)@")
# On the Hub, `@` comes before a revision. The errors of `requests` repeat a URL without its host.
_URL = re.compile(r"((?<=\w://)(?<!hf://)|(?<=with url: ))[^\s\"'`<>]+")
SECRET_NAME = re.compile(r"(?i)token$|secret|passw|(^|_)(pass|pwd|key|apikey|auth|credentials?|pat|webhook|dsn)($|_)")


def holds_one(text: str) -> bool:
    return next(_places(text), None) is not None


def is_issued(text: str) -> bool:
    """Whether it starts as the tokens of a known service do."""
    return bool(_ISSUED.match(text))


def hidden(text: str) -> str:
    """Without its tokens, and without the user, the password and the query of its URLs."""
    text = _URL.sub(_public_part, text)
    pieces: list[str] = []
    shown_until = 0
    for start, end in sorted(_places(text)):
        if start >= shown_until:
            pieces += (text[shown_until:start], MASK)
        shown_until = max(shown_until, end)
    return "".join(pieces) + text[shown_until:]


def hidden_in(value: object, name: str = "") -> object:
    """The same for a setting's value, in which a key may show that a text is secret."""
    if isinstance(value, dict):
        return {hidden(str(key)): hidden_in(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [hidden_in(item, name) for item in value]
    if not isinstance(value, str):
        return value
    shown = hidden(value)
    return MASK if shown == value and holds_one(f"{name}={value}") else shown


def _places(text: str) -> Iterator[tuple[int, int]]:
    yield from (match.span() for match in _ISSUED.finditer(text))
    for pattern in (_NAMED_TOKEN, _KNOWN_VARIABLE, _NAMED_PASSWORD, _URL_PASSWORD):
        yield from (match.span(1) for match in pattern.finditer(text))


def _public_part(match: re.Match[str]) -> str:
    """The user `git` and a variable stay. A password may hold any character, so it ends at the last `@`."""
    address = re.sub(r"^(?!git@|[^/@]*\$\{\w+\}@)([^/:@]*:(?!\d+/).*|[^/]*)@", "", match[0])
    path, _, query = address.partition("?")
    if query.strip(".,;:)") in ("", "..."):
        return address
    return f"{path}?..."
