"""Draws the README's picture: `make picture`. It rehearses MNIST, preempts the machine, and runs `tpustack plot`."""

import tempfile
from pathlib import Path

from tests.support.project import STACK, Project, eventually

PICTURE = Path(__file__).resolve().with_name("preempted.png")
PARAMS = {"model": "cnn", "epochs": 15, "learning_rate": 0.0005, "checkpoint_seconds": 3}
PREEMPT_AT_STEP = 100


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Project.create(Path(folder, "project")) as project:
        job = {"run": None, "workload": "mnist", "data": "sample://mnist", "params": PARAMS}
        project.write(**job, accelerator="v5e-1", spot=True, disk=None, waitFor="started")
        project.pulumi("stack", "init", STACK)
        project.up()
        stack, run_id = project.stack, project.status.id
        eventually(lambda: stack.view(run_id).metrics.get("step", 0) >= PREEMPT_AT_STEP)
        project.conditions(strike="preempt")
        status = project.ends("succeeded")
        assert status.attempts == 2, "the job ended before it was preempted"
        print(project.cli("plot", PICTURE, "--metric", "loss", "--metric", "test_accuracy").out)
        print(project.cli("status").out)


if __name__ == "__main__":
    main()
