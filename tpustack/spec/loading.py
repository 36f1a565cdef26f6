"""From a stack file to an Experiment and its runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tpustack.spec import rehearsed, rules, sweep
from tpustack.spec.experiment import Experiment
from tpustack.spec.parsing.stackfile import StackFile, stack_names
from tpustack.spec.parsing.validation import validate
from tpustack.spec.parsing.yaml_mistakes import layout_mistakes
from tpustack.spec.problems import Problem, Problems, suggest
from tpustack.spec.run_spec import RunSpec
from tpustack.spec.settings import Settings

_LOCATING_SETTINGS = ("target", "gcp:project", "gcp:zone", "bucket", "supervisorRegion")


def locate(file: StackFile) -> Experiment:
    """Enough of a stack to find its runs. A mistake in its other settings must not keep anyone from stopping one."""
    settings, refused, problems = validate(file.config)
    problems += rules.check(settings, refused, file.root)
    blocking = [problem for problem in problems if problem.key.split(".")[0] in _LOCATING_SETTINGS]
    if blocking:
        raise Problems(file.path.name, blocking)
    return Experiment(file, settings)


def load(file: StackFile, rehearse: str | None = None, lenient: bool = False) -> Experiment:
    """Raises Problems. `rehearse`, "quick" or "full", makes a rehearsal of any stack."""
    config = file.config
    if rehearse:
        config = {**Settings.with_canonical_keys(config), "target": "local", "waitFor": "finished"}
    settings, refused, problems = validate(config)
    problems = [*file.problems, *problems, *rules.check(settings, refused, file.root)]

    every = sweep.combinations(settings.sweep)
    chosen = sweep.sample(settings.sweep, rehearsed.MOST_QUICK_RUNS) if rehearse == "quick" else every
    runs = [_run(settings, values, rehearse) for values in chosen]
    stack = Experiment(file, runs[0].settings, rehearsal_mode=rehearse, lenient=lenient)
    problems += _input_problems(stack, runs, refused)
    mistakes = list(layout_mistakes(file.config))
    if problems:
        raise Problems(file.path.name, mistakes or problems)  # what follows from bad indentation would only mislead

    notes = [*map(str, mistakes), *sweep.warnings(settings)]  # a job's own params may have any names
    if not rehearse:  # a rehearsal is meant to be short
        notes += _builtin_warnings(runs)
    if rehearse and settings.resume_from:
        notes.append("resumeFrom is left out of this rehearsal, which starts from the beginning.")
    if len(chosen) < len(every):
        notes.append(f"{len(chosen)} of the sweep's {len(every):,} runs are rehearsed; --full rehearses them all.")
    if not stack.has_job:
        return replace(stack, notes=tuple(notes))
    if stack.local:
        runs = [_scaled_down(run, stack.quick) for run in runs]
    shared = sweep.unapply(runs[0].settings, settings)
    return replace(stack, settings=shared, runs=tuple(runs), notes=tuple(notes))


def _run(settings: Settings, values: sweep.Values, rehearse: str | None) -> RunSpec:
    run = RunSpec(sweep.apply(settings, values), values)
    if settings.target != "local":
        return run
    builtin = run.builtin if run.settings.accelerator else None
    return replace(run, settings=rehearsed.substituted(run.settings, builtin, rehearse))


def _builtin_warnings(runs: list[RunSpec]) -> list[str]:
    """Those of the first run that has any."""
    for run in runs:
        if run.builtin and (found := run.builtin.warnings(run.settings.params, run.settings.data)):
            return found
    return []


def _scaled_down(run: RunSpec, quick: bool) -> RunSpec:
    """Once a run has been checked as it was asked for, make it one that this computer can rehearse."""
    asked = run.accelerator
    if asked.hosts > rehearsed.MOST_HOSTS:
        run = replace(_changed(run, accelerator=rehearsed.smaller(asked)), stands_for=asked.name)
    if quick and run.builtin:
        shortened = run.builtin.cut(run.settings.params, run.settings.data)
        run = _changed(run, params=shortened | run.settings.rehearsal.params)
    return run


def _changed(run: RunSpec, **settings: object) -> RunSpec:
    return replace(run, settings=run.settings.model_copy(update=settings))


def _input_problems(stack: Experiment, runs: list[RunSpec], refused: set[str]) -> Iterator[Problem]:
    settings, present = stack.settings, {}
    for name, path in () if stack.lenient else stack.local_inputs.items():
        if path.exists():
            present[name] = path
        else:
            url = settings.data[name].url
            hint = _meant(url, path, stack.file)
            yield Problem(f"data.{name}".rstrip("."), url, f"is not a file or folder. {hint}")
    if not settings.accelerator or "params" in refused or not (builtin := runs[0].builtin):
        return
    has_data = settings.data or settings.workdir or settings.git
    if builtin.needs_data and not has_data and "data" not in refused:
        yield Problem("data", None, f"is missing, and {settings.workload} needs it. Add a path or a gs:// folder.")
    if stack.workdir and stack.workdir.is_dir():
        present["."] = stack.workdir
    yield from builtin_problems(runs, present)


def _meant(url: str, path: Path, file: StackFile) -> str:
    if "*" in path.name:
        return "Name its folder: wildcards are not expanded."
    if (stack := url.removeprefix("stack:").strip("/")) != file.stack and stack in stack_names(file.root):
        return f"For that stack's results, write stack://{stack}."
    return suggest(path.name, (each.name for each in path.parent.glob("*")), f"Give its path from {file.root}.")


def builtin_problems(runs: Sequence[RunSpec], folders: dict[str, Path]) -> Iterator[Problem]:
    """Every run's parameters; the data, which takes longer, against the first and the last run's."""
    for index, run in enumerate(runs):
        assert run.builtin
        for problem in run.builtin.problems(run.settings.params, folders if index in (0, len(runs) - 1) else None):
            name = problem.key.removeprefix("params.")
            yield replace(problem, key=f"sweep.{name}") if name in run.values else problem
