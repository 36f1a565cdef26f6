"""The agent's saver on a bucket and a folder, with real job processes but no machine."""

import os
import sys
import threading
import time

from tpustack.agent.report.log import Log
from tpustack.agent.saving.notes import Notes
from tpustack.agent.saving.saver import Saver, Setup
from tpustack.agent.saving.writers import JobWatch
from tpustack.agent.shell import Shell, Stopped
from tpustack.cloud.api import Api, send
from tpustack.cloud.storage import Store
from tpustack.record.buckets import Results


class SavingHost:
    """One host in one attempt. It has restored its folder by the time that it is made."""

    def __init__(self, store, root, attempt=1, worker=0, run="r", folder=None, transport=send, **setup):
        store = Store(Api(store.api.credentials, store.api.endpoint, transport=transport), store.bucket)
        self.run = Results(store).run(run)
        self.folder = folder or root / f"{run}-{attempt}-{worker}" / "model"
        self.log, self.watch, self.stop = Log(self.run.worker(attempt, worker)), JobWatch(), threading.Event()
        setup = Setup(self.run, attempt, self.folder, worker, **{"interval": 1, "patience": 60, **setup})
        self.saver = Saver(setup, self.watch, Notes(self.log.say, self.log.warn), time.sleep)
        self.saver.take_over()
        self.saver.restore(lambda: None, lambda done, total: None)
        self.saver.begin()
        self.code, self._job = None, None

    def write(self, files):
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self

    def save(self):
        """Until nothing waits for a rest."""
        self.saver.save()
        if self.saver.changes.recent or self.saver.changes.unfinished:
            time.sleep(1)
            self.saver.save()
        return self

    def succeed(self):
        self.saver.upload_results()
        self.saver.wait_for_others(lambda: None)
        self.saver.complete()
        return self

    def start(self, *command, env=None):
        shell = Shell(self.log, self.stop, self.folder, {**os.environ, "MODEL_DIR": str(self.folder), **(env or {})})

        def run():
            try:
                self.code = shell.run(list(map(str, command)), watch=self.watch)
            except Stopped:
                self.code = "stopped"

        self._job = threading.Thread(target=run, daemon=True)
        self._job.start()
        return self

    def python(self, program):
        return self.start(sys.executable, "-S", "-u", "-c", program)

    def until_printed(self, word, seconds=120):
        deadline = time.time() + seconds
        while word not in self.log.tail():
            assert time.time() < deadline and (self._job.is_alive() or word in self.log.tail()), self.log.tail()
            time.sleep(0.01)
        return self

    def wait(self):
        self._job.join()
        return self

    def preempt(self):
        self.stop.set()
        self.wait().saver.save_last()
        return self

    @property
    def files(self):
        paths = (path for path in self.folder.rglob("*") if path.is_file())
        return {path.relative_to(self.folder).as_posix(): path.read_bytes() for path in paths}

    @property
    def shown(self):
        """What `model/` holds in the bucket."""
        store = self.run.store
        return {name: store.read(item.name)[0] for name, item in store.tree(self.run.model).items()}


def described(folder):
    """Everything that must come back: each path's kind, mode, time and content or target."""
    found = {}
    for path in folder.rglob("*"):
        status = path.lstat()
        content = path.readlink() if path.is_symlink() else path.read_bytes() if path.is_file() else None
        found[path.relative_to(folder).as_posix()] = (status.st_mode, status.st_mtime_ns, content)
    return found
