import os
import re
import signal
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from tpustack.cli.common import BAD_INPUT, JsonOption, say
from tpustack.review import affected, comment, github, history, rehearsed_plans, report
from tpustack.review.assess import Assessor
from tpustack.spec.problems import BadInput, suggest


def review(
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="What to compare with; by default the default branch.")
    ] = None,
    stack: Annotated[str | None, typer.Option("--stack", "-s", help="Only this stack, affected or not.")] = None,
    live: Annotated[bool, typer.Option("--live", help="Preview against the state, with your credentials.")] = False,
    project: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="With --live: rehearse the stacks of any other project.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also save the review, for --post.")] = None,
    post: Annotated[
        Path | None, typer.Option(metavar="FILE", help="In GitHub Actions: put a saved review into its comment.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show what a branch does to each stack that it affects: resources, cost, and any run that it would end."""
    if post:
        if base or stack or live or project or out or as_json:
            raise BadInput("--post only posts a review that was saved with --out. Give it no other option.")
        github.post(report.read(post), say)
        return
    if project and not live:
        raise BadInput("--project is only for --live. Add that, or leave it out.")
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that scratch projects are ended
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
    assessor = Assessor(live, project or (), rehearsed_plans.rehearse, say)
    with tempfile.TemporaryDirectory(prefix="tpustack-review-") as scratch:
        stacks = _chosen(history.since(base, Path.cwd(), Path(scratch)), stack)
        say(f"Reviewing {len(stacks)} stack(s)")
        done = report.Report(pull_request=_pull_request(), stacks=[assessor.review(each) for each in stacks])
    if out:
        out.write_text(done.model_dump_json(), "utf-8")
    print(done.model_dump_json(indent=2) if as_json else comment.render(done).removeprefix(comment.MARKER).strip())
    raise typer.Exit(0 if done.ok else BAD_INPUT)


def _chosen(change: history.Change, stack: str | None) -> list[affected.Affected]:
    if not stack:
        return affected.find(change)
    known = {name: affected.stack_of(name) for name in affected.stack_files(change)}
    if not (wanted := frozenset(name for name in known if stack in (name, known[name]))):
        raise BadInput(f"This repository has no stack {stack}. {suggest(stack, known.values(), 'See `git ls-files`.')}")
    return [each for each in affected.find(change, wanted) if each.name in wanted]


def _pull_request() -> int | None:
    match = re.fullmatch(r"refs/pull/(\d+)/merge", os.environ.get("GITHUB_REF", ""))
    return int(match[1]) if match else None
