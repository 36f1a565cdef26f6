"""One affected stack's review: the check, the cost before and after, and a plan."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from tpustack.deploy.data import missing_data
from tpustack.deploy.requests import prepare
from tpustack.review.affected import Affected
from tpustack.review.previews import Preview, SharedState
from tpustack.review.report import Cost, StackReview
from tpustack.spec import summary, tokens
from tpustack.spec.experiment import Experiment
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile
from tpustack.spec.problems import BadInput, Problems
from tpustack.spec.warnings import stack_warnings
from tpustack.workspace import pulumi_cli
from tpustack.workspace.progress import Say

Rehearse = Callable[[Experiment | None, Experiment, StackReview], None]
REMOVED = "Removing a stack's file deletes nothing: its resources, and any live run, stay until `pulumi destroy`."


class Assessor:
    """With `live`, stacks are previewed against their state; with `projects` too, only those in these projects."""

    def __init__(self, live: bool, projects: Collection[str], rehearse: Rehearse, say: Say) -> None:
        self._live, self._projects, self._rehearse, self._say = live, projects, rehearse, say
        self._states: dict[Path, SharedState] = {}

    def review(self, affected: Affected) -> StackReview:
        review = StackReview(file=affected.name, because=affected.because)
        try:
            file = affected.read_before()
            before = load(file, lenient=True) if file else None
        except BadInput:
            before = None
            review.notes.append("It had problems before this change, so it is treated as new.")
        review.before = _cost(before) if before else None
        if affected.after is None:
            review.notes.append(REMOVED)
            return review
        try:
            after = load(stackfile.read_file(affected.after, affected.after.parent), lenient=True)
            review.after = _cost(after)
            review.notes += [*stack_warnings(after), *_data_problems(after)]
            if after.has_job:
                review.notes += prepare(after, None, lambda message: None).warnings
            self._plan(before, after, review)
        except BadInput as error:
            review.problems.append(str(error))
        review.notes = list(dict.fromkeys(map(tokens.hidden, review.notes)))
        review.ends_runs = list(map(tokens.hidden, review.ends_runs))
        return review

    def _plan(self, before: Experiment | None, after: Experiment, review: StackReview) -> None:
        state = self._state_for(after, review)
        if not (state and (preview := self._preview(state, after, review))):
            self._say(f"Rehearsing the plan of {review.file}")
            self._rehearse(before, after, review)
            review.plan = "rehearsed"
            review.notes += _pinned(before, after)
            return
        review.plan, review.changes, review.ends_runs = "live", preview.changes(), preview.ends_runs
        review.notes += [*preview.notes, *_moved_data(before, after)]
        if after.file.stack not in state.stacks:
            review.notes.append("The state has no such stack yet, so all of it would be created.")

    def _preview(self, state: SharedState, stack: Experiment, review: StackReview) -> Preview | None:
        self._say(f"Previewing {review.file} against its state")
        try:
            return state.preview(stack.file)
        except BadInput as error:
            if "(HTTP 403)" not in str(error):
                raise
        review.notes.append("This review may not read its buckets yet. Run `pulumi up` in the stack that has `ci`.")
        return None

    def _state_for(self, stack: Experiment, review: StackReview) -> SharedState | None:
        root = stack.file.root
        if not self._live:
            return None
        if self._projects and not stack.local and stack.project not in self._projects:
            review.notes.append(f"Its project, {stack.project}, is not one that this review can see.")
            return None
        if root not in self._states:
            self._states[root] = SharedState(root)
        state = self._states[root]
        if not state.stacks and not pulumi_cli.chosen_backend(root):
            review.notes.append("There is no state to compare with. Name the team's `backend` in Pulumi.yaml.")
            return None
        return None if stack.local and stack.file.stack not in state.stacks else state


def _cost(stack: Experiment) -> Cost:
    return Cost(hourly=stack.hourly_cost, worst_case=stack.worst_case_cost, summary=dict(summary.lines(stack)))


def _data_problems(stack: Experiment) -> Iterator[str]:
    """Only as notes: git may have brought no more than a part of a folder."""
    paths = [path for part in stack.parts for path in part.local_inputs.values()]
    if paths and not any(map(missing_data.is_absent, paths)):
        try:
            load(stack.file)
        except Problems as refused:
            yield from (f"With the data that is in this checkout, {problem}" for problem in refused.problems)


def _pinned(before: Experiment | None, after: Experiment) -> Iterator[str]:
    """What a rehearsed plan cannot show, as it never learns the project."""
    if before and before.names != after.names:
        yield "Its target or project changes. If it has resources, `pulumi up` refuses until they are destroyed."


def _moved_data(before: Experiment | None, after: Experiment) -> Iterator[str]:
    """A preview takes absent data to be unchanged, which a new path makes unlikely."""
    inputs = [(stage, *each) for stage in after.parts for each in stage.local_inputs.items()]
    for part, name, path in inputs:
        old, new = before and before.part(part.stage).settings.data.get(name), part.settings.data[name]
        if old and old.url != new.url and missing_data.is_absent(path):
            yield f"Its data moves from {old.url} to {new.url}. If the files differ, `pulumi up` ends any live run."
