import json
import os
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from tpustack.cli.common import BAD_INPUT, FileArgument, JsonOption, StackOption, say, stack_or_example
from tpustack.compiler.report import sections
from tpustack.compiler.stack import TIME_LIMIT, UTILISATION, Outcome, compile_stack
from tpustack.deploy.code import credentials
from tpustack.deploy.code.listing import Listing
from tpustack.deploy.data.data_report import read_data
from tpustack.deploy.requests import Launch, prepare
from tpustack.formatting import plain_line
from tpustack.record.plan import Job, Request
from tpustack.spec import stages, summary
from tpustack.spec.experiment import Experiment
from tpustack.spec.loading import load
from tpustack.spec.parsing import values
from tpustack.spec.parsing.stackfile import stack_names
from tpustack.spec.problems import BadInput, Problems
from tpustack.spec.run_spec import RunSpec
from tpustack.spec.warnings import stack_warnings
from tpustack.workspace.progress import format_size

_MAIN_PACKAGES = ("jax", "torch", "torch-xla", "torch-tpu", "tensorflow", "tensorflow-tpu", "libtpu")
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
TimeLimitOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help=f"How long --compile may take for each run; {TIME_LIMIT / 60:g}m by default."),
]


def check(
    file: FileArgument = None,
    stack: StackOption = None,
    compiles: CompileOption = False,
    utilisation: UtilisationOption = None,
    time_limit: TimeLimitOption = None,
    files: Annotated[
        bool, typer.Option("--files", help="List what is uploaded, and what is left out and why.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Check a stack's settings, code, packages and data, and show its cost. Needs no credentials and no state."""
    if utilisation is not None and not compiles:
        raise BadInput("--utilisation has no effect without --compile. Add that.")
    if utilisation is not None and not 1 <= utilisation <= 100:
        raise BadInput(f"--utilisation {utilisation:g} is not a percentage from 1 to 100. Write it like 40.")
    seconds = _seconds(time_limit, compiles)
    try:
        experiment = load(stack_or_example(file or stack))
        launch = prepare(experiment, None, say) if experiment.has_job else None
        understood, data_warnings = _read_data(experiment, launch)
    except Problems as refused:
        if not as_json:
            raise
        print(json.dumps({"ok": False, "problems": [problem.as_json() for problem in refused.problems]}, indent=2))
        raise typer.Exit(BAD_INPUT) from None
    outcome = compile_stack(experiment, launch, utilisation or UTILISATION, seconds, say) if compiles else Outcome()
    lines, warnings = dict(summary.lines(experiment)), [*stack_warnings(experiment), *outcome.warnings]
    warnings += launch.warnings if launch else []
    warnings += data_warnings
    lines |= _uploads(launch) if launch else {}
    if as_json:
        shown: dict[str, Any] = {"ok": not outcome.problems, "problems": [each.as_json() for each in outcome.problems]}
        shown |= {"warnings": warnings, "hourlyCost": experiment.hourly_cost}
        shown |= {"worstCaseCost": experiment.worst_case_cost, "summary": lines, "read": understood}
        shown["candidates"] = [_candidate(run) for run in experiment.machines]
        shown["environment"] = _environment(launch.requests[0].job) if launch else None
        if launch and launch.stages:
            shown["stages"] = [_stage(part.requests[0]) for part in launch.stages]
        if files:
            listing = _listing(launch)
            shown["files"] = [file.name for file in listing.files]
            shown["leftOut"] = dict(sorted(listing.left_out.items()))
        if compiles:
            shown["compiled"] = [report.as_json() for report in outcome.reports]
        print(json.dumps(shown, indent=2))
        raise typer.Exit(BAD_INPUT if outcome.problems else 0)
    name = experiment.file.path.name
    heading = f"{name}:" if outcome.problems else f"{name} is valid."
    remarks = [("read", each) for each in understood] + [("warning", each) for each in warnings]
    _show(heading, [*lines.items(), *remarks])
    others = [each for each in stack_names(experiment.file.root) if each != experiment.file.stack]
    if others and not (file or stack):
        say(f"That is the selected stack. To check another, name it: {', '.join(others[:10])}.")
    if files and launch:
        _show_files(_listing(launch))
    for section in sections(outcome.reports):
        _show(*section)
    if outcome.problems:
        raise Problems(name, outcome.problems)


def _read_data(experiment: Experiment, launch: Launch | None) -> tuple[list[str], list[str]]:
    if not (launch and experiment.stages):
        return read_data(experiment, launch) if launch else ([], [])
    understood: list[str] = []
    warnings: list[str] = []
    for stage, part in zip(experiment.stages, launch.stages, strict=True):
        try:
            notes, warned = read_data(stage, part) if stage.local_inputs or part.code.folder else ([], [])
        except Problems as refused:
            problems = stages.placed({stage.stage: refused.problems}, experiment.settings)
            raise Problems(experiment.file.path.name, problems) from None
        understood += (f"{stage.stage}: {note}" for note in notes)
        warnings += (f"Stage {stage.stage}: {warning}" for warning in warned)
    return understood, warnings


def _candidate(run: RunSpec) -> dict[str, Any]:
    name = run.stands_for or run.accelerator.name
    shown = {"zone": run.zone, "accelerator": name, "provisioning": run.provisioning, "hourlyCost": run.price}
    return shown | ({"stage": run.stage} if run.stage else {})


def _stage(request: Request) -> dict[str, Any]:
    return {"name": request.stage, "environment": _environment(request.job)}


def _listing(launch: Launch | None) -> Listing:
    """The files of all stages."""
    listings = [part.code.listing for part in launch.parts] if launch else []
    files = {file.name: file for listing in listings for file in listing.files}
    for each in launch.inputs if launch else ():
        names = (os.path.normpath(f"DATA_DIR/{each.input.name}/{name}") for name in each.withheld)
        listings.append(Listing(left_out=dict.fromkeys(names, credentials.REASON)))
    return Listing(
        files=list(files.values()),
        left_out={name: why for listing in listings for name, why in listing.left_out.items() if name not in files},
        empty_folders=list(dict.fromkeys(name for listing in listings for name in listing.empty_folders)),
    )


def _seconds(time_limit: str | None, compiles: bool) -> float | None:
    if time_limit is None:
        return None
    if not compiles:
        raise BadInput("--time-limit has no effect without --compile. Add that.")
    try:
        return values.time_limit(time_limit)
    except ValueError as error:
        raise BadInput(f"--time-limit {time_limit} {error}") from None


def _uploads(launch: Launch) -> dict[str, str]:
    found, files = {}, _listing(launch).files
    if any(part.code.own for part in launch.parts):
        found["code"] = f"{len(files):,} file(s), {format_size(sum(file.size for file in files))}"
    installs = {part.requests[0].stage: _installs(part.requests[0].job) for part in launch.parts}
    by_stage = "; ".join(f"{stage}: {line}" for stage, line in installs.items())
    found["installs"] = by_stage if len(set(installs.values())) > 1 else next(iter(installs.values()))
    if pieces := [piece for each in launch.inputs for piece in each.pieces]:
        found["data"] = (
            f"{len(pieces):,} file(s) from this computer, {format_size(sum(piece.size for piece in pieces))}"
        )
    return found


def _environment(job: Job) -> dict[str, Any]:
    """`packages` is empty if they were not checked. A package from git has its commit as its version."""
    packages = {}
    if job.environment.resolved:
        commits = {name: line.rpartition("@")[2].partition("#")[0] for name, line in job.environment.commits.items()}
        packages = dict(sorted((job.environment.versions | commits).items()))
    return {"python": job.python, "framework": job.framework, "packages": packages}


def _installs(job: Job) -> str:
    packages = _environment(job)["packages"]
    parts = [f"Python {job.python}" if job.python else "the image's Python"]
    parts += [f"{name} {packages[name]}" for name in _MAIN_PACKAGES if name in packages] or [job.framework or ""]
    parts += [f"{len(packages)} package(s) in all" if packages else "", "then `setup`" if job.setup else ""]
    return ", ".join(filter(None, parts))


def _show_files(listing: Listing) -> None:
    uploaded = [f"{file.name} ({format_size(file.size)})" for file in listing.files]
    uploaded += (f"{name}/ (empty)" for name in listing.empty_folders)
    left_out = [f"{name}: {why}" for name, why in sorted(listing.left_out.items())]
    for heading, lines in (("Uploaded:", uploaded), ("Left out:", left_out)):
        print(heading, *(f"  {plain_line(line)}" for line in lines or ["nothing"]), sep="\n")


def _show(heading: str, lines: Iterable[tuple[str, str]]) -> None:
    print(heading, *(f"  {label:<8} {plain_line(line)}" for label, line in lines), sep="\n", flush=True)
