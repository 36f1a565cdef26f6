"""The edit loop beside the last release's: `.venv/bin/python -m benchmarks.edit_loop`."""

import os
import re
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.figures import in_turns, report
from tests.support import release
from tests.support.project import STACK, TPUSTACK, Project, eventually

TICK, EDITS, CHECKS, MOST = 60, 7, 21, 1.1


class Shell:
    """A user's shell in a project, after that project's own `tpustack env`."""

    def __init__(self, project: Project) -> None:
        self._project, self._env = project, os.environ | project.env
        exported = self.run("bash", "-c", f'eval "$({TPUSTACK} env)" && env -0')
        self._env = dict(entry.split("=", 1) for entry in exported.split("\0") if entry)

    def run(self, *command: str) -> str:
        done = subprocess.run(command, cwd=self._project.root, env=self._env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def deploy(self) -> None:
        self._project.file("code/requirements.txt", "six\n")
        self._project.write(run="bash train.sh", workdir="code", disk=None, waitFor="started", maxCost=100)
        self.run("pulumi", "--non-interactive", "stack", "init", STACK)
        self.until_first_line(0)

    def until_first_line(self, version: int) -> float:
        """From the start of `pulumi up`, by the time that the job prints."""
        self._project.file("code/train.sh", f"echo edit {version} at $(date +%s.%N)\nsleep 3600\n")
        started = time.time()
        self.run("pulumi", "--non-interactive", "up", "--yes", "--skip-preview", "-s", STACK)
        line = eventually(lambda: re.search(rf"edit {version} at (\S+)", self.run(TPUSTACK, "logs", "-s", STACK)))
        return float(line[1]) - started

    def check(self) -> None:
        self.run(TPUSTACK, "check", "-s", STACK)


def compare(name: str, seconds: dict[str, float]) -> None:
    times = f"{seconds['now']:.2f} s against {seconds['release']:.2f} s"
    report(f"{name}, over the release's ({times})", seconds["now"] / seconds["release"], most=MOST)


def main() -> None:
    os.environ["TPUSTACK_REHEARSAL_TICK"] = str(TICK)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or the release would be compiled at every start
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryDirectory() as source,
        release.ReleasedProject(Path(folder, "old"), release.extract(Path(source), release.LAST)) as old,
        Project.create(Path(folder, "new")) as new,
    ):
        sides = {"now": Shell(new), "release": Shell(old)}
        with ThreadPoolExecutor() as pool:  # a new stack mostly waits
            list(pool.map(Shell.deploy, sides.values()))
        edits = [{name: sides[name].until_first_line(version + 1) for name in sides} for version in range(EDITS)]
        medians = {name: statistics.median(each[name] for each in edits) for name in sides}
        compare("from an edit to the job's first line", medians)
        compare("a repeated check", in_turns({name: shell.check for name, shell in sides.items()}, CHECKS))


if __name__ == "__main__":
    main()
