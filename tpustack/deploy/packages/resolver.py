"""Asks uv which versions a machine would install, without installing any."""

import contextlib
import functools
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import uv

from tpustack.deploy.packages import reach
from tpustack.deploy.packages.project import Project
from tpustack.deploy.packages.pythons import newest_patch
from tpustack.recipes import install
from tpustack.recipes.frameworks import Recipe
from tpustack.record.environment import Environment
from tpustack.record.plan import Job
from tpustack.spec import tokens

PLATFORM = "x86_64-manylinux_2_35"  # Ubuntu 22.04
MOST_SECONDS = 600
SHOWN_CHARACTERS = 1200
# Of this computer's variables for uv, only those count that say how to reach the packages.
_ACCESS = re.compile(r"UV_.*(INDEX|CACHE|HTTP|TLS|CERT|OFFLINE|INSECURE|KEYRING|FIND_LINKS|PYTHON_(INSTALL|DOWN)).*")
_SURE = re.compile(r"error: (No solution found|File not found|Couldn't parse|Unexpected|Requirements contain conflict)")
_ORIGIN = re.compile(r"(?m)^([\w.-]+).*\n +# from (\S+)")
_DOUBTFUL = re.compile(r"network was disabled|\b40[13] (Unauthorized|Forbidden)|Failed to (build|fetch|download)")


class Conflict(Exception):
    """The machine could not install these requirements either."""


class NoAnswer(Exception):
    """This computer cannot tell: it has no network or no access, or cannot build a package."""


@dataclass
class Solution:
    versions: dict[str, str] = field(default_factory=dict)
    commits: dict[str, str] = field(default_factory=dict)

    @property
    def names(self) -> set[str]:
        return {*self.versions, *self.commits}


def access_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _ACCESS.fullmatch(name)}


class Resolver(contextlib.ExitStack):
    """Works in a copy of the code, since building a package writes into its folder."""

    def __init__(self, project: Project, git_tag: str | None) -> None:
        super().__init__()
        self._project, self._git_tag = project, git_tag

    def resolve(
        self, job: Job, recipe: Recipe, wanted: Environment, preferred: dict[str, str], offline: bool = False
    ) -> Solution:
        """Raises Conflict or NoAnswer."""
        output = self._scratch / "versions.txt"
        output.write_text("\n".join(install.pins(preferred)))  # uv keeps what is in its output file, where it can
        command = [uv.find_uv_bin(), "pip", "compile", "--color=never", "--no-header", "--no-annotate"]
        command += [
            "--emit-index-annotation",
            "--no-strip-extras",
            "--python-platform",
            PLATFORM,
            "--python-version",
            newest_patch(recipe.python),
        ]
        command += ["--offline"] if offline else []
        if recipe.python.split(".")[:2] == list(map(str, sys.version_info[:2])) or not self._project.needs_all_files:
            command += ["--python", sys.executable]  # only a build needs the job's own Python
        command += [*install.compilable(install.arguments(job, recipe, wanted, self._scratch)), "-o", str(output)]
        try:
            done = self._run(command, _variables(job))
        except subprocess.TimeoutExpired:
            raise NoAnswer(f"uv gave no answer in {MOST_SECONDS // 60} minutes") from None
        if done.returncode:
            raise self._failure(done.stderr, job)
        text = output.read_text("utf-8")
        reach.check_origins(self._project, job, dict(_ORIGIN.findall(text)))
        return _parse(text)

    @functools.cached_property
    def _scratch(self) -> Path:
        scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="tpustack-resolve-"))).resolve()
        project = self._project
        project.code.copy(scratch / "work", None if project.needs_all_files else project.deciding_files)
        for command in install.tagging(self._git_tag) if self._git_tag else ():
            with contextlib.suppress(FileNotFoundError):  # without git, uv will say that it cannot build the project
                subprocess.run(command, cwd=scratch / "work", capture_output=True)
        return scratch

    def _run(self, command: list[str], env: dict[str, str]) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            command,
            cwd=self._scratch / "work",
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=MOST_SECONDS,
        )

    def _failure(self, printed: str, job: Job) -> Exception:
        error = printed[max(printed.find("error: "), 0) :]
        is_missing_file = f"Distribution not found at: {self._scratch.as_uri()}" in error
        lacks_secrets = self._project.uses_variables or any(name.startswith("UV_") for name in job.secrets)
        is_sure = (_SURE.match(error) or is_missing_file) and not _DOUBTFUL.search(error) and not lacks_secrets
        text = re.sub(r"error: (No solution found.*)?|cause: ", "", error.partition("\nhint:")[0] if is_sure else error)
        text = " ".join(re.sub(rf"(file://)?{re.escape(str(self._scratch))}/(work/)?", "", text).split())
        text = tokens.hidden(text)
        if is_sure:  # the conclusion, which names the requirements that clash, comes last
            return Conflict(text if len(text) <= SHOWN_CHARACTERS else f"...{text[-SHOWN_CHARACTERS:]}")
        return NoAnswer(text[: SHOWN_CHARACTERS // 4].rstrip("."))


def _variables(job: Job) -> dict[str, str]:
    others = {name: value for name, value in os.environ.items() if not name.startswith(("UV_", "VIRTUAL_ENV"))}
    of_the_job = {name: value for name, value in job.env.items() if re.match(r"UV_(?!.*_DIR$)", name)}
    return {**others, "UV_HTTP_RETRIES": "1", "GIT_TERMINAL_PROMPT": "0", **access_variables(), **of_the_job}


def _parse(text: str) -> Solution:
    """A local label such as `+cpu` is dropped, as it belongs to one index. So is a URL with credentials."""
    found = Solution()
    for line in text.splitlines():
        if pinned := re.match(r"([\w.-]+)(?:\[.*?\])?==([^\s+;]+)", line):
            found.versions[pinned[1]] = pinned[2]
        elif from_git := re.fullmatch(r"([\w.-]+)(?:\[.*?\])? @ git\+\w+://(git@)?[^@$/]*/[^$\s]*", line):
            found.commits[from_git[1]] = line
    return found
