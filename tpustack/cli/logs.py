import sys
import time
from typing import Annotated

import typer

from tpustack.cli.common import RunOption, StackOption, WorkerOption, exit_for, find_deployed, say
from tpustack.record.ledger import SUCCEEDED
from tpustack.runs.client import DeployedStack
from tpustack.runs.logs import LogReader
from tpustack.runs.views import RunView
from tpustack.spec.problems import BadInput


def logs(
    stack: StackOption = None,
    run: RunOption = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the run ends.")] = False,
    worker: WorkerOption = 0,
    attempt: Annotated[int | None, typer.Option(min=1, help="Only this attempt; by default all.")] = None,
) -> None:
    """Print a host's log. The logs of stages follow each other."""
    deployed = find_deployed(stack)
    stages = [*dict.fromkeys(deployed.index().stages)] if not run else []
    choices: list[str | None] = [*stages] or [run]
    for chosen in choices:
        if stages and chosen and len(deployed.run_ids(chosen)) > 1:
            say(f"The stage {chosen} is a sweep. Name one of its runs with --run.")
            raise typer.Exit
        view = _print_log(deployed, chosen, follow, worker, attempt)
        if view.status.state != SUCCEEDED:
            break
    raise exit_for([view] if follow else [])


def _print_log(deployed: DeployedStack, run: str | None, follow: bool, worker: int, attempt: int | None) -> RunView:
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
        time.sleep(min(deployed.connection.timeouts.poll, 1))
    if not printed:
        say(f"There is no log yet. The {f'stage {view.stage}' if view.stage else 'run'} is {view.line()}.")
    return view
