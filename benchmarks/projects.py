"""What `check` costs for a project with requirements, and for one beside many ignored files."""

import itertools
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import uv

from benchmarks.edit_loop import Shell
from benchmarks.figures import in_turns, report
from tests.support import release
from tests.support.project import STACK, TPUSTACK, Project
from tpustack.deploy.code.listing import list_code
from tpustack.deploy.packages.resolver import PLATFORM
from tpustack.deploy.requests import prepare
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile

REQUIREMENTS = "jax[tpu]\nflax\noptax\norbax-checkpoint\ntransformers\n"
FILES, IGNORED, PER_FOLDER = 20_000, 200_000, 100


def furnish(project: Project) -> Project:
    project.file("code/requirements.txt", REQUIREMENTS)
    project.write(workdir="code", disk=None)
    return project


def repeated(folder: Path) -> None:
    (folder / "release").mkdir()
    old = furnish(release.ReleasedProject(folder / "old", release.extract(folder / "release", release.LAST)))
    new = furnish(Project.create(folder / "new"))
    for project in (old, new):
        project.pulumi("stack", "init", STACK)

    shells = {"now": Shell(new), "release": Shell(old)}
    for name, program, rounds in (("check", TPUSTACK, 9), ("preview", "pulumi", 3)):
        commands = {side: partial(shell.run, program, name, "-s", STACK) for side, shell in shells.items()}
        seconds = in_turns(commands, rounds)
        times = f"{seconds['now']:.2f} s against {seconds['release']:.2f} s"
        report(f"a repeated {name} over the release's ({times})", seconds["now"] / seconds["release"], most=1.1)
    for project in (old, new):
        project.expect_no_process()


def first_resolution(folder: Path) -> None:
    """Each round starts with empty caches."""
    project, caches = furnish(Project.create(folder / "first")), (folder / f"cache-{n}" for n in itertools.count())
    stack = load(stackfile.read_stack(project.root, STACK))

    def empty_caches() -> None:
        cache = next(caches)
        os.environ.update(TPUSTACK_CACHE=str(cache), UV_CACHE_DIR=str(cache / "uv"))

    def ours() -> None:
        empty_caches()
        environment = prepare(stack, None, lambda _: None).requests[0].job.environment
        assert environment and environment.resolved

    def bare() -> None:
        empty_caches()
        command = [uv.find_uv_bin(), "pip", "compile", "code/requirements.txt", "--python-platform", PLATFORM]
        subprocess.run([*command, "--excludes", "left-out.txt"], cwd=project.root, check=True, capture_output=True)

    project.file("left-out.txt", "libtpu\n")  # not every index has it
    seconds = in_turns({"ours": ours, "bare": bare}, 3)
    times = f"{seconds['ours']:.2f} s against {seconds['bare']:.2f} s"
    report(f"the first resolution over uv's alone ({times})", seconds["ours"] / seconds["bare"], most=1.5)


def listing(folder: Path) -> None:
    def fill(top: Path, count: int, name: str, per_folder: int) -> None:
        for first in range(0, count, per_folder):
            (inner := top / str(first // per_folder)).mkdir(parents=True, exist_ok=True)
            (inner / name.format(0)).touch()
            for number in range(1, per_folder):
                os.link(inner / name.format(0), inner / name.format(number))

    tops = {name: folder / name for name in ("alone", "in one folder", "among the code")}
    for top in tops.values():
        fill(top / "src", FILES, "{}.py", PER_FOLDER)
        (top / "src/0/0.py").unlink()  # .gitignore takes its place in the count
        (top / ".gitignore").write_text("outputs/\n*.log\n")
        subprocess.run("git init -q && git add .", shell=True, cwd=top, check=True)
    fill(tops["in one folder"] / "outputs", IGNORED, "{}.bin", 1000)
    fill(tops["among the code"] / "src", IGNORED, "{}.log", IGNORED * PER_FOLDER // FILES)

    def lists(top: Path) -> None:
        assert len(list_code(top, {}, top).files) == FILES

    seconds = in_turns({name: lambda top=top: lists(top) for name, top in tops.items()}, 5)
    for name in ("in one folder", "among the code"):
        times = f"{seconds[name]:.2f} s against {seconds['alone']:.2f} s"
        report(f"listing with ignored files {name} over without ({times})", seconds[name] / seconds["alone"], most=2)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        repeated(Path(folder))
        listing(Path(folder))
        first_resolution(Path(folder))


if __name__ == "__main__":
    main()
