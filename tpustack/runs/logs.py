"""Reading hosts' logs as they grow."""

import contextlib
import itertools
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from tpustack.cloud.api import ApiError
from tpustack.formatting import plain_text
from tpustack.record.buckets import WorkerFolder
from tpustack.record.ledger import SUCCEEDED
from tpustack.runs.client import DeployedStack
from tpustack.runs.standing import by_stage
from tpustack.runs.views import RunView
from tpustack.spec.problems import BadInput
from tpustack.workspace.progress import Say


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

    def skip_to_tail(self, workers: list[WorkerFolder], count: int) -> None:
        """Count all but the last lines of these logs as read. Only the parts that hold those lines are fetched."""
        for worker in reversed(workers):
            for part in reversed(list(worker.store.listing(worker.logs))):
                self._read[part.name] = part.size
                if count:
                    lines = (worker.store.read(part.name)[0] or b"").splitlines(keepends=True)
                    self._read[part.name] = sum(map(len, lines[:-count]))
                    count = max(count - len(lines), 0)


def first_lines_of_job(worker: WorkerFolder, count: int) -> list[str]:
    lines = (line for text in LogReader().news(worker) for line in text.decode().splitlines())
    after_setup = itertools.dropwhile(lambda line: line != "[tpustack] running the job", lines)
    own = (line for line in after_setup if line.strip() and not line.startswith("[tpustack] "))
    return list(itertools.islice(own, count))


@dataclass(frozen=True)
class LogChoice:
    worker: int = 0
    attempt: int | None = None  # None: all
    tail: int | None = None  # how many of the lines so far
    follow: bool = False

    def __post_init__(self) -> None:
        if self.worker < 0 or (self.tail or 0) < 0 or (self.attempt is not None and self.attempt < 1):
            raise BadInput("`worker` and `tail` count from 0, and `attempt` counts from 1.")


def copy_logs(deployed: DeployedStack, run: str | None, choice: LogChoice, output: BinaryIO, say: Say) -> list[RunView]:
    """One run's log, or those of several stages after each other. Returns the runs that it reached."""
    named = deployed.run_ids(run)
    stages = by_stage(deployed.views(named)) if len(named) > 1 else {}
    views = []
    for ids in [[view.status.id for view in own] for own in stages.values()] or [named]:
        if len(stages) > 1 and len(ids) > 1:
            say(f"The stage {deployed.view(ids[0]).stage} is a sweep. Name one of its runs with --run.")
            continue
        views.append(_copy_log(deployed, deployed.only(ids), choice, output, say))
        if views[-1].status.state != SUCCEEDED:
            break
    return views


def _copy_log(deployed: DeployedStack, run_id: str, choice: LogChoice, output: BinaryIO, say: Say) -> RunView:
    folder, reader, worker = deployed.results.run(run_id), LogReader(), choice.worker
    printed: set[int] = set()
    first, tail = choice.attempt or 1, choice.tail
    label = " (rehearsal)" if deployed.stack.local else ""
    while True:
        view = deployed.view(run_id)
        attempts = view.status.history.attempts
        is_too_late = first > len(attempts) and not choice.follow
        if attempts and (worker >= max(each.hosts for each in attempts) or is_too_late):
            raise BadInput(f"Run {run_id} has {len(attempts)} attempt(s), on {attempts[-1].hosts} host(s) from 0.")
        logs = {number: folder.worker(number, worker) for number in range(first, (choice.attempt or len(attempts)) + 1)}
        if tail is not None:
            reader.skip_to_tail(list(logs.values()), tail)
        for number, log in logs.items():
            for text in reader.news(log):
                if number not in printed:
                    say(f"--- {run_id}, attempt {number}, worker {worker}{label} ---")
                    printed.add(number)
                output.write(text)
                output.flush()
        if not choice.follow or view.status.settled:
            break
        first, tail = choice.attempt or max(len(attempts), 1), None
        time.sleep(min(deployed.connection.timeouts.poll, 1))
    if not printed and choice.tail != 0:
        say(f"There is no log yet. The {f'stage {view.stage}' if view.stage else 'run'} is {view.line()}.")
    return view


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
