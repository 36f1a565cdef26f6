import sys
import time
from typing import Annotated

import typer

from tpustack.cli.common import RunOption, StackOption, WorkerOption, exit_for, find_deployed, say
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
    printed: dict[str, int] = {}
    first = attempt or 1
    label = " (rehearsal)" if deployed.stack.local else ""
    while True:
        view = deployed.view(run_id)
        attempts = view.status.history.attempts
        if attempts and (worker >= max(len(each.heard) for each in attempts) or (first > len(attempts) and not follow)):
            raise BadInput(f"Run {run_id} has {len(attempts)} attempt(s), on {len(attempts[-1].heard)} host(s) from 0.")
        for number in range(first, (attempt or len(attempts)) + 1):
            for index, part in enumerate(folder.store.objects(folder.worker(number, worker).logs)):
                if index == 0 and part.name not in printed:
                    say(f"--- {run_id}, attempt {number}, worker {worker}{label} ---")
                if part.size > printed.setdefault(part.name, 0):
                    content = folder.store.read(part.name)[0] or b""
                    sys.stdout.buffer.write(content[printed[part.name] :])
                    sys.stdout.flush()
                    printed[part.name] = len(content)
        if not follow or view.status.settled:
            break
        first = attempt or max(len(attempts), 1)
        time.sleep(deployed.connection.timeouts.poll)
    if not printed:
        say(f"There is no log yet. The run is {view.line()}.")
    raise exit_for([view] if follow else [])
