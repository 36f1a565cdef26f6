"""A job that saves in random ways, and notes in a journal every state that its folder has.

`random_job.py SEED HOST JOURNAL HOSTS PAUSE`. Once all hosts have saved, they pause for PAUSE seconds, or not at all if
that is 0. Its files have names of its own, apart from `shard` and `same`, which every host writes.
"""

import itertools
import json
import mmap
import os
import random
import shutil
import sqlite3
import sys
import time
import zlib
from pathlib import Path

NAMES = ["a", "step_1", "step_20", "x.tmp", "latest", "best.pt", "é 日", "log", "events.tfevents", "0", ".hidden"]
STREAMS = ("-stream", "-base.db", "-mapped")
STALL = 0.8  # longer than the test's pause after a save


def state_of(folder, host):
    """That host's files, apart from its logs, its database and its mapped file."""
    found = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if name in ("shard", "same") or (name.startswith(host) and not name[1:].startswith(STREAMS)):
            content = path.read_bytes() if path.is_file() and not path.is_symlink() else None
            shape = f"-> {path.readlink()}" if path.is_symlink() else "folder"
            found[name] = shape if content is None else [len(content), zlib.crc32(content)]
    return found


class Job:
    def __init__(self, seed, host, journal):
        self.choose, self.host, self.journal = random.Random(f"{seed} {host}"), host, open(journal, "a", buffering=1)  # noqa: PTH123, SIM115
        self.step, self.rows, self.mapped, self.folders = 0, 0, 0, []
        self.log = Path(f"{host}-stream").open("ab", buffering=0)  # noqa: SIM115
        self.database = sqlite3.connect(f"{host}-base.db")
        mode = self.choose.choice(["wal", "delete"])
        self.database.executescript(f"pragma synchronous=off; pragma journal_mode={mode}; create table t(x)")
        with Path(f"{host}-mapped").open("w+b") as file:
            file.truncate(8192)
            self.array = mmap.mmap(file.fileno(), 8192)

    def note(self, phase="saving"):
        """Just after each change."""
        entry = {"at": time.time(), "step": self.step, "phase": phase, "rows": self.rows, "mapped": self.mapped}
        print(json.dumps({**entry, "files": state_of(Path(), self.host)}), file=self.journal)
        time.sleep(self.choose.random() / 100)

    def write(self, path, content=None, may_stall=False):
        content = content or self.choose.randbytes(self.choose.choice([10, 5000, 1_100_000]))
        with Path(path).open("wb", buffering=0) as file:
            self.note("writing")
            file.write(content[: len(content) // 2])
            self.note("writing")
            time.sleep(STALL if may_stall and self.choose.random() < 0.15 else 0)
            file.write(content[len(content) // 2 :])
        self.note()

    def save(self, may_stall):
        for way in self.choose.sample(["in place", "renamed", "folder", "pointer", "link"], 3):
            name = f"{self.host}{way[0]}{self.choose.choice(NAMES[:3])}"
            if way == "in place":
                self.write(name, may_stall=may_stall)
            elif way == "renamed":
                self.write(f"{name}.new")
                Path(f"{name}.new").rename(name)
            elif way == "folder":
                self._save_folder()
            elif way == "pointer":
                self.write(name, repr(self.folders[-1:]).encode() + b"\n")
            else:
                Path(name).unlink(missing_ok=True)
                self.note()
                Path(name).symlink_to(self.folders[-1] if self.folders else "nothing")
            self.note()

    def _save_folder(self):
        folder = Path(f"{self.host}{self.choose.choice(NAMES)}{self.step}")
        folder.mkdir()
        self.note()
        self.write(folder / "INCOMPLETE", b"xx")
        for name in self.choose.sample(NAMES, self.choose.randint(1, 3)):
            self.write(folder / name)
        (folder / "INCOMPLETE").unlink()
        self.folders.append(folder)
        self.note()
        if len(self.folders) > 1:
            for path in list(self.folders[0].iterdir()):
                path.unlink()
                self.note()
            shutil.rmtree(self.folders.pop(0))

    def work(self):
        """What goes on between two saves."""
        self.log.write(b"\0\1")
        with Path(f"{self.host}-stream.txt").open("a") as log:
            print(self.step, file=log)
        self.database.execute("insert into t values(?)", (os.urandom(2000),))
        self.database.commit()
        self.rows += 1
        self.note("resting")
        self.mapped += 1
        self.array[5000:5004] = self.mapped.to_bytes(4)
        self.note("resting")


def main(seed, host, journal, hosts, pause):
    job, pause, barrier = Job(seed, host, journal), float(pause), Path(journal).parent
    job.note("resting")
    for job.step in itertools.count():
        if job.step:
            job.save(may_stall=bool(pause))
        if job.step and pause:
            job.write("shard")
            job.write("same", random.Random(job.step).randbytes(1_100_000))
        job.work()
        (barrier / f"saved-{seed}-{job.step}-{host}").touch()
        while pause and len(list(barrier.glob(f"saved-{seed}-{job.step}-*"))) < int(hosts):
            time.sleep(0.02)
        until = time.time() + (pause if job.step else 0)
        while time.time() < until:
            job.work()
            time.sleep(0.15)


if __name__ == "__main__":
    main(*sys.argv[1:])
