"""Mistakes in a job's files that would otherwise show only on the machine."""

import re
from collections.abc import Iterable, Iterator

from tpustack.deploy.code import param_readers
from tpustack.deploy.code.commands import Command
from tpustack.deploy.code.file_tree import File
from tpustack.deploy.code.job_code import Code
from tpustack.deploy.code.listing import BROKEN_LINK, CONDA
from tpustack.deploy.data.missing_data import lfs_size
from tpustack.spec.problems import Problem
from tpustack.spec.settings import Settings

NAMED = 3
_CREDENTIALS = re.compile(
    r"(.*/)?(\.env(\.(?!example|sample|template|dist)[\w.-]+)?|\.netrc|\.pypirc|\.git-credentials|kaggle\.json"
    r"|id_(rsa|dsa|ecdsa|ed25519)|\.aws/credentials|(application_default_)?credentials\.json|[^/]*\.p12)"
)
_KEY_SUFFIXES, _KEY_SIZES = (".json", ".pem", ".key"), range(100, 4000)
_LFS_POINTER_SIZES = range(120, 160)
_CONDA_FILES = ("environment.yml", "environment.yaml", "conda.yaml", "pixi.toml")
_FIX_LINE_ENDS = "Save it with LF line ends, for example with `dos2unix`."


def problems(settings: Settings, code: Code, commands: list[Command]) -> Iterator[Problem]:
    yield from param_readers.problems(settings, code)
    for command in _crlf_commands(code, commands):
        if _is_surely_misread(command, settings):
            message = f"starts {command.script}, which has Windows line ends (CRLF). Bash would misread it."
            yield Problem(command.setting, None, f"{message} {_FIX_LINE_ENDS}")


def warnings(settings: Settings, code: Code, commands: list[Command]) -> Iterator[str]:
    listing = code.listing
    if listing.git_error:
        yield f"git could not list the code ({listing.git_error}), so only the .gitignore files in it count."
    if found := _names(file.name for file in listing.files if _looks_like_credentials(file)):
        yield (
            f"These files look like credentials, and would be uploaded to the bucket: {found}. "
            "List them in .tpustackignore, and give the job what it needs through `secrets`."
        )
    if found := _names(file.name for file in listing.files if file.size in _LFS_POINTER_SIZES and lfs_size(file)):
        yield f"These files are only Git LFS pointers, without their content: {found}. Run `git lfs pull`."
    if found := _names(name for name, why in listing.left_out.items() if why == BROKEN_LINK):
        yield f"These links lead nowhere, and are not uploaded: {found}."
    doubtful = (each for each in _crlf_commands(code, commands) if not _is_surely_misread(each, settings))
    if found := _names(str(each.script) for each in doubtful):
        yield f"Bash would misread these scripts, which have Windows line ends (CRLF): {found}. {_FIX_LINE_ENDS}"
    yield from _conda_warnings(code, commands)


def _crlf_commands(code: Code, commands: list[Command]) -> Iterator[Command]:
    for command in commands:
        if command.script:
            with code.by_name[command.script].open() as file:
                start = file.read(1 << 16)
            is_bash = command.through_shell or re.match(rb"#!.*\b(ba)?sh\b", start)
            if (is_bash and b"\r\n" in start) or re.match(rb"#!.*\r\n", start):
                yield command


def _is_surely_misread(command: Command, settings: Settings) -> bool:
    converts = re.search(r"dos2unix|fromdos|\\r|\\015", f"{settings.setup}\n{settings.run}")
    return command.direct and not converts


def _conda_warnings(code: Code, commands: list[Command]) -> Iterator[str]:
    words = " ".join(word for command in commands for word in command.words)
    if re.search(r"(?i)mini(conda|forge)|mambaforge|micro\.mamba|anaconda3-|pixi\.sh", words):
        return  # the job installs it
    advice = "List the packages in requirements.txt or pyproject.toml; `python` is then their environment."
    folders = [name for name, why in code.listing.left_out.items() if why == CONDA]
    if called := next((each for each in commands if each.words[0] in ("conda", "mamba", "micromamba")), None):
        yield f"`{called.setting}` calls {called.words[0]}, but the machine has no conda. Remove that line. {advice}"
    elif found := _names([*(name for name in _CONDA_FILES if name in code.by_name), *folders]):
        yield f"The machine has no conda, so the conda environment in {found} is not installed. {advice}"


def _looks_like_credentials(file: File) -> bool:
    if _CREDENTIALS.fullmatch(file.name):
        return True
    may_be_a_key = file.name.endswith(_KEY_SUFFIXES) and file.size in _KEY_SIZES
    return may_be_a_key and b"PRIVATE KEY-----" in file.path.read_bytes()


def _names(names: Iterable[str]) -> str:
    found = list(dict.fromkeys(names))
    return ", ".join(found[:NAMED]) + (f" and {len(found) - NAMED:,} more" if len(found) > NAMED else "")
