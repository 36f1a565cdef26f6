import contextlib
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from tpustack.cli.common import RUN_FAILED, FileArgument, JsonOption, StackOption, exit_for, say, stack_or_example
from tpustack.cli.printing import print_json, print_status
from tpustack.cli.up import up_and_wait
from tpustack.formatting import plain_line
from tpustack.record.ledger import SUCCEEDED
from tpustack.rehearsal import faults
from tpustack.rehearsal.provider import seed_resources
from tpustack.runs.client import DeployedStack
from tpustack.runs.download import places, pull_run
from tpustack.runs.logs import LogReader, first_lines_of_job, following
from tpustack.runs.views import RunView
from tpustack.spec.experiment import WEBHOOK_VARIABLE
from tpustack.spec.loading import load
from tpustack.spec.parsing.stackfile import StackFile
from tpustack.supervisor.notify import outbox
from tpustack.workspace import folders, pulumi_cli, rehearsal_process
from tpustack.workspace.connection import connect

PROGRAM = """\
from pathlib import Path

from tpustack.components.program import main
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile

main(load(stackfile.read_file(Path({path!r}), Path({root!r})), {mode!r}))
"""
FAULT_HELP = (
    "KIND@TIME, from the job's start, or KIND@checkpoint, just after its first save; each applies to the next attempt. "
    + "; ".join(f"`{kind}`: {effect}" for kind, effect in faults.KINDS.items())
)

SHOWN_LINES = 10
SHORTENED = "This rehearsal was shortened, so its scores mean nothing. Use --full to run the whole job."


def rehearse(
    file: FileArgument = None,
    stack: StackOption = None,
    full: Annotated[bool, typer.Option("--full", help="Run the whole job, without shortening it.")] = False,
    fault: Annotated[list[str] | None, typer.Option(help=FAULT_HELP)] = None,
    unavailable: Annotated[
        list[str] | None,
        typer.Option(metavar="ZONE[/ACCELERATOR]", help="This has no capacity during the rehearsal; may be repeated."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Pull the results, and the log, into this folder.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Print the job's log as it comes.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Run any stack file on this computer, through the real `pulumi up`. Its own file and state are left alone."""
    wanted, mode = [faults.parse(text) for text in fault or []], "full" if full else "quick"
    experiment = load(stack_or_example(file or stack), mode)
    empty = faults.parse_unavailable(unavailable or [], experiment)
    if not experiment.has_job:
        say(f"{experiment.file.path.name} has no job, so only its resources are rehearsed.")
    if out:
        out.mkdir(parents=True, exist_ok=True)
    is_shortened = experiment.quick and any(run.builtin for run in experiment.runs)
    warnings = [SHORTENED] if is_shortened else []
    with _scratch_project(experiment.file, mode) as root:
        pulumi = pulumi_cli.Pulumi(root, isolated=True, scratch=True)
        pulumi.select("rehearsal")
        deployed = DeployedStack(experiment, connect(local=True, root=root))
        seed_resources.create_existing(experiment, deployed.connection)
        cloud = deployed.connection.api
        conditions = {"faults": [vars(each) for each in wanted], "machines": {"refusals": empty}}
        cloud.call("POST", "", "/_rehearsal/conditions", body=conditions)
        output = sys.stderr if as_json else sys.stdout
        with following(deployed, output.buffer) if follow else contextlib.nullcontext():
            views = up_and_wait(pulumi, deployed, "rehearsal")
        if experiment.notify:
            _await_messages(deployed)
        if missed := _missed(wanted, cloud.call("GET", "", "/_rehearsal/machines")["faults_struck"], views):
            longer = ", or --full" if is_shortened else ""
            cure = "Let it run for half a minute after a save" if wanted[-1].at_checkpoint else "Give an earlier time"
            warnings.append(f"{missed} fault(s) did not happen, because the job ended first. {cure}{longer}.")
        for view, folder in places(views, out) if out else []:
            _save(deployed, view, folder)
        restart = [] if all(run.builtin for run in experiment.runs) else _restart(deployed, views)
    if as_json:
        print_json(views, warnings)
    else:
        print_status(experiment, views, " ".join([*warnings, _advice(views, out)]))
    for line in restart:
        say(plain_line(line))
    raise typer.Exit(RUN_FAILED) if missed else exit_for(views)


def _await_messages(deployed: DeployedStack) -> None:
    outbox.await_sending(deployed.control.ledger, deployed.connection.timeouts, time.time, time.sleep)
    if (ledger := deployed.control.ledger.get_or_none()) and ledger.webhook_trouble:
        say(f"A message was not sent: {ledger.webhook_trouble}. Check {WEBHOOK_VARIABLE}.")


def _missed(wanted: list[faults.Fault], struck: int, views: list[RunView]) -> int:
    """A fault that hits the machine just after the job has ended has tested nothing either."""
    interruptions = sum(each.kind not in faults.AT_CREATE for each in wanted)
    restarts = sum(view.status.attempts - 1 for view in views)
    too_late = interruptions - restarts if all(view.status.state == SUCCEEDED for view in views) else 0
    return max(len(wanted) - struck, too_late)


def _restart(deployed: DeployedStack, views: list[RunView]) -> list[str]:
    """A job that ignores its checkpoint succeeds too, and only its user can see the difference."""
    for view in views:
        started = [attempt.number for attempt in view.status.history.attempts if attempt.started]
        if len(started) > 1:
            lines = first_lines_of_job(deployed.results.run(view.status.id).worker(started[-1], 0), SHOWN_LINES)
            return [
                f"Check that attempt {started[-1]} went on from its checkpoint, because tpustack cannot tell that. "
                + ("The job began with:" if lines else "Read its log, which --follow shows."),
                *(f"  | {line}" for line in lines),
            ]
    return []


def _save(deployed: DeployedStack, view: RunView, out: Path) -> None:
    folder = deployed.results.run(view.status.id)
    pull_run(deployed.files(view), view.status.id, out, say, checkpoints=True)
    out.mkdir(parents=True, exist_ok=True)
    (out / "rehearsal.log").unlink(missing_ok=True)  # the job may have left a link with this name
    with (out / "rehearsal.log").open("wb") as log:
        for attempt in view.status.history.attempts:
            for worker in range(attempt.hosts):
                log.write(f"--- attempt {attempt.number}, worker {worker} ---\n".encode())
                log.writelines(LogReader().news(folder.worker(attempt.number, worker)))


def _advice(views: list[RunView], out: Path | None) -> str:
    for view in views:
        if view.status.state != SUCCEEDED and view.status.history.likely_cause:
            return view.status.history.likely_cause
    if any(view.status.history.limit == "maxDuration" for view in views):
        return "It ran out of time. Shorten the job with `rehearsal.params` or `.run`, or raise `rehearsal.timeout`."
    return (
        f"Its files and logs are in {out}." if out else "Nothing was kept. Use `--out DIR` to keep its files and logs."
    )


@contextlib.contextmanager
def _scratch_project(file: StackFile, mode: str) -> Iterator[Path]:
    """A Pulumi project, with its own state and its own cloud, that lasts for one rehearsal."""
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    parent = folders.private(file.root) if (file.root / "Pulumi.yaml").exists() else folders.cache()
    root = Path(tempfile.mkdtemp(prefix="rehearsal-", dir=parent)).resolve()
    try:
        (root / "Pulumi.yaml").write_text(pulumi_cli.PROJECT_FILE.format(name="tpustack"))
        (root / "__main__.py").write_text(PROGRAM.format(path=str(file.path), root=str(file.root), mode=mode))
        yield root
    finally:
        rehearsal_process.shut_down(root)
        folders.remove(root)
