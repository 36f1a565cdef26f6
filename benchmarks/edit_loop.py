"""The edit loop beside the last release's: `.venv/bin/python -m benchmarks.edit_loop`."""

import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.figures import in_turns, report
from tests.support import release
from tests.support.project import STACK, TPUSTACK, Project, eventually

TICK, EDITS, CHECKS, MOST = 60, 5, 15, 1.1


def run(project: Project, *command: str) -> str:
    """Both sides start alike, without the `tpustack env` that a released project runs first."""
    process = Project.start(project, *command)
    out, err = process.communicate()
    assert process.returncode == 0, out + err
    return str(out)


def until_first_line(project: Project, version: int) -> float:
    """From the start of `pulumi up`, by the time that the job prints."""
    project.file("code/train.sh", f"echo edit {version} at $(date +%s.%N)\nsleep 3600\n")
    started = time.time()
    run(project, "pulumi", "--non-interactive", "up", "--yes", "--skip-preview", "-s", STACK)
    line = eventually(lambda: re.search(rf"edit {version} at (\S+)", run(project, TPUSTACK, "logs", "-s", STACK)))
    return float(line[1]) - started


def check(project: Project) -> None:
    command = [TPUSTACK, "check", "-s", STACK]
    subprocess.run(command, cwd=project.root, env=os.environ | project.env, check=True, capture_output=True)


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
        sides = {"now": new, "release": old}
        for project in sides.values():
            project.file("code/requirements.txt", "six\n")
            project.write(run="bash train.sh", workdir="code", disk=None, waitFor="started", maxCost=100)
            run(project, "pulumi", "--non-interactive", "stack", "init", STACK)
            until_first_line(project, 0)
        edits = [{name: until_first_line(sides[name], version + 1) for name in sides} for version in range(EDITS)]
        medians = {name: statistics.median(each[name] for each in edits) for name in sides}
        compare("from an edit to the job's first line", medians)
        compare("a repeated check", in_turns({"now": lambda: check(new), "release": lambda: check(old)}, CHECKS))


if __name__ == "__main__":
    main()
