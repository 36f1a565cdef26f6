"""The commands that a job's `setup` and `run` start, as far as their text shows."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from tpustack.deploy.code.job_code import Code
from tpustack.spec.settings import Settings

_SHELLS = ("bash", "sh", "source", ".")
_PREFIX = re.compile(r"\w+=.*|if|then|else|elif|do|while|until|!|\{|exec|env|time|nohup|sudo", re.S)
_LARGEST_SCRIPT = 1 << 20


@dataclass(frozen=True)
class Command:
    setting: str  # "setup" or "run"
    words: list[str]
    script: str | None  # the uploaded file that it starts
    through_shell: bool  # whether the script is given to a shell, rather than started by its first line
    direct: bool  # whether the setting holds this command itself, rather than a script that it starts


def commands(settings: Settings, code: Code) -> list[Command]:
    seen: set[str] = set()

    def within(setting: str, text: str, folder: str, direct: bool) -> Iterator[Command]:
        for words in _split(text):
            if words[0] == "cd" and len(words) > 1:
                folder = os.path.normpath(f"{folder}/{words[1]}")
            through_shell = words[0].rpartition("/")[2] in _SHELLS
            named = [word for word in words[1:] if through_shell and not re.fullmatch("-.*|pipefail", word)]
            path = named[0] if named else words[0] if "/" in words[0] else ""
            script = os.path.normpath(f"{folder}/{path}")
            file = code.by_name.get(script) if not path.startswith("/") else None
            yield Command(setting, words, file.name if file else None, through_shell, direct)
            if file and script not in seen and file.size < _LARGEST_SCRIPT:
                seen.add(script)
                if through_shell or re.match(r"#!.*\b(ba)?sh\b", file.text()):
                    yield from within(setting, file.text(), folder, direct=False)

    return [*within("setup", settings.setup or "", ".", True), *within("run", settings.run or "", ".", True)]


def _split(script: str) -> Iterator[list[str]]:
    """Each simple command's words, without the keywords and variables before it."""
    for line in script.replace("\r\n", "\n").replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line[:4000], posix=True, punctuation_chars=";&|()")
        lexer.whitespace_split = True
        try:
            tokens = list(lexer)
        except ValueError:  # a quote that continues on the next line
            continue
        words: list[str] = []
        for token in [*tokens, ";"]:
            if token and not token.strip(";&|()"):
                if words:
                    yield words
                words = []
            elif words or not _PREFIX.fullmatch(token):
                words.append(token)
