import sys
import time
from typing import Annotated

import typer

from tpustack.cli.common import RunOption, StackOption, WorkerOption, exit_for, find_deployed, say
from tpustack.runs.logs import LogReader
from tpustack.spec.problems import BadInput


def logs(
    stack: StackOption = None,
    run: RunOption = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the run ends.")] = False,
    worker: WorkerOption = 0,
    attempt: Annotated[int | None, typer.Option(min=1, help="Only this attempt; by default all.")] = None,
) -> None:
    """Print a host's log."""
    deployed = find_deployed(stack)
    run_id, folder = deployed.folder(run)
    reader = LogReader()
    printed: set[int] = set()
    first = attempt or 1
    label = " (rehearsal)" if deployed.stack.local else ""
    while True:
        view = deployed.view(run_id)
        attempts = view.status.history.attempts
        if attempts and (worker >= max(each.hosts for each in attempts) or (first > len(attempts) and not follow)):
            raise BadInput(f"Run {run_id} has {len(attempts)} attempt(s), on {attempts[-1].hosts} host(s) from 0.")
        for number in range(first, (attempt or len(attempts)) + 1):
            for text in reader.news(folder.worker(number, worker)):
                if number not in printed:
                    say(f"--- {run_id}, attempt {number}, worker {worker}{label} ---")
                    printed.add(number)
                sys.stdout.buffer.write(text)
                sys.stdout.flush()
        if not follow or view.status.settled:
            break
        first = attempt or max(len(attempts), 1)
        time.sleep(deployed.connection.timeouts.poll)
    if not printed:
        say(f"There is no log yet. The run is {view.line()}.")
    raise exit_for([view] if follow else [])
