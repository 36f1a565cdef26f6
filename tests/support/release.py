"""An earlier release, taken from git's history and run on this environment's libraries."""

import subprocess
from pathlib import Path

import pytest

from tests.support.project import TPUSTACK, Project

FIRST, LAST = "c9ea74d", "3152391"
CHECKOUT = Path(__file__).resolve().parents[2]


def extract(folder, commit):
    archive = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"the release {commit} is not in this clone's history; run `git fetch --unshallow`")
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


class ReleasedProject(Project):
    """A project that the release made, and in which every command is the release's."""

    def __init__(self, root, source):
        super().__init__(root)
        self.env = {"PYTHONPATH": str(source)}
        self.root.mkdir()
        super().start(TPUSTACK, "init", self.root).communicate()

    def start(self, *command):
        return super().start("bash", "-c", f'eval "$({TPUSTACK} env)" && exec "$@"', "-", *command)

    def upgraded(self):
        return Project(self.root)
