import json
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from tpustack.cli.common import BAD_INPUT, FileArgument, JsonOption, StackOption, say, stack_or_example
from tpustack.compiler.report import sections
from tpustack.compiler.stack import UTILISATION, Outcome, compile_stack
from tpustack.deploy.requests import Launch, prepare
from tpustack.spec import summary
from tpustack.spec.loading import load
from tpustack.spec.parsing.stackfile import stack_names
from tpustack.spec.problems import BadInput, Problems
from tpustack.spec.warnings import stack_warnings
from tpustack.workspace.progress import format_size

CompileOption = Annotated[
    bool, typer.Option("--compile", help="Also compile the training step for the stack's TPU: memory, time and cost.")
]
UtilisationOption = Annotated[
    float | None,
    typer.Option(
        "--utilisation",
        "--utilization",
        metavar="PERCENT",
        help=f"The share of the TPU's peak that --compile assumes; {UTILISATION:g} by default.",
    ),
]


def check(
    file: FileArgument = None,
    stack: StackOption = None,
    compiles: CompileOption = False,
    utilisation: UtilisationOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a stack's settings, code and data, and show its cost. Needs no credentials and no state."""
    if utilisation is not None and not compiles:
        raise BadInput("--utilisation has no effect without --compile. Add that.")
    if utilisation is not None and not 1 <= utilisation <= 100:
        raise BadInput(f"--utilisation {utilisation:g} is not a percentage from 1 to 100. Write it like 40.")
    try:
        experiment = load(stack_or_example(file or stack))
        launch = prepare(experiment, None, say) if experiment.has_job else None
    except Problems as refused:
        if not as_json:
            raise
        print(json.dumps({"ok": False, "problems": [vars(problem) for problem in refused.problems]}, indent=2))
        raise typer.Exit(BAD_INPUT) from None
    outcome = compile_stack(experiment, utilisation or UTILISATION, say) if compiles else Outcome()
    lines, warnings = dict(summary.lines(experiment)), [*stack_warnings(experiment), *outcome.warnings]
    lines |= _uploads(launch) if launch else {}
    if as_json:
        shown: dict[str, Any] = {"ok": not outcome.problems, "problems": [vars(each) for each in outcome.problems]}
        shown |= {"warnings": warnings, "hourlyCost": experiment.hourly_cost}
        shown |= {"worstCaseCost": experiment.worst_case_cost, "summary": lines}
        if compiles:
            shown["compiled"] = [report.as_json() for report in outcome.reports]
        print(json.dumps(shown, indent=2))
        raise typer.Exit(BAD_INPUT if outcome.problems else 0)
    name = experiment.file.path.name
    heading = f"{name}:" if outcome.problems else f"{name} is valid."
    _show(heading, [*lines.items(), *(("warning", each) for each in warnings)])
    others = [each for each in stack_names(experiment.file.root) if each != experiment.file.stack]
    if others and not (file or stack):
        say(f"That is the selected stack. To check another, name it: {', '.join(others[:10])}.")
    for section in sections(outcome.reports):
        _show(*section)
    if outcome.problems:
        raise Problems(name, outcome.problems)


def _uploads(launch: Launch) -> dict[str, str]:
    found, job = {}, launch.requests[0].job
    if launch.code.own:
        files = [file for file in launch.code.files if not (job.locks and file.name.startswith("workloads/"))]
        listed = [file.name for file in files if file.name in ("requirements.txt", "pyproject.toml")]
        installs = " and ".join(filter(None, [job.framework, *listed, job.setup and "setup"])) or "no packages"
        found["code"] = f"{len(files):,} file(s), {format_size(sum(file.size for file in files))}; installs {installs}"
    if pieces := [piece for each in launch.inputs for piece in each.pieces]:
        found["data"] = (
            f"{len(pieces):,} file(s) from this computer, {format_size(sum(piece.size for piece in pieces))}"
        )
    return found


def _show(heading: str, lines: Iterable[tuple[str, str]]) -> None:
    print(heading, *(f"  {label:<8} {line}" for label, line in lines), sep="\n", flush=True)
