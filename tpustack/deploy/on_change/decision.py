"""Applies `onChange` to each stage in turn, and then refuses the `up` if it would still give up paid work."""

from collections.abc import Sequence

from tpustack.deploy.checks import notices
from tpustack.deploy.code.job_code import Code
from tpustack.deploy.on_change import choices, differences, messages
from tpustack.deploy.on_change.deployed_work import DeployedWork
from tpustack.deploy.on_change.stake import Loss, Work, at_stake
from tpustack.record.plan import Request
from tpustack.spec.experiment import Experiment
from tpustack.spec.problems import BadInput
from tpustack.spec.settings import KEEP, RESTART, RESUME
from tpustack.workspace.progress import Say

_CHOICES = {KEEP: choices.kept, RESUME: choices.resumed}


class Decision:
    def __init__(self, stack: Experiment, deployed: DeployedWork, say: Say) -> None:
        self._stack, self._deployed, self._say = stack, deployed, say
        self._choice = stack.settings.on_change
        self._has_moved = deployed.bucket != stack.bucket  # then a run starts again, although it keeps its id
        self._losses: list[Loss] = []
        self._changes: dict[str, list[str]] = {}  # each with the stages that it is in
        self._why_not: dict[str, str] = {}
        self._notes: list[str] = []
        self._is_followed = self._starts_again = False  # for some run

    def requests_for(self, part: Experiment, prepared: list[Request], code: Code) -> list[Request]:
        """A stage's runs must be settled before the next stage is prepared, as its ids follow from theirs."""
        before = self._deployed.requests(part.stage)
        if self._has_moved:
            return prepared
        wanted = choices.as_resumed_before(before, prepared)
        if {each.id for each in before} <= {each.id for each in wanted}:
            return wanted
        deployed, swept = self._deployed.of_stage(part.stage), list(part.settings.sweep)
        losses = at_stake(deployed, wanted)
        must_keep = self._choice == KEEP and self._is_worth_keeping(deployed, wanted)
        changes = self._differences(deployed, wanted, swept, code if losses or must_keep else None)
        possible = {}
        for name, choose in _CHOICES.items() if losses or must_keep else ():
            try:
                possible[name] = choose(deployed, wanted, swept)
            except choices.Impossible as why:
                self._why_not[name] = str(why)
        wanted = possible.get(self._choice, wanted)
        self._note_outcome(deployed, wanted, swept, changes)
        self._losses += at_stake(deployed, wanted)
        self._changes |= {each: [*self._changes.get(each, ()), part.stage] for each in changes}
        return wanted

    def conclude(self, requests: list[Request]) -> None:
        """Raises BadInput with the refusal."""
        stages = {part.stage for part in self._stack.parts}
        for stage in self._deployed.stages:
            if self._has_moved:
                self._lose_stage(stage, [], f"the results bucket was gs://{self._deployed.bucket}")
            elif stage not in stages:
                self._lose_stage(stage, requests, f"the stage {stage} is gone" if stage else "the stack has stages now")
        if self._losses and self._choice != RESTART:
            changes = messages.with_stages(self._changes)
            refusal = messages.refusal(self._stack.file.path.name, self._losses, changes, self._choice, self._why_not)
            if not self._stack.lenient:
                raise BadInput(refusal)
            self._say(notices.tagged(notices.ENDS_RUN, refusal))  # a review goes on, to show the rest of the change
            return
        if self._choice in _CHOICES and self._starts_again and not self._is_followed:
            self._notes.append(messages.not_applied(self._choice))
        for note in self._notes:
            self._say(notices.tagged(notices.NOTE, note))

    def _is_worth_keeping(self, deployed: Sequence[Work], wanted: Sequence[Request]) -> bool:
        """Even with nothing at stake itself: a later stage needs it, or the last `up` kept it against the same job."""
        if {each.request.kept_against or each.id for each in deployed} == {each.id for each in wanted}:
            return True
        ids = {each.id for each in deployed}
        later = (stage for stage in self._deployed.stages if ids & set(self._deployed.requests(stage)[0].after))
        return any(at_stake(self._deployed.of_stage(stage), []) for stage in later)

    def _differences(
        self, deployed: Sequence[Work], wanted: Sequence[Request], swept: list[str], code: Code | None
    ) -> list[str]:
        """With `code` the files are named too, which takes a download that a quick edit should not wait for."""
        paired = choices.predecessors(deployed, wanted, swept)
        changed = [(paired[new.id].request, new) for new in wanted if new.id in paired and paired[new.id].id != new.id]
        found = [] if len(paired) == len(deployed) == len(wanted) else ["the values of sweep"]
        if not changed:
            return found
        old, new = changed[0]
        found += differences.settings(old.job, new.job)
        if code and differences.CODE in found and not self._stack.lenient:  # a review may not read the code
            files = differences.files(self._deployed.results.store, old.job, code)
            if files is not None:
                found = [*(each for each in found if each != differences.CODE), *files]
        return found or ["a setting of the job"]

    def _note_outcome(
        self, deployed: Sequence[Work], wanted: Sequence[Request], swept: list[str], changes: list[str]
    ) -> None:
        kept, resumed, again = [], [], []
        paired = choices.predecessors(deployed, wanted, swept)
        for request, old in ((each, paired[each.id]) for each in wanted if each.id in paired):
            if request.kept_against:
                kept.append(old)
            elif request.id != old.id and request.job.resume_from in {each.id for each in old.lineage()}:
                resumed.append(old)
            elif request.id != old.id and old.run.has_started and request.id not in self._deployed.known_ids:
                again.append(old)
        for sentence, runs in ((messages.kept, kept), (messages.resumed, resumed), (messages.done_again, again)):
            self._notes += [sentence(runs, changes)] if runs else []
        self._is_followed |= bool(kept or resumed)
        self._starts_again |= bool(again)

    def _lose_stage(self, stage: str, wanted: list[Request], why: str) -> None:
        if losses := at_stake(self._deployed.of_stage(stage), wanted):
            self._why_not |= dict.fromkeys(_CHOICES, why)
            self._losses += losses
            self._changes[why] = []
