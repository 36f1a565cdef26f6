"""What a project's own files say about its packages and its Python."""

import contextlib
import functools
import os
import re
import subprocess
import tomllib
from collections.abc import Iterator
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tpustack.deploy.code.commands import Command
from tpustack.deploy.code.job_code import Code
from tpustack.deploy.packages import poetry
from tpustack.record.environment import Environment
from tpustack.spec.problems import InvalidSetting

REQUIREMENTS, PYPROJECT = "requirements.txt", "pyproject.toml"
PIP = "pip>=23.1"  # for `setup`; the limit matters to a project that asks for the lowest versions
# Any of these may decide what is installed, wherever it lies.
_DECIDING = re.compile(
    r"(.*/)?(pyproject\.toml|uv\.toml|setup\.(py|cfg)|(uv|poetry)\.lock|\.python-version|[^/]*\.whl)"
    r"|.*(requirements|constraints).*\.(txt|in)"
)
_INCLUDE = re.compile(r"(-r|-c|--requirement|--constraint)[ =]*(\S.*)")
_LOCAL = re.compile(r"(^|[\s=@])\.{1,2}([/\[\s]|$)|file:|^(-e|--editable|-f|--find-links)(?!.*://)|^[\w.-]+/|\.whl$")
_VERSION_FROM_GIT = re.compile(r"(?i)scm|vcs|versioneer|versioningit|dynamic.versioning|git.versioning|dunamai|\bpbr\b")


class Project:
    """Raises InvalidSetting for a file that cannot be understood."""

    def __init__(self, code: Code, commands: list[Command]) -> None:
        self.code, self._commands = code, commands
        self.pyproject = self.toml(PYPROJECT)
        self.standard: dict[str, Any] = self.pyproject.get("project", {})
        self.poetry: dict[str, Any] = self.pyproject.get("tool", {}).get("poetry", {})
        self.uv: dict[str, Any] = self.pyproject.get("tool", {}).get("uv", {})
        self._included: list[str] = []
        self._lines = list(self._read(REQUIREMENTS))

    def toml(self, name: str) -> dict[str, Any]:
        try:
            return tomllib.loads(self.code.text(name))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InvalidSetting(name, None, f"is not valid TOML: {error}. Fix it, or ignore the file.") from None

    def _read(self, name: str, only_constrains: bool = False) -> Iterator[str]:
        """The lines of a requirements file, and of those that it includes."""
        if name in self._included or name not in self.code.by_name:
            return
        self._included.append(name)
        for raw in re.sub(r"\\\r?\n", " ", self.code.text(name)).splitlines():
            line = re.sub(r"(^|\s)#.*|\s--hash[= ].*", "", raw).strip()
            if include := _INCLUDE.fullmatch(line):
                path = os.path.normpath(f"{name}/../{include[2]}")
                if path not in self.code.by_name and not re.search(r"^/|[:$\"']", include[2]):
                    message = f"includes {include[2]}, which is not among the files to upload. See `check --files`."
                    raise InvalidSetting(name, None, message)
                yield from self._read(path, only_constrains or "-c" in include[1])
            elif line and not only_constrains:
                yield line

    @functools.cached_property
    def named(self) -> dict[str, Requirement]:
        """The packages that the project asks for itself."""
        optional = self.standard.get("optional-dependencies", {})
        of_extras = [line for extra in self._extras for line in optional.get(extra, [])]
        found = {}
        for line in [*self._lines, *self.standard.get("dependencies", []), *of_extras, *self._other_requirements]:
            with contextlib.suppress(InvalidRequirement):  # an option or a path, or a mistake that uv will name
                requirement = Requirement(line)
                found[str(canonicalize_name(requirement.name))] = requirement
        return found

    @property
    def deciding_files(self) -> list[str]:
        return sorted({*self._included, *filter(_DECIDING.fullmatch, self.code.by_name)})

    @property
    def needs_all_files(self) -> bool:
        """Whether uv may have to build a part of the project to learn its requirements."""
        is_static = "dependencies" not in self.standard.get("dynamic", []) and bool(self.standard)
        is_built = self._uv_reads_pyproject and not (is_static and "dynamic" not in self.standard)
        has_parts = bool({"sources", "workspace", "find-links"} & self.uv.keys())
        return is_built or has_parts or any(map(_LOCAL.search, [*self._lines, *self._other_requirements]))

    @property
    def uses_variables(self) -> bool:
        return any(re.search(r"\$\{(?!PROJECT_ROOT)", line) for line in self._lines)

    def environment(self) -> Environment:
        """What to install, without versions."""
        arguments = ["-r", REQUIREMENTS] if REQUIREMENTS in self.code.by_name else []
        if self._uv_reads_pyproject:
            arguments += ["-r", PYPROJECT]
            arguments += (f"--extra={name}" for name in sorted(self._extras))
        arguments += (f"--group={name}" for name in sorted(self._groups))
        return Environment(
            arguments=arguments,
            requirements=[*self._other_requirements, *([] if "pip" in self.named else [PIP])],
            editable=self._is_package,
            git_tag=self._git_tag(),
            uv_project=bool(self.standard),
            tools=["poetry"] if self._calls("poetry") and not self._installs("poetry") else [],
        )

    def warnings(self) -> Iterator[str]:
        files = self.code.by_name
        for name in (REQUIREMENTS, PYPROJECT, "uv.lock", "poetry.lock", ".python-version"):
            if "git" in self.code.listing.left_out.get(name, ""):
                yield f"{name} is not used, because git ignores it. To use it, put `!{name}` in .tpustackignore."
        unread = [name for name in ("setup.py", "Pipfile", "requirements.in") if name in files]
        if unread and not (REQUIREMENTS in files or self._uv_reads_pyproject or self.poetry or self._calls("pip")):
            fix = "with the line `-e .`" if unread[0] == "setup.py" else "that lists the packages"
            yield f"{unread[0]} is not installed. Add a {REQUIREMENTS} {fix}."
        if self.poetry.get("source"):
            yield f"Poetry's package sources are not used. Name them in {REQUIREMENTS}, with --extra-index-url."
        if any("--inexact" not in words for words in self._calls("uv", "sync")):
            yield (
                "`uv sync` removes every package that the project does not list, such as the accelerator's own. "
                "Remove that command, as the project is already installed, or add --inexact."
            )

    @property
    def _lists_for_poetry(self) -> bool:
        return bool(self.poetry) and "dependencies" not in self.standard

    @property
    def _uv_reads_pyproject(self) -> bool:
        is_built = "build-system" in self.pyproject and not {"setup.py", "setup.cfg"}.isdisjoint(self.code.by_name)
        return bool(self.standard or is_built) and not self._lists_for_poetry

    @property
    def _is_package(self) -> bool:
        if not self.poetry.get("package-mode", True):
            return False
        return bool(self.uv.get("package", "build-system" in self.pyproject))

    @property
    def _other_requirements(self) -> list[str]:
        found = list(poetry.requirements(self.poetry, self._extras)) if self._lists_for_poetry else []
        return [*found, *(self.uv.get("dev-dependencies", []) if self._wants_default_groups else [])]

    def _calls(self, *start: str) -> list[list[str]]:
        return [each.words for each in self._commands if tuple(each.words[: len(start)]) == start]

    def _installs(self, tool: str) -> bool:
        installing = (
            each.words for each in self._commands if each.words[0] != tool and "install" in " ".join(each.words)
        )
        return tool in self.named or any(tool in word for words in installing for word in words)

    @property
    def _tool_options(self) -> str:
        """The commands that choose extras and groups."""
        calls = [*self._calls("uv", "run"), *self._calls("uv", "sync"), *self._calls("poetry", "install")]
        return "".join(f" {word}" for words in calls for word in words)

    @property
    def _extras(self) -> set[str]:
        known = {*self.standard.get("optional-dependencies", {}), *self.poetry.get("extras", {})}
        asked = re.findall(r" (?:--extras?|-E)[ =](\S+)", self._tool_options)
        return known if " --all-extras" in self._tool_options else known.intersection(asked)

    @property
    def _wants_default_groups(self) -> bool:
        return bool(self._tool_options) and not re.search(" --no-(dev|default-groups)", self._tool_options)

    @property
    def _groups(self) -> set[str]:
        known = set(self.pyproject.get("dependency-groups", {}))
        default = self.uv.get("default-groups", ["dev"]) if self._wants_default_groups else []
        if default == "all" or " --all-groups" in self._tool_options:
            return known
        return known.intersection([*default, *re.findall(r" --group[ =](\S+)", self._tool_options)])

    def _git_tag(self) -> str | None:
        """The upload has no .git, so the machine is told the repository's latest tag."""
        build = [*self.pyproject.get("build-system", {}).get("requires", []), self.code.text("setup.py")]
        version_source = self.pyproject.get("tool", {}).get("pdm", {}).get("version", {}).get("source", "")
        if not _VERSION_FROM_GIT.search(" ".join([*build, version_source])):
            return None
        with contextlib.suppress(FileNotFoundError):
            command = ["git", "describe", "--tags", "--abbrev=0", "--match=*[0-9]*"]
            if tag := subprocess.run(command, cwd=self.code.folder, capture_output=True, text=True).stdout.strip():
                return tag
        return "v0.0.0"
