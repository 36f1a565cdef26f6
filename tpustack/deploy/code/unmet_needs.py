"""What the scripts that `run` names ask for, and have only on the user's computer."""

import os
import re
import sys
from collections.abc import Iterator

from tpustack.deploy.code.commands import Command
from tpustack.deploy.code.job_code import Code
from tpustack.deploy.code.listing import GIT_IGNORES
from tpustack.record.layout import parents
from tpustack.spec.settings import Settings

_IMPORT = re.compile(r"^import +(\w+)|^from +(\w+)[\w.]* +import\b", re.M)
_QUOTED_PATH = re.compile(r"""["']([\w./-]{1,200})["']""")
_INSTALLERS = re.compile(r"\b(pip3?|uv|poetry|conda|PYTHONPATH)\b")
_LARGEST_SCRIPT = 1 << 20


def unlisted_modules(settings: Settings, code: Code, commands: list[Command]) -> list[str]:
    """Only for a job that installs nothing, as a package's name does not tell which modules it has."""
    has_a_list = code.by_name.keys() & {"requirements.txt", "pyproject.toml"}
    installs = settings.setup or settings.image or settings.framework or settings.workload
    started = " ".join([settings.run or "", *(word for command in commands for word in command.words)])
    if has_a_list or installs or _INSTALLERS.search(started):
        return []
    imported = (plain or source for text in _scripts(code, commands) for plain, source in _IMPORT.findall(text))
    unknown = [name for name in dict.fromkeys(imported) if name not in sys.stdlib_module_names]
    own = {part.partition(".")[0] for name in code.by_name for part in name.split("/")} if unknown else set()
    return [name for name in unknown if name not in own]


def ignored_files(code: Code, commands: list[Command]) -> Iterator[tuple[str, str]]:
    """Each with what git ignores: itself, or a folder above it. A folder that is named may be for the results."""
    words = (word.rpartition("=")[2] for command in commands for word in command.words[1:])
    quoted = (path for text in _scripts(code, commands) for path in _QUOTED_PATH.findall(text))
    for name in dict.fromkeys(map(os.path.normpath, [*words, *quoted])):
        places = [name, *(f"{folder}/" for folder in parents(name))]
        ignored = next((each for each in places if code.listing.left_out.get(each) == GIT_IGNORES), None)
        if ignored and os.path.isfile(f"{code.folder}/{name}"):  # noqa: PTH113  A word may be too long for a path.
            yield name, ignored


def _scripts(code: Code, commands: list[Command]) -> Iterator[str]:
    words = (word for command in commands if command.setting == "run" for word in command.words)
    for name in dict.fromkeys(os.path.normpath(word) for word in words if word.endswith(".py")):
        if name in code.by_name and code.by_name[name].size < _LARGEST_SCRIPT:
            yield code.text(name)
