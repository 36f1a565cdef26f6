"""The commands that install a job's packages into an empty environment."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple

from tpustack.recipes import frameworks
from tpustack.recipes.frameworks import Recipe
from tpustack.record.environment import Environment
from tpustack.record.plan import Job

_NOT_INSTALLED = "Its requirements are installed, and the job starts in the project's folder."


class Step(NamedTuple):
    what: str
    command: list[str]
    if_failed: str = ""  # what to say before going on; empty if a failure ends the attempt
    only_packages: bool = False  # it changes nothing outside the environment


def listed(option: str, path: Path, lines: Iterable[str]) -> list[str]:
    """An option of uv that takes a file of requirements."""
    text = "\n".join(lines)
    path.write_text(text, "utf-8")
    return [option, path.as_uri()] if text else []  # as a URL: uv splits some of these values at spaces


def arguments(job: Job, recipe: Recipe, project: Environment, folder: Path) -> list[str]:
    """What both `uv pip compile` and `uv pip install` take. It is one request, so that all the versions agree."""
    requirements = [*project.requirements, *recipe.requirements, *job.packages]
    return [
        *listed("--requirements", folder / "requirements.txt", requirements),
        *(part for lock in job.locks for part in ("-r", lock)),
        *project.arguments,
        *_sources(project, folder),
        *listed("--constraints", folder / "constraints.txt", recipe.constraints),
        *listed("--excludes", folder / "excludes.txt", recipe.excluded),
        *listed("--overrides", folder / "commits.txt", project.commits.values()),
    ]


def _sources(project: Environment, folder: Path) -> list[str]:
    """uv ties a package to one index only in a pyproject.toml, so Poetry's sources become one."""
    if not project.sources:
        return []
    lines = ["[project]", 'name = "tpustack-sources"', 'version = "0"']
    lines += [f"dependencies = {json.dumps(list(project.sources))}", "[tool.uv.sources]"]
    lines += (f"{json.dumps(name)} = {{index = {json.dumps(index)}}}" for name, index in project.sources.items())
    for name, url in project.indexes.items():
        lines += ["[[tool.uv.index]]", f"name = {json.dumps(name)}", f"url = {json.dumps(url)}", "explicit = true"]
    path = folder / "sources" / "pyproject.toml"
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines), "utf-8")
    return ["-r", str(path)]


def pins(versions: dict[str, str]) -> list[str]:
    return [f"{name}=={version}" for name, version in versions.items()]


def steps(uv: str, job: Job, recipe: Recipe, project: Environment, target: Path, work: Path) -> Iterator[Step]:
    """Each is to be run in `work` before the next is asked for."""
    python = ["--python", str(target / "bin" / "python")]
    if project.git_tag and not (work / ".git").exists():
        for command in tagging(project.git_tag):
            yield Step("giving the project its version", command)
    asked = arguments(job, recipe, project, target)
    asked += (part for page in recipe.pages for part in ("--find-links", page))
    versions = target / "versions.txt"
    pinned = listed("--constraints", versions, pins(project.versions))
    if pinned and not frameworks.is_like_a_machine():
        # uv keeps the versions in its output file wherever this platform has them.
        command = [uv, "pip", "compile", "-q", *python, *compilable(asked), "-o", str(versions)]
        yield Step("choosing versions", command, only_packages=True)
        pinned = ["-r", str(versions)]
    yield Step("installing the requirements", [uv, "pip", "install", *python, *asked, *pinned], only_packages=True)
    if project.editable:
        command = [uv, "pip", "install", *python, "--no-deps", "-e", "."]
        yield Step("installing the project as a package", command, _NOT_INSTALLED)
    for tool in project.tools:
        yield Step(f"installing {tool}", [uv, "tool", "install", "-q", *python, tool])


def compilable(asked: list[str]) -> list[str]:
    """`uv pip compile` takes the files of requirements without an option."""
    return [each for each in asked if each not in ("-r", "--requirements")]


def tagging(tag: str) -> list[list[str]]:
    """Commands that make the current folder a repository with one tag, which every build backend can read."""
    git = ["git", "-c", "user.name=tpustack", "-c", "user.email=tpustack@localhost"]
    git += ["-c", "commit.gpgSign=false", "-c", "tag.gpgSign=false"]
    return [
        [*git, "init", "-q"],
        [*git, "commit", "-q", "--allow-empty", "--no-verify", "-m", "The uploaded code"],
        [*git, "tag", "-a", "-m", "The uploaded code", "--", tag],
    ]


def link_libpython(target: Path) -> None:
    """PyTorch/XLA loads libpython, which is not on the loader's path for uv's Python.

    The loader does search the package's own `lib` folder.
    """
    libraries = (target / "bin" / "python").resolve().parents[1] / "lib"
    for package in target.glob("lib/*/site-packages/torch_xla"):
        for library in libraries.glob(f"lib{package.parents[1].name}.so*"):
            link = package / "lib" / library.name
            link.parent.mkdir(exist_ok=True)
            if not link.exists():
                link.symlink_to(library)
