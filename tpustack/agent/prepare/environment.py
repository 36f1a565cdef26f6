"""Builds the job's Python environment with uv, which also brings the Python."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tpustack.agent.host import home
from tpustack.agent.prepare import caches
from tpustack.agent.prepare.seal import Seal
from tpustack.agent.shell import Shell
from tpustack.recipes import frameworks, install
from tpustack.recipes.frameworks import Recipe
from tpustack.record.environment import Environment
from tpustack.record.plan import Job

UV = "0.13.15"
# With one of these variables, uv has been told where to get a Python.
_PYTHON_CHOICES = {"UV_PYTHON_INSTALL_DIR", "UV_PYTHON_PREFERENCE", "UV_PYTHON_DOWNLOADS", "UV_NO_MANAGED_PYTHON"}
# unattended-upgrades often holds the lock just after boot
APT = ["sudo", "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-y", "-o", "DPkg::Lock::Timeout=900"]


class Built(NamedTuple):
    folder: Path
    seal: Seal | None  # for an environment of the job's own, which is to be sealed after `setup`
    is_kept: bool  # it is the last run's


def install_apt(shell: Shell, packages: list[str]) -> None:
    note = home() / caches.APT_NOTE
    installed = note.read_text().split() if note.exists() else []
    if set(packages) <= set(installed):
        return
    for _ in range(5):  # the lock on the package lists is not covered by the time-out
        if not shell.run([*APT, "update"]):
            break
        shell.pause(10)
    shell.require("apt-get install", [*APT, "install", "--no-install-recommends", "--", *packages])
    note.write_text(" ".join([*installed, *packages]))


def find_uv(shell: Shell) -> str:
    pip, target = [sys.executable, "-m", "pip"], home() / "uv"
    for present in filter(None, (shutil.which("uv", path=path) for path in (shell.env["PATH"], str(target / "bin")))):
        if subprocess.run([present, "--version"], capture_output=True, text=True).stdout.split()[1:2] == [UV]:
            return present
    if subprocess.run([*pip, "--version"], capture_output=True).returncode:
        install_apt(shell, ["python3-pip"])
    shell.require("installing uv", [*pip, "install", "-q", "--only-binary=:all:", "--target", str(target), f"uv=={UV}"])
    return str(target / "bin" / "uv")


def build(shell: Shell, job: Job, kind: str) -> Built:
    """Creates the environment, and activates it in `shell`."""
    for name in (".bashrc", ".profile"):  # installers append to them, and scripts source them
        (home() / name).touch()
    uv, project = find_uv(shell), job.environment
    recipe = frameworks.recipe(job, kind, frameworks.is_like_a_machine())
    target = _folder(job, recipe, project, shell.cwd)
    target.parent.mkdir(parents=True, exist_ok=True)
    python, complete = target / "bin" / "python", target / "complete"
    seal = Seal(target, job, recipe, project, shell.cwd) if target == home() / "venv" else None
    with target.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        is_kept = complete.exists() and python.exists() and (seal is None or seal.take())
        if is_kept:
            shell.log.say("the environment is already on this machine")
            steps = install.steps(uv, job, recipe, project, target, shell.cwd) if seal or project.tools else ()
            for step in steps:
                if not step.only_packages or _may_be_stale(target, project):
                    _take(shell, step)
        else:
            shutil.rmtree(target, ignore_errors=True)
            if (project.git_tag or project.commits) and not shutil.which("git", path=shell.env["PATH"]):
                install_apt(shell, ["git"])
            _create(shell, uv, job, recipe, target)
            for step in install.steps(uv, job, recipe, project, target, shell.cwd):
                _take(shell, step)
            install.link_libpython(target)
            complete.touch()
    shell.env.update(VIRTUAL_ENV=str(target), PATH=f"{python.parent}:{Path(uv).parent}:{shell.env['PATH']}")
    if project.uv_project:  # `uv run` would build a second environment, without the accelerator's packages
        shell.env.update(UV_PROJECT_ENVIRONMENT=str(target), UV_NO_SYNC="1")
    return Built(target, seal, is_kept)


def _may_be_stale(target: Path, project: Environment) -> bool:
    """Whether its requirements may have changed unseen: they were not resolved, or some are folders of the code."""
    sources = [path.read_text("utf-8") for path in target.glob("lib/*/site-packages/*.dist-info/direct_url.json")]
    from_folders = sum('"file:' in each for each in sources)
    return from_folders > project.editable or bool(project.arguments and not project.resolved)


def _folder(job: Job, recipe: Recipe, project: Environment, work: Path) -> Path:
    """An environment that nothing will change is kept where a later job can use it too."""
    if not job.locks or project.arguments or project.editable or job.setup:
        return home() / "venv"
    locks = [(work / lock).read_bytes() for lock in job.locks]
    described = repr((recipe, job.packages, project.requirements, sorted(project.versions.items()), locks))
    cache = Path(os.environ.get("TPUSTACK_CACHE") or home() / ".cache")
    return cache / "environments" / hashlib.sha256(described.encode()).hexdigest()[:16]


def _create(shell: Shell, uv: str, job: Job, recipe: Recipe, target: Path) -> None:
    command = [uv, "venv", "-q", "--no-project", "--python", recipe.python, str(target)]
    if recipe.system_packages:
        command.append("--system-site-packages")
    elif not _PYTHON_CHOICES.intersection(shell.env):
        command.append("--managed-python")  # Ubuntu 22.04's own python3.11 is a release candidate
    shell.require(f"getting Python {recipe.python}", command)


def _take(shell: Shell, step: install.Step) -> None:
    if not step.if_failed:
        shell.require(step.what, step.command)
    elif shell.run(step.command):
        shell.log.say(f"{step.what} failed. {step.if_failed}")
