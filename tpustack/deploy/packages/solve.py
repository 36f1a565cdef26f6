"""From a project and a job to the job's Python, framework and versions."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace

from tpustack.deploy.packages import framework_choice, locks, pythons
from tpustack.deploy.packages.framework_choice import Sources
from tpustack.deploy.packages.project import Project
from tpustack.deploy.packages.resolver import Conflict, NoAnswer, Resolver, Solution
from tpustack.recipes import frameworks, install
from tpustack.recipes.frameworks import LIBTPU, release
from tpustack.record.environment import TORCH_TPU, TORCH_XLA, Environment
from tpustack.record.plan import Job

NAMED = 5
_ABOUT_PYTHON = re.compile(r"Python (version|ABI|implementation)|requires? Python|depends? on Python")


class Solver:
    """For one job on one Python."""

    def __init__(self, job: Job, project: Project, sources: Sources, wanted: Environment) -> None:
        self._job, self._project, self._sources = job, project, sources
        self._lock = locks.read(project, pythons.newest_patch(str(job.python)))
        self._wanted = replace(wanted, commits=self._lock.commits)

    def solve(self, resolver: Resolver) -> Job:
        """Raises Conflict or NoAnswer.

        The first resolution leaves libtpu out, so that a libtpu that cannot be had never leads to an older framework.
        """
        named, asked = self._project.named, self._job.framework
        guess = asked or ("jax" if framework_choice.among(named) == {"jax"} else None)
        job = replace(self._job, framework=None if guess == "torch" else guess, environment=self._wanted)
        first = solution = self._resolve(resolver, job)
        chosen, warnings = self._choose(first)
        if chosen.framework != job.framework:
            try:
                job, solution = chosen, self._resolve(resolver, chosen)
            except Conflict as conflict:
                if asked or chosen.framework in named:
                    raise Conflict(f"{conflict}{_advice(chosen)}") from None
                warnings.append(_without_build(chosen))
                job = replace(job, framework=None)
        job = _with(job, versions=solution.versions)
        if job.device_kind == "tpu" and job.framework and not frameworks.recipe(job, "tpu").pages:
            solution = self._add_libtpu(resolver, job, solution, warnings)
        warnings += [*self._departures_from_lock(solution), *self._unused_tensorflow(job, first)]
        found = {"versions": solution.versions, "commits": solution.commits}
        return _with(job, resolved=True, warnings=[*self._wanted.warnings, *warnings], **found)

    def unresolved(self) -> Job:
        """The best that can be done without the index: the project's own list, and its lock."""
        exact = {
            name: specifier.version
            for name, requirement in self._project.named.items()
            for specifier in requirement.specifier
            if specifier.operator == "=="
        }
        known = Solution(dict.fromkeys(self._project.named, "") | exact | self._lock.versions)
        job, warnings = self._choose(known)
        recipe = frameworks.recipe(job, job.device_kind)
        decided = {re.split(r"[^\w-]", each)[0].replace("_", "-") for each in recipe.requirements if "==" in each}
        versions = {name: version for name, version in self._lock.versions.items() if name not in decided}
        return _with(job, versions=versions, warnings=[*self._wanted.warnings, *warnings])

    def _choose(self, solution: Solution) -> tuple[Job, list[str]]:
        job, warning = replace(self._job, environment=self._wanted), None
        if not job.framework:
            evidence = (solution.names, self._project.named, self._sources, bool(job.setup), job.device_kind)
            framework, warning = framework_choice.choose(*evidence)
            job = replace(job, framework=framework)
        if job.framework == "torch" and job.device_kind == "tpu":
            job = self._with_torch_backend(job, solution)
        return job, [warning] if warning else []

    def _with_torch_backend(self, job: Job, solution: Solution) -> Job:
        """PyTorch/XLA works only with the PyTorch of its own release."""
        if TORCH_TPU in solution.names or (TORCH_XLA not in solution.names and "torch_tpu" in self._sources.uses):
            return _with(job, torch_backend=TORCH_TPU)
        versions = [frameworks.TORCH, *filter(None, map(solution.versions.get, ("torch", TORCH_XLA)))]
        return replace(job, framework_version="{}.{}".format(*min((*release(each), 0)[:2] for each in versions)))

    def _resolve(self, resolver: Resolver, job: Job) -> Solution:
        recipe = frameworks.recipe(job, job.device_kind)
        recipe.excluded += LIBTPU
        preferred = dict(self._lock.versions)
        series = job.framework_version
        if job.framework == "torch" and series and not preferred.get("torch", "").startswith(f"{series}."):
            preferred["torch"] = f"{series}.0"  # the one that torch_xla was built with
        return resolver.resolve(job, recipe, self._wanted, preferred)

    def _add_libtpu(self, resolver: Resolver, job: Job, solution: Solution, warnings: list[str]) -> Solution:
        """Only the framework and libtpu are looked up again. The rest is checked against them from uv's cache."""
        recipe = frameworks.recipe(job, "tpu")
        recipe.constraints += install.pins(solution.versions)
        others = sorted(name for name in solution.names if not framework_choice.among([name]))
        alone = replace(recipe, excluded=[*recipe.excluded, *others])
        try:
            resolver.resolve(job, alone, self._wanted, self._lock.versions)
            with contextlib.suppress(Conflict, NoAnswer):  # another package may ask for another libtpu
                return resolver.resolve(job, recipe, self._wanted, self._lock.versions, offline=True)
            return resolver.resolve(job, recipe, self._wanted, self._lock.versions)
        except (Conflict, NoAnswer) as error:
            if isinstance(error, Conflict) and "libtpu was not found" not in str(error):
                raise
            warnings.append(
                "libtpu was not checked, as this computer's package index does not serve it. "
                f"The machine installs the one that its {job.framework} requires."
            )
            return solution

    def _departures_from_lock(self, solution: Solution) -> Iterator[str]:
        locked = self._lock.versions
        changed = [
            f"{name} {version}, not {locked[name]}"
            for name, version in solution.versions.items()
            if locked.get(name, version) != version
        ]
        if changed:
            more = f"; and {len(changed) - NAMED} more" if len(changed) > NAMED else ""
            yield (
                f"{self._lock.name} does not agree with the other requirements or with the accelerator's packages, "
                f"so the machine installs {'; '.join(changed[:NAMED])}{more}."
            )

    def _unused_tensorflow(self, job: Job, first: Solution) -> Iterator[str]:
        version = job.framework_version or frameworks.TENSORFLOW
        named, allowed = self._project.named.get("tensorflow"), first.versions.get("tensorflow", version)
        is_ruled_out = (named and version not in named.specifier) or release(allowed) < release(version)
        if job.framework == "tensorflow" and is_ruled_out:
            yield f"The requirements ask for another TensorFlow, but the machine gets {version}. Set tfVersion."


def solve(job: Job, choices: list[str], project: Project, sources: Sources, wanted: Environment) -> Job:
    """On the first of the Pythons that the packages allow. Raises the first one's Conflict, or NoAnswer."""
    conflicts = []
    with Resolver(project, wanted.git_tag) as resolver:
        for python in choices:
            try:
                return Solver(replace(job, python=python), project, sources, wanted).solve(resolver)
            except Conflict as conflict:
                conflicts.append(conflict)
                if not _ABOUT_PYTHON.search(str(conflicts[0])):
                    break
    raise conflicts[0]


def _with(job: Job, **changes: object) -> Job:
    return replace(job, environment=replace(job.environment, **changes))  # type: ignore[arg-type]


def _advice(job: Job) -> str:
    if job.framework != "torch" or not job.framework_version:
        return ""
    return (
        f" On a TPU, torch needs the torch_xla of the same release, and the newest is {frameworks.TORCH}."
        " For a later torch, add torch-tpu to the requirements."
    )


def _without_build(job: Job) -> str:
    return (
        f"The requirements install {job.framework}, but do not allow its build for the accelerator. The job runs "
        f"without that build and without a device check. Set `framework: {job.framework}` to see the conflict."
    )
