"""Steps that the tests and benchmarks of a stack's life share."""

import itertools
import re
import signal
import time

import psutil

from tests.support.project import STACK, Project

# A job that notes its attempt, and runs until a file `go` appears on the disk.
HOLD = 'echo "$ATTEMPT" >> "$MODEL_DIR/seen.log"; until [ -e "$DATA_DIR/../../../go" ]; do sleep 0.2; done'


def assert_nothing_left(project, kept=("Bucket", "BucketObject", "Service")):
    assert not project.machines
    assert set(project.resources) - {"V2Vm", "Instance"} <= set(kept)
    assert [name for name in project.resources.get("Bucket", []) if "control" in name] == []
    project.expect_no_process()


def count_resources(root):
    return sum(map(len, Project(root).resources.values()))


def kill_after(project, count, finish):
    project.write()
    project.pulumi("stack", "init", STACK)
    project.conditions(outages=[{"pattern": "resources/create", "status": 503, "after": count}])
    engine = project.start("pulumi", "up", "--yes", "--skip-preview", "--non-interactive", "-s", STACK)
    created = (line for line in engine.stdout if re.search(r" gcp:\S+ \S+ created", line))
    assert len(list(itertools.islice(created, count))) == count
    time.sleep(2)  # the engine prints a step before it has stored it
    for process in [psutil.Process(engine.pid), *psutil.Process(engine.pid).children(recursive=True)]:
        try:
            process.send_signal(signal.SIGKILL)
        except psutil.NoSuchProcess:
            continue
    engine.communicate()
    project.conditions(outages=[])
    project.pulumi("cancel", "--yes", "-s", STACK)
    if finish == "up":
        project.up()
        assert project.status.state == "succeeded"
    else:
        project.destroy()
        assert_nothing_left(project)
