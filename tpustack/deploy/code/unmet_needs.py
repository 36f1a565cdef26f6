"""What the scripts that `run` names ask for, and have only on the user's computer."""

import ast
import contextlib
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from tpustack.deploy.code.commands import Command
from tpustack.deploy.code.file_tree import File
from tpustack.deploy.code.job_code import Code
from tpustack.deploy.code.listing import GIT_IGNORES
from tpustack.record.layout import parents
from tpustack.spec.run_spec import framework_of
from tpustack.spec.settings import Settings

_QUOTED_PATH = re.compile(r"""["']([\w./-]{1,200})["']""")
_INSTALLERS = re.compile(r"\b(pip3?|uv|poetry|conda|PYTHONPATH)\b")
_LARGEST_SCRIPT = 1 << 20


def unlisted_modules(settings: Settings, code: Code, commands: list[Command]) -> list[str]:
    """Only for a job that installs nothing, as a package's name does not tell which modules it has."""
    has_a_list = code.by_name.keys() & {"requirements.txt", "pyproject.toml"}
    installs = settings.setup or settings.image or framework_of(settings)
    started = " ".join([settings.run or "", *(word for command in commands for word in command.words)])
    if has_a_list or installs or _INSTALLERS.search(started):
        return []
    imported = (name.partition(".")[0] for text in _scripts(code, commands) for name in _imports(text))
    unknown = [name for name in dict.fromkeys(imported) if name not in sys.stdlib_module_names]
    own = {part.partition(".")[0] for name in code.by_name for part in name.split("/")} if unknown else set()
    return [name for name in unknown if name not in own]


def ignored_files(code: Code, commands: list[Command]) -> Iterator[tuple[File, str]]:
    """Each with what git ignores: itself, or a folder above it. A folder that is named may be for the results."""
    words = (word.rpartition("=")[2] for command in commands for word in command.words[1:])
    quoted = (path for text in _scripts(code, commands) for path in _QUOTED_PATH.findall(text))
    for name in dict.fromkeys(map(os.path.normpath, [*words, *quoted])):
        places = [name, *(f"{folder}/" for folder in parents(name))]
        ignored = next((each for each in places if code.listing.left_out.get(each) == GIT_IGNORES), None)
        path = Path(f"{code.folder}/{name}")
        if ignored and os.path.isfile(path) and os.access(path, os.R_OK):  # noqa: PTH113  A word may be too long.
            yield File(name, path, path.stat()), ignored


def _imports(script: str) -> Iterator[str]:
    """Those at the top level, as any other may be optional. The script may be for a later Python than this one."""
    statements = []
    with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
        statements = ast.parse(script).body
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (each.name for each in statement.names)
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            yield statement.module


def _scripts(code: Code, commands: list[Command]) -> Iterator[str]:
    words = (word for command in commands if command.setting == "run" for word in command.words)
    for name in dict.fromkeys(os.path.normpath(word) for word in words if word.endswith(".py")):
        if name in code.by_name and code.by_name[name].size < _LARGEST_SCRIPT:
            yield code.text(name)
