"""Projects as their authors lay them out, installed by the real agent."""

import subprocess
import sys

import pytest
import uv

from tests.support.package_index import PackageIndex
from tests.support.project import STACK, eventually
from tpustack.deploy.requests import prepare
from tpustack.recipes import frameworks, install
from tpustack.record.environment import Environment
from tpustack.record.plan import Job
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile

VERSIONED_BY_GIT = """
[project]
name = "demo"
dynamic = ["version"]
requires-python = ">=3.11"
dependencies = ["six"]
[dependency-groups]
dev = ["iniconfig"]
[build-system]
requires = ["setuptools", "setuptools-scm"]
build-backend = "setuptools.build_meta"
[tool.setuptools_scm]
"""
SHOW = """
import importlib.metadata, os, sys, demo, iniconfig, six
print("found", importlib.metadata.version("demo"), six.__version__, sys.prefix == os.environ["VIRTUAL_ENV"])
"""
NOT_A_PACKAGE = """
[tool.poetry]
name = "scripts"
version = "1"
[tool.poetry.dependencies]
six = "~1.15"
[build-system]
requires = ["poetry-core"]
build-backend = "poetry.core.masonry.api"
"""


def test_a_locked_package_with_its_version_in_git_runs_through_uv_run_in_a_login_shell(deployed):
    deployed.file("code/pyproject.toml", VERSIONED_BY_GIT)
    deployed.file("code/src/demo/__init__.py")
    deployed.file("code/show.py", SHOW)
    (deployed.root / "code/logs").mkdir()
    git = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a && git tag v1.2.3"
    subprocess.run(git, shell=True, cwd=deployed.root / "code", check=True)
    subprocess.run([uv.find_uv_bin(), "lock", "-q", "-P", "six==1.15.0"], cwd=deployed.root / "code", check=True)
    run = 'source ~/.bashrc; uv run show.py > logs/out; cat logs/out; echo "user $USER"; test ! -e .venv'
    deployed.submit(workdir="code", run=run).ends("succeeded")
    assert "found 1.2.3 1.15.0 True\nuser tpustack\n" in deployed.log()


def test_a_poetry_project_that_is_no_package_gets_its_requirements(deployed):
    deployed.file("code/pyproject.toml", NOT_A_PACKAGE)
    deployed.submit(workdir="code", run="python -c 'import six; print(\"six\", six.__version__)'").ends("succeeded")
    assert "six 1.15.0\n" in deployed.log()
    assert "installing the project as a package failed" in deployed.log()


def test_a_new_release_changes_neither_the_plan_nor_a_later_attempt(deployed, tmp_path, monkeypatch):
    index = PackageIndex(tmp_path / "index").use(monkeypatch, tmp_path)
    deployed.file("code/requirements.txt", "six")
    run = """python -c 'import six; print("six", six.__version__)'; [ "$ATTEMPT" = 2 ] || sleep 300"""
    deployed.submit(workdir="code", run=run).until("running")
    eventually(lambda: "six 1.16.0" in deployed.log(1))
    index.publish("six", "1.17.0")
    deployed.conditions(strike="preempt")
    deployed.ends("succeeded")
    assert "six 1.16.0" in deployed.log(2)

    monkeypatch.setenv("TPUSTACK_CACHE", str(tmp_path / "a colleague's cache"))
    stack = load(stackfile.read_stack(deployed.root, STACK))
    assert prepare(stack, deployed.cloud, print).requests == deployed.stack.control.plan.get().runs
    assert prepare(stack, None, print).requests[0].job.environment.versions["six"] == "1.17.0"


@pytest.mark.parametrize(("pinned", "installed"), [("1.15.0", "1.15.0"), ("1.15.5", "1.16.0")])
def test_a_computer_unlike_a_machine_keeps_the_versions_that_it_has(tmp_path, monkeypatch, pinned, installed):
    PackageIndex(tmp_path / "index").use(monkeypatch, tmp_path)
    monkeypatch.setattr(frameworks, "is_like_a_machine", lambda: False)
    tool, target = uv.find_uv_bin(), tmp_path / "my venv"
    subprocess.run([tool, "venv", "-q", "--python", sys.executable, target], check=True)
    project, job = Environment(requirements=["six"], versions={"six": pinned}), Job("true", None, "tpu", 1)
    for step in install.steps(tool, job, frameworks.recipe(job, "cpu"), project, target, tmp_path):
        subprocess.run(step.command, cwd=tmp_path, check=True)
    assert list(target.glob(f"lib/*/site-packages/six-{installed}.dist-info"))
