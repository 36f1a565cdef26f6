"""An edit and a next stage on a warm machine, with the real tick: `.venv/bin/python -m benchmarks.warm_machine`."""

import itertools
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.edit_loop import Shell
from benchmarks.figures import report
from tests.support.project import STACK, Project

TICK, EDITS = 60, 3
MARK = "echo mark $(date +%s.%N)"


def unchanged(project: Project) -> float:
    started = time.time()
    project.up()
    return time.time() - started


def between_runs(project: Project) -> float:
    """The longest time from one job's end to the next one's start, over two stages of which the last is a sweep."""
    job = f"{MARK}; echo $PARAMS; sleep 2; {MARK}"
    stages = {"first": {}, "second": {"after": "first", "sweep": {"seed": [1, 2]}, "maxParallel": 1}}
    project.write(run=job, workdir="code", stages=stages, disk=None)
    project.up()
    machines = {view.as_json()["machine"] for view in project.stack.views(project.stack.run_ids())}
    assert len(machines) == 1, "the runs did not share a machine"
    logs = "".join(project.cli("logs", "--run", run_id).out for run_id in project.stack.run_ids())
    times = sorted(map(float, re.findall(r"^mark (\S+)", logs, re.M)))
    return max(start - end for end, start in list(itertools.pairwise(times))[1::2])


def main() -> None:
    os.environ["TPUSTACK_REHEARSAL_TICK"] = str(TICK)
    with tempfile.TemporaryDirectory() as folder, Project.create(Path(folder, "project")) as project:
        project.write(run="bash train.sh", workdir="code", disk=None, waitFor="started")
        shell = Shell(project)
        shell.run("pulumi", "--non-interactive", "stack", "init", STACK)
        report("seconds to the first line, from nothing", shell.until_first_line(0))
        rounds = [(shell.until_first_line(version + 1), unchanged(project)) for version in range(EDITS)]
        edit, same = map(statistics.median, zip(*rounds, strict=True))
        report("seconds from `pulumi up` after an edit to the first line", edit, most=15)
        report("seconds of an `up` that changes nothing", same)
        report("the edit, relative to that", edit / same, most=1.5)
        report("ticks between two runs on one machine, at worst", between_runs(project) / TICK, most=1)


if __name__ == "__main__":
    main()
