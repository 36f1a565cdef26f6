import sys
from typing import Annotated

import typer

from tpustack.cli.common import StackOption, find_deployed, say
from tpustack.cli.printing import aligned, rehearsal_label
from tpustack.cloud.storage import Conflict, Stored
from tpustack.formatting import plain_line
from tpustack.runs.cleaning import Cleaner, Finding
from tpustack.runs.needs import find_needs
from tpustack.spec.parsing import values
from tpustack.spec.problems import BadInput
from tpustack.workspace.progress import format_size

SHOWN_RUNS = 30


def clean(
    stack: StackOption = None,
    run: Annotated[
        list[str] | None, typer.Option(help="Delete this run's results, checkpoints and logs too; may be repeated.")
    ] = None,
    older_than: Annotated[
        str, typer.Option(metavar="TIME", help="Only runs that ended at least this long ago, such as `30d`.")
    ] = "0s",
    yes: Annotated[bool, typer.Option("--yes", help="Delete without asking.")] = False,
) -> None:
    """Show what a stack's runs store, and delete what the ended ones no longer need. Results and code stay."""
    try:
        seconds = values.duration(older_than)
    except ValueError as error:
        raise BadInput(f"--older-than {older_than} {error}") from None
    deployed = find_deployed(stack)
    deployed.run_ids()  # refuses a stack that has none
    named = [run_id for each in run or [] for run_id in deployed.run_ids(each)]
    cleaner = Cleaner(deployed, find_needs(deployed), seconds, named)
    findings = cleaner.find()
    uploads = cleaner.spare_uploads(findings)
    spare = [*(item for each in findings for item in each.spare), *uploads]
    print(f"In gs://{deployed.stack.bucket}{rehearsal_label(deployed.stack)}:", *_table(findings, uploads), sep="\n")
    if not spare:
        print("There is nothing to delete. To delete a run's results, name it with --run.")
        return
    what = f"{_size(spare)}, with the results of {len(named):,} run(s)" if named else f"{_size(spare)}, and no results"
    print(f"This deletes {what}.", flush=True)
    if not yes and not (sys.stdin.isatty() and typer.confirm("Delete that?")):
        raise BadInput("Nothing was deleted. To delete without a question, add --yes.")
    try:
        cleaner.delete(findings, uploads, say)
    except Conflict as error:
        raise BadInput(f"{error} changed meanwhile, so the cleaning stopped. Run `tpustack clean` again.") from None
    print(f"Deleted {_size(spare)}.")


def _size(items: list[Stored]) -> str:
    return format_size(sum(item.size for item in items)) if items else "-"


def _table(findings: list[Finding], uploads: list[Stored]) -> list[str]:
    largest = sorted(findings, key=lambda each: -sum(item.size for item in (*each.spare, *each.kept)))
    rows = [["run", "state", "delete", "keep", ""]]
    for each in largest[:SHOWN_RUNS]:
        why = f"It {each.why_kept}." if each.why_kept else ""
        rows.append([each.run.id, each.run.state, _size(each.spare), _size(each.kept), why])
    if rest := largest[SHOWN_RUNS:]:
        spare, kept = ([item for each in rest for item in getattr(each, part)] for part in ("spare", "kept"))
        rows.append([f"{len(rest):,} smaller runs", "", _size(spare), _size(kept), ""])
    if uploads:
        rows.append(["their data", "", _size(uploads), "-", ""])
    return [f"  {line}" for line in aligned([list(map(plain_line, row)) for row in rows])]
