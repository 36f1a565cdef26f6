"""One stack, validated: what `pulumi` and every command work from."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tpustack.record.plan import Limits
from tpustack.spec import rehearsed, rules, sources, sweep, trc
from tpustack.spec.builtins import Builtin
from tpustack.spec.catalog import prices, runtimes
from tpustack.spec.catalog.accelerators import Accelerator
from tpustack.spec.names import Names, region_of
from tpustack.spec.parsing.stackfile import StackFile, stack_names, unquoted_numbers
from tpustack.spec.parsing.validation import validate
from tpustack.spec.parsing.yaml_mistakes import layout_mistakes
from tpustack.spec.problems import Problem, Problems, suggest
from tpustack.spec.settings import Settings

# A rehearsal never learns the real project's id, so nothing in its state can name a real resource.
REHEARSAL_PROJECT = "tpustack-rehearsal"
REHEARSAL_ZONE = "us-central1-b"
BOOT_DISK_GB = 100
SYSTEM_GB = 25  # of a boot disk, for the image and the job's environment


@dataclass(frozen=True)
class Experiment:
    """With a sweep, `settings` are those of its first run."""

    file: StackFile
    settings: Settings
    quick: bool = False  # a rehearsal that is cut short
    stands_for: str | None = None  # the pod that a rehearsal replaced with a smaller one
    lenient: bool = False  # local data may be absent, as it is in a pull request's checkout
    values: sweep.Values = field(default_factory=dict)  # what this one run of a sweep was given
    members: tuple["Experiment", ...] = ()  # a sweep's runs
    notes: tuple[str, ...] = ()  # warnings that only `load` can know of

    @property
    def runs(self) -> tuple["Experiment", ...]:
        return self.members or (self,)

    @property
    def machines(self) -> list["Experiment"]:
        """A run for each accelerator."""
        return list({run.accelerator: run for run in self.runs}.values()) if self.has_job else []

    @property
    def local(self) -> bool:
        return self.settings.target == "local"

    @property
    def has_job(self) -> bool:
        return bool(self.settings.workload or self.settings.run)

    @property
    def accelerator(self) -> Accelerator:
        assert self.settings.accelerator, "only a stack with a job has an accelerator"
        return self.settings.accelerator

    @property
    def project(self) -> str:
        return REHEARSAL_PROJECT if self.local else str(self.settings.project)

    @property
    def zone(self) -> str:
        return self.settings.zone or REHEARSAL_ZONE

    @property
    def region(self) -> str:
        return region_of(self.zone)

    @property
    def names(self) -> Names:
        return Names(self.project, self.file.project, self.file.stack)

    @property
    def bucket(self) -> str:
        return self.settings.bucket.existing or self.settings.bucket.name or self.names.bucket

    @property
    def control(self) -> str:
        return self.names.control(self.region)

    @property
    def disk_type(self) -> str:
        usual = self.settings.accelerator.disk_types[0] if self.settings.accelerator else "pd-balanced"
        return (self.settings.disk and self.settings.disk.type) or usual

    @property
    def writes_disk(self) -> bool:
        """A disk that several hosts have at once is read-only for all."""
        return self.accelerator.hosts == 1 and not (self.settings.sweep and self.settings.max_parallel > 1)

    @property
    def room_for_data(self) -> float:
        """In bytes. An existing disk's is only known on the machine, which checks again."""
        disk = self.settings.disk
        if disk and self.writes_disk:
            return disk.size_gb * 2**30 * 0.97 if disk.size_gb else float("inf")
        return max((self.settings.boot_disk_gb or BOOT_DISK_GB) - SYSTEM_GB, 1) * 2**30

    @property
    def framework(self) -> str | None:
        settings = self.settings
        return "tensorflow" if settings.tf_version else settings.framework or ("jax" if settings.workload else None)

    @property
    def image(self) -> str:
        return self.settings.runtime_version or runtimes.image(self.accelerator, self.settings.tf_version)

    @property
    def builtin(self) -> Builtin | None:
        if not (workload := self.settings.workload):
            return None
        return Builtin(workload, self.accelerator, self.framework or "jax", bool(self.stands_for))

    @property
    def workdir(self) -> Path | None:
        return self.file.root / Path(self.settings.workdir).expanduser() if self.settings.workdir else None

    @property
    def local_inputs(self) -> dict[str, Path]:
        paths = {name: sources.local_path(data.url, self.file.root) for name, data in self.settings.data.items()}
        return {name: path for name, path in paths.items() if path}

    @property
    def secrets(self) -> dict[str, str]:
        """Each variable's secret version, by its full name."""
        found = {}
        for variable, name in self.settings.secrets.items():
            secret = name if name.startswith("projects/") else f"projects/{self.project}/secrets/{name}"
            found[variable] = secret if "/versions/" in secret else f"{secret}/versions/latest"
        return found

    @property
    def limits(self) -> Limits:
        s = self.settings
        own = (s.max_duration, s.max_cost, s.max_wait, s.max_restarts, s.stall_timeout, s.keep_alive)
        return Limits(*own, max_parallel=self.at_once, chips=self.granted_chips)

    @property
    def wait_for(self) -> str:
        return self.settings.wait_for or ("created" if any(run.settings.queued for run in self.runs) else "started")

    @property
    def list_price(self) -> float:
        return prices.hourly(self.accelerator, self.region, self.settings.machine_type)

    @property
    def price(self) -> float:
        """Of one run's machine, for an hour."""
        if self.settings.trc:
            return 0.0
        return self.list_price if self.settings.hourly_price is None else self.settings.hourly_price

    @property
    def granted_chips(self) -> dict[str, int]:
        return {run.accelerator.family: trc.chips(run.settings) for run in self.machines if self.settings.trc}

    @property
    def at_once(self) -> int:
        """The most machines that can be up together."""
        most = min(len(self.runs), self.settings.max_parallel)
        if not self.settings.trc:
            return most
        sizes = [run.accelerator for run in self.machines]
        fitting = (
            chips // min(each.chips for each in sizes if each.family == family)
            for family, chips in self.granted_chips.items()
        )
        return min(most, sum(fitting))

    @property
    def hourly_cost(self) -> float:
        """With as many of the most expensive machines as may be up."""
        if not self.has_job:
            return 0.0
        return round(sum(sorted((run.price for run in self.runs), reverse=True)[: self.at_once]), 4)

    @property
    def worst_case_cost(self) -> float:
        by_time = sum(run.price for run in self.runs if self.has_job) * self.settings.max_duration / 3600
        return round(min(by_time, self.settings.max_cost or by_time), 2)

    def warnings(self) -> Iterator[str]:
        settings = self.settings
        for run in self.machines:
            accelerator = run.accelerator
            if accelerator.zones and settings.zone and self.zone not in accelerator.zones and not settings.trc:
                yield f"Google lists {accelerator.family} in {', '.join(accelerator.zones)}, but not in {self.zone}."
            if accelerator.family == "v6e" and self.framework == "tensorflow":
                yield "Users report that TensorFlow does not start on v6e. JAX does, and so does TensorFlow on v5e."
            if run.stands_for:
                yield f"{run.stands_for} has too many hosts for one computer, so {accelerator.name} is rehearsed."
        if settings.project == "my-project" and not self.local:
            yield "gcp:project is still the example's my-project. Put in your project's id."
        if settings.max_cost and settings.max_cost < self.hourly_cost / 6:
            machines = "this machine" if self.at_once == 1 else f"{self.at_once} machines"
            yield f"maxCost buys under ten minutes of {machines}, and it takes a few to install the job."
        if settings.trc and (left := settings.trc.expires - time.time()) < settings.max_duration:
            yield f"The grant expires in {left / 3600:.1f} hours, within maxDuration, and runs stop before it does."
        if settings.trc and not settings.queued:
            yield "One user reports that a grant pays only for queued resources. To be safe, set queued: true."
        if settings.trc and settings.max_cost:
            yield "maxCost limits nothing here: it counts only machines, and those of the grant are free."
        if self.local and sweep.ACCELERATOR in settings.sweep:
            yield "In a rehearsal this computer stands in for every accelerator, so their speeds cannot be compared."
        for key, value in unquoted_numbers(self.file.config):
            yield f'{key}: put "{value}" in quotes, or `pulumi stack init` and `pulumi config set` will rewrite it.'
        if any("0.0.0.0/0" in rule.sources for rule in settings.network.allow):
            yield "network.allow opens ports to the whole internet. `tpustack tunnel` needs no open port."
        yield from self.notes


def locate(file: StackFile) -> Experiment:
    """Enough of a stack to find its runs. A mistake in its other settings must not keep anyone from stopping one."""
    settings, refused, problems = validate(file.config)
    problems += rules.check(settings, refused, file.root)
    if needed := [
        each for each in problems if each.key.split(".")[0] in ("target", "gcp:project", "gcp:zone", "bucket")
    ]:
        raise Problems(file.path.name, needed)
    return Experiment(file, settings)


def load(file: StackFile, rehearse: str | None = None, lenient: bool = False) -> Experiment:
    """Raises Problems. `rehearse`, "quick" or "full", makes a rehearsal of any stack."""
    config = file.config
    if rehearse:
        config = {**Settings.with_canonical_keys(config), "target": "local", "waitFor": "finished"}
    settings, refused, problems = validate(config)
    problems = [*file.problems, *problems, *rules.check(settings, refused, file.root)]
    stack = Experiment(file, settings, quick=rehearse == "quick", lenient=lenient)
    every = sweep.combinations(settings.sweep)
    chosen = sweep.sample(settings.sweep, rehearsed.MOST_QUICK_RUNS) if stack.quick else every
    runs = [_run(stack, values, rehearse) for values in chosen]
    problems += _input_problems(runs, refused)
    mistakes = list(layout_mistakes(file.config))
    if problems:
        raise Problems(file.path.name, mistakes or problems)  # what follows from a slip would only mislead
    notes = [*map(str, mistakes), *sweep.warnings(settings)]  # a job's own params may have any names
    if not rehearse:  # a rehearsal is meant to be short
        doubts = (run.builtin.warnings(run.settings.params, settings.data) for run in runs if run.builtin)
        notes += next(filter(None, doubts), [])
    if rehearse and settings.resume_from:
        notes.append("resumeFrom is left out of this rehearsal, which starts from nothing.")
    if len(chosen) < len(every):
        notes.append(f"{len(chosen)} of the sweep's {len(every):,} runs are rehearsed; --full rehearses them all.")
    runs = [_cut(run) for run in runs] if stack.local and stack.has_job else runs
    return replace(runs[0], values={}, members=tuple(runs) if settings.sweep else (), notes=tuple(notes))


def _run(stack: Experiment, values: sweep.Values, rehearse: str | None) -> Experiment:
    run = replace(stack, settings=sweep.apply(stack.settings, values), values=values)
    if not run.local:
        return run
    builtin = run.builtin if run.settings.accelerator else None
    return replace(run, settings=rehearsed.substituted(run.settings, builtin, rehearse))


def _cut(run: Experiment) -> Experiment:
    """Once a run has been checked as it was asked for, make it one that this computer can rehearse."""
    if (asked := run.accelerator).hosts > rehearsed.MOST_HOSTS:
        run = replace(_changed(run, accelerator=rehearsed.smaller(asked)), stands_for=asked.name)
    if run.quick and (builtin := run.builtin):
        run = _changed(run, params=builtin.cut(run.settings.params) | run.settings.rehearsal.params)
    return run


def _changed(experiment: Experiment, **settings: object) -> Experiment:
    return replace(experiment, settings=experiment.settings.model_copy(update=settings))


def _input_problems(runs: list[Experiment], refused: set[str]) -> Iterator[Problem]:
    experiment = runs[0]
    settings, present = experiment.settings, {}
    for name, path in () if experiment.lenient else experiment.local_inputs.items():
        if path.exists():
            present[name] = path
        else:
            url = settings.data[name].url
            hint = _meant(url, path, experiment.file)
            yield Problem(f"data.{name}".rstrip("."), url, f"is not a file or folder. {hint}")
    if not settings.accelerator or not (builtin := experiment.builtin) or "params" in refused:
        return
    if builtin.needs_data and not settings.data and "data" not in refused and not (settings.workdir or settings.git):
        yield Problem("data", None, f"is missing, and {settings.workload} needs it. Add a path or a gs:// folder.")
    if experiment.workdir and experiment.workdir.is_dir():
        present["."] = experiment.workdir
    yield from builtin_problems(runs, present)


def _meant(url: str, path: Path, file: StackFile) -> str:
    if "*" in path.name:
        return "Name its folder: wildcards are not expanded."
    if (stack := url.removeprefix("stack:").strip("/")) != file.stack and stack in stack_names(file.root):
        return f"For that stack's results, write stack://{stack}."
    return suggest(path.name, (each.name for each in path.parent.glob("*")), f"Give its path from {file.root}.")


def builtin_problems(runs: Sequence[Experiment], folders: dict[str, Path]) -> Iterator[Problem]:
    """Every run's parameters; the data, which takes longer, against the first and the last run's."""
    for index, run in enumerate(runs):
        assert run.builtin
        for problem in run.builtin.problems(run.settings.params, folders if index in (0, len(runs) - 1) else None):
            name = problem.key.removeprefix("params.")
            yield replace(problem, key=f"sweep.{name}") if name in run.values else problem
