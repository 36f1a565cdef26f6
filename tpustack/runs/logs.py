"""Reading hosts' logs as they grow."""

import contextlib
import threading
from collections.abc import Iterator
from typing import BinaryIO

from tpustack.cloud.api import ApiError
from tpustack.formatting import plain_text
from tpustack.record.buckets import WorkerFolder
from tpustack.runs.client import DeployedStack
from tpustack.spec.problems import BadInput


class LogReader:
    def __init__(self) -> None:
        self._read: dict[str, int] = {}

    def news(self, worker: WorkerFolder) -> Iterator[bytes]:
        """What this host has logged since the last call."""
        for part in worker.store.listing(worker.logs):
            start = self._read.get(part.name, 0)
            if part.size > start and (content := worker.store.read(part.name)[0]):
                self._read[part.name] = len(content)
                yield plain_text(content[start:].decode(errors="replace")).encode()


@contextlib.contextmanager
def following(deployed: DeployedStack, output: BinaryIO) -> Iterator[None]:
    """Print the logs of every host of the stack's runs, from before it is deployed until the block ends."""
    reader, done = LogReader(), threading.Event()

    def print_news() -> None:
        with contextlib.suppress(ApiError, BadInput):  # there is no bucket, or no run, yet
            for label, worker in _labelled_hosts(deployed):
                for text in reader.news(worker):
                    output.writelines(label.encode() + line for line in text.splitlines(keepends=True))
                    output.flush()

    def keep_printing() -> None:
        while not done.wait(deployed.connection.timeouts.tick / 2):
            print_news()
        print_news()

    printer = threading.Thread(target=keep_printing, daemon=True)
    printer.start()
    try:
        yield
    finally:
        done.set()
        printer.join()


def _labelled_hosts(deployed: DeployedStack) -> Iterator[tuple[str, WorkerFolder]]:
    ids, index = deployed.run_ids(), deployed.index()
    lone = {
        run_id: stage for run_id, stage in zip(index.runs, index.stages, strict=False) if index.stages.count(stage) == 1
    }
    for run_id in ids:
        folder = deployed.results.run(run_id)
        status = folder.status.get_or_none()
        for attempt in status.history.attempts if status else []:
            hosts = len(attempt.heard)
            for worker in range(hosts):
                label = f"{lone.get(run_id, run_id)} | " if len(ids) > 1 else ""
                label += f"worker {worker} | " if hosts > 1 else ""
                yield label, folder.worker(attempt.number, worker)
