"""Kills Pulumi after each resource in turn; `up` or `destroy` must then end clean.

`.venv/bin/python -m benchmarks.kills [EVERY]` takes each resource, or each EVERY-th. The tests take two.
"""

import sys
import tempfile
from pathlib import Path

from tests.support.lifecycle import count_resources, kill_after
from tests.support.project import Project, make_template


def main(every: str = "1") -> None:
    with tempfile.TemporaryDirectory() as folder:
        total = count_resources(make_template(Path(folder)))
        for turn, count in enumerate(range(total, 0, -int(every))):
            finish = ("up", "destroy")[turn % 2]
            with Project.create(Path(folder, str(count))) as project:
                kill_after(project, count, finish)
            print(f"killed after resource {count} of {total}: {finish} ended clean", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
