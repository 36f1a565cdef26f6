"""Kills Pulumi after each resource in turn: `.venv/bin/python -m benchmarks.kills [first|changes] [EVERY]`.

After a first `up` was killed, `up` or `destroy` must end clean. After an `up` that changes a live stack was killed, the
machine must still be under a backstop, and `status`, `stop` and `destroy` must work. The tests take a few of the steps.
"""

import itertools
import sys
import tempfile
from pathlib import Path

from tests.support.lifecycle import CHANGES, count_resources, kill_a_change, kill_after
from tests.support.project import Project, make_template


def first(folder: Path, every: int) -> None:
    total = count_resources(make_template(folder))
    for turn, count in enumerate(range(total, 0, -every)):
        finish = ("up", "destroy")[turn % 2]
        with Project.create(folder / str(count)) as project:
            kill_after(project, count, finish)
        print(f"killed after resource {count} of {total}: {finish} ended clean", flush=True)


def changes(folder: Path, every: int) -> None:
    for change in CHANGES:
        for count in itertools.count(1, every):
            with Project.copy(make_template(folder), folder / f"{change}-{count}") as project:
                if not kill_a_change(project, change, count):
                    break
            print(f"a change of {change}, killed after step {count}: the limits held", flush=True)


def main(part: str = "", every: str = "1") -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, run in (("first", first), ("changes", changes)):
            if part in ("", name):
                run(Path(folder), int(every))


if __name__ == "__main__":
    main(*sys.argv[1:])
