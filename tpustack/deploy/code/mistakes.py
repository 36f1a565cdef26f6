"""Mistakes in a job's files that would otherwise show only on the machine."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator

from tpustack.deploy.code import credentials, links, param_readers, unmet_needs
from tpustack.deploy.code.commands import Command
from tpustack.deploy.code.job_code import Code
from tpustack.deploy.code.listing import BROKEN_LINK, CONDA
from tpustack.deploy.data.missing_data import lfs_pointers
from tpustack.spec.catalog.accelerators import CPU
from tpustack.spec.experiment import Experiment
from tpustack.spec.problems import Problem
from tpustack.spec.settings import Settings

NAMED, NAMED_CREDENTIALS = 3, 20
_DOTENV = re.compile(r"(.*/)?(\.env\b.*|.*\.env)")
_CONDA_FILES = ("environment.yml", "environment.yaml", "conda.yaml", "pixi.toml")
_FIX_LINE_ENDS = "Save it with LF line ends, for example with `dos2unix`."


def problems(settings: Settings, code: Code, commands: list[Command]) -> Iterator[Problem]:
    yield from param_readers.problems(settings, code)
    if code.listing.git_error and not (code.folder and (code.folder / ".tpustackignore").exists()):
        fix = "Fix that, or name what must not be uploaded in a .tpustackignore file."
        message = f"could hold files that git ignores, but git cannot list it: {code.listing.git_error}. {fix}"
        yield Problem("workdir", settings.workdir, message)
    is_cpu = settings.accelerator and settings.accelerator.kind == CPU
    if any(map(_removes_packages, commands)) and not (is_cpu or settings.image):
        fix = "Remove that command, as the project is already installed, or add --inexact."
        message = f"calls `uv sync`, which removes the accelerator's packages, so the job would use the CPU. {fix}"
        yield Problem("run", None, message)
    named = re.findall(r"(?m)^\s*path *= *(.*?)\s*$", code.text(".gitmodules"))  # a downloaded archive has no .git
    if found := _names(
        [*code.listing.empty_submodules, *(each for each in named if each in code.listing.empty_folders)]
    ):
        fix = "Run `git submodule update --init --recursive`, or list what the job does not need in .tpustackignore."
        yield Problem("workdir", settings.workdir, f"has git submodules that are empty: {found}. {fix}")
    for command in _crlf_commands(code, commands):
        if _is_surely_misread(command, settings):
            message = f"starts {command.script}, which has Windows line ends (CRLF). Bash would misread it."
            yield Problem(command.setting, None, f"{message} {_FIX_LINE_ENDS}")


def pointer_problems(settings: Settings, code: Code) -> Iterator[Problem]:
    """A job could read a pointer as its text or its vocabulary, and still succeed."""
    if found := _names(lfs_pointers(code.listing.files)):
        message = f"has files that are only Git LFS pointers, without their content: {found}."
        ignore = "list what the job does not need in .tpustackignore"
        if settings.git:
            advice = f"Install Git LFS, and run `git lfs install`. Or use a clone as `workdir`, and {ignore}."
            yield Problem("git", settings.git.url, f"{message} {advice}")
        else:
            yield Problem("workdir", settings.workdir, f"{message} Run `git lfs pull`, or {ignore}.")


def warnings(settings: Settings, code: Code, commands: list[Command]) -> Iterator[str]:
    listing = code.listing
    if listing.git_error:
        yield f"git could not list the code ({listing.git_error}), so only the ignore files in it count."
    yield from _withheld(settings, code)
    if found := _names(name for name, why in listing.left_out.items() if why == BROKEN_LINK):
        yield f"These links lead nowhere, and are not uploaded: {found}."
    doubtful = (each for each in _crlf_commands(code, commands) if not _is_surely_misread(each, settings))
    if found := _names(str(each.script) for each in doubtful):
        yield f"Bash would misread these scripts, which have Windows line ends (CRLF): {found}. {_FIX_LINE_ENDS}"
    yield from () if settings.image else _conda_warnings(code, commands)
    yield from _unmet_needs(settings, code, commands)


def _unmet_needs(settings: Settings, code: Code, commands: list[Command]) -> Iterator[str]:
    if found := _names(unmet_needs.unlisted_modules(settings, code, commands)):
        yield f"The job imports {found}, but installs no package. List what it needs in requirements.txt."
    ignored = list(unmet_needs.ignored_files(code, commands))
    secret = credentials.among([file for file, _ in ignored], {})
    if found := _names(name for name in sorted(secret) if not _DOTENV.fullmatch(name)):
        yield f"The job names {found}, but credentials are not uploaded. Give the job what it needs in `secrets`."
    if files := {file.name: rule for file, rule in ignored if file.name not in secret}:
        yield (
            f"The job names these files, but git ignores them, so they are not uploaded: {_names(files)}. If it reads "
            f"one, give that as `data`, or put a line like `!{next(iter(files.values()))}` in .tpustackignore."
        )


def _removes_packages(command: Command) -> bool:
    """After `setup` the devices are checked, but nothing checks them again once `run` has started."""
    is_in_run = command.setting == "run" and command.direct
    return is_in_run and command.words[:2] == ["uv", "sync"] and "--inexact" not in command.words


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


def _withheld(settings: Settings, code: Code) -> Iterator[str]:
    listing = code.listing

    def left_out(*reasons: str) -> list[str]:
        return [name.rstrip("/") for name, why in listing.left_out.items() if why in reasons]

    dotenv = next(filter(_DOTENV.fullmatch, left_out(credentials.REASON)), None)
    if found := left_out(credentials.REASON):
        advice = _move(settings, dotenv) if dotenv and settings.workdir else "Give the job what it needs in `secrets`."
        yield _credentials_warning(found, "the code", advice, ".tpustackignore")
    reads_one = "dotenv" in code.text("requirements.txt") + code.text("pyproject.toml")
    if reads_one and ".env" in listing.left_out and not (dotenv or settings.secrets or settings.env):
        yield f"The code may read .env, which is ignored and so is not uploaded. {_move(settings, '.env')}"
    if found := left_out(links.OUTSIDE, links.TO_IGNORED):
        yield (
            f"These links lead out of the project or to something that is ignored, so they are not uploaded: "
            f"{_names(found)}. To upload what one leads to, put a line like `!{found[0]}` in .tpustackignore."
        )
    if found := left_out(links.OUT_OF_CLONE):
        yield f"These links lead out of the repository, so they are not uploaded: {_names(found)}. Use `data` instead."


def of_data(stack: Experiment, withheld: dict[str, list[str]]) -> Iterator[str]:
    for name, files in withheld.items():
        if files:
            yield _credentials_warning(files, stack.settings.data[name].url, "", "a .tpustackignore in that folder")


def _move(settings: Settings, dotenv: str) -> str:
    path = shlex.quote(os.path.normpath(f"{settings.workdir}/{dotenv}"))
    return f"To give the job the variables of {dotenv}, run `tpustack secrets {path}`."


def _credentials_warning(names: list[str], where: str, advice: str, ignore_file: str) -> str:
    found = (
        f"These files of {where} look like credentials, so they are not uploaded: {_names(names, NAMED_CREDENTIALS)}."
    )
    return " ".join(filter(None, [found, advice, f"To upload one that holds no secret, put `!NAME` in {ignore_file}."]))


def _names(names: Iterable[str], most: int = NAMED) -> str:
    found = list(dict.fromkeys(names))
    return ", ".join(found[:most]) + (f" and {len(found) - most:,} more" if len(found) > most else "")
