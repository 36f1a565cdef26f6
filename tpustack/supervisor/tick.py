"""One tick: observe, swap the ledger, act with the deletes first, publish, send messages, and then copy files.

Ticks may overlap or die at any point. One that loses the swap does nothing, and every action is safe to repeat.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from tpustack.cloud import parallel
from tpustack.cloud.api import Api, ApiError
from tpustack.cloud.storage import Conflict, Store
from tpustack.machines.driver import ABSENT
from tpustack.machines.fleet import Fleet
from tpustack.record.attempt import Refusal
from tpustack.record.buckets import Control, Results
from tpustack.record.ledger import ENDED, Ledger
from tpustack.record.messages import Message, Notify
from tpustack.record.plan import Request, Slot
from tpustack.record.timeouts import FUNCTION_TIMEOUT, Timeouts
from tpustack.supervisor import assignments, backstop, events, rebuild
from tpustack.supervisor.events import Event
from tpustack.supervisor.notify import outbox, webhook
from tpustack.supervisor.observe import Observation, observe
from tpustack.supervisor.publish import Publication
from tpustack.supervisor.regions.pending import Pending
from tpustack.supervisor.regions.relocation import Mover
from tpustack.supervisor.rules.decide import decide
from tpustack.supervisor.slots.actions import Actions

Send = Callable[[Api, str, list[Message]], dict[str, str]]


@dataclass
class Answers:
    """What the cloud said to the actions of the tick at `at`."""

    at: float
    delete_errors: dict[str, str] = field(default_factory=dict)  # by slot; empty where the delete was accepted
    arming_trouble: str = ""
    creates: dict[str, str | Refusal | None] = field(default_factory=dict)  # by run

    def note(self, ledger: Ledger) -> None:
        """The ledger may be a later tick's."""
        ledger.arming_trouble = self.arming_trouble
        holders = ledger.holders()
        strays = [f"{slot}: {error}" for slot, error in self.delete_errors.items() if error and slot not in holders]
        ledger.delete_trouble = next(iter(strays), "")
        for slot, (run, attempt) in holders.items():
            lease = attempt.lease
            if run.id in self.creates and lease.requested_at == self.at:
                answer = self.creates[run.id]
                lease.refusal = answer if isinstance(answer, Refusal) else None
                lease.operation = answer if isinstance(answer, str) else None
            if slot in self.delete_errors and not attempt.wants_machine and lease.opened_at < self.at:
                lease.delete_error = self.delete_errors[slot]
                lease.delete_refused_at = (lease.delete_refused_at or self.at) if lease.delete_error else None
                if not lease.delete_error:
                    lease.deleted_at = min(lease.deleted_at or self.at, self.at)


class Supervisor:
    def __init__(
        self,
        api: Api,
        control: str,
        timeouts: Timeouts,
        clock: Callable[[], float] = time.time,
        store: Callable[[Api, str], Store] = Store,
        log: Callable[[Event], None] = lambda event: None,
        send: Send | None = None,
    ) -> None:
        """Only the deployed supervisor has `send`. A tick on a laptop leaves the messages for it."""
        self.send = send
        self.api, self.timeouts, self.clock, self.store, self.log = api, timeouts, clock, store, log
        self.control = Control(store(api, control))
        self.fleet = Fleet(api)

    def results(self, bucket: str) -> Results:
        return Results(self.store(self.api, bucket))

    def tick(self, unhurried: bool = False) -> bool:
        """Returns whether all is at rest: no machine, no run to continue, and every status written.

        An `unhurried` tick runs on the user's computer, and takes the time that it needs to list a run's files.
        """
        before, generation = self._read_ledger()
        if before is None:
            return True
        seen = observe(self.api, self.control, self.results(before.bucket), before, self.clock)
        decision = decide(before, seen, self.timeouts)
        ledger = decision.ledger
        claimed = outbox.claim(ledger, ledger.ticked_at or seen.now) if self.send else []
        try:
            generation = self.control.ledger.put(ledger, generation)
        except Conflict:
            return False
        for event in events.changes(before, ledger):
            self.log(event)

        answers = self._act(decision.actions, seen, ledger.ticked_at or seen.now)
        try:
            generation = self._note(answers, ledger, generation)
        except Conflict:  # a later tick has taken over, and will publish
            self.control.ledger.change(answers.note)
            self._deliver(claimed, ledger.notify)
            return False
        published = ledger.retired or self._publish(ledger, generation)
        for name in seen.commands or {}:
            self.control.store.delete(name)
        self._deliver(claimed, ledger.notify)
        has_chores = self._move_files(ledger, seen, unhurried) or bool(self.send and ledger.outbox)

        empty = all(view.machine.state == ABSENT for view in seen.slots.values()) and seen.strays == []
        runs = ledger.runs.values()
        busy = any(run.current or (seen.plan and run.state not in ENDED and not run.held_up) for run in runs)
        return published and empty and not busy and not has_chores

    def _deliver(self, claimed: list[Message], notify: Notify | None) -> None:
        if not (claimed and notify and self.send):
            return
        if self.clock() + webhook.SEND_SECONDS > claimed[0].due_at:  # the claim would end while they are being sent
            return
        for message in claimed:
            if notify.email and not message.is_logged:
                self.log(outbox.for_email(message))
        errors = self.send(self.api, notify.webhook, claimed) if notify.webhook else {each.id: "" for each in claimed}
        if error := max(errors.values()):
            self.log(events.event("webhook", f"a message was not sent: {error}", "WARNING"))
        self.control.ledger.change(lambda ledger: outbox.note(ledger, errors, self.clock(), self.timeouts))

    def _move_files(self, ledger: Ledger, seen: Observation, unhurried: bool) -> bool:
        """Returns whether there was anything to do."""
        if not ledger.spans_regions or not (seen.plan or ledger.closed):
            return False
        requests = seen.plan.requests() if seen.plan else {}
        pending = Pending.of(ledger, requests)
        mover = Mover(self.control, self.results(ledger.bucket), ledger, requests, self.clock)
        if pending and mover.work(pending, unhurried):
            after, generation = self.control.ledger.read_or_none()
            if after:
                for event in events.moves(ledger, after):
                    self.log(event)
                self._publish(after, generation)  # a machine is waiting for this
        return bool(pending)

    def _read_ledger(self) -> tuple[Ledger | None, int]:
        """One that is lost or damaged is rebuilt, so that its runs stay under their limits."""
        ledger, generation = self.control.ledger.read_or_none()
        plan = None if ledger else self.control.plan.get_or_none()
        if plan and plan.is_runnable:
            ledger = rebuild.from_results(plan.seed, plan.epoch, self.results(plan.seed.bucket), self.clock())
            ledger.limits = plan.limits
            self.log(events.event("rebuild", "the ledger was lost or damaged, and is rebuilt", "WARNING"))
        return ledger, generation

    def _act(self, actions: Actions, seen: Observation, decided_at: float) -> Answers:
        def in_time() -> bool:
            """Cloud Run lets a request go on after its timeout, and `destroy` waits only so long for a create."""
            return self.clock() - decided_at <= FUNCTION_TIMEOUT

        def arm(order: tuple[Slot, float]) -> str:
            slot, when = order
            return self._arm(slot, when, seen.slots[slot.name].backstop) if in_time() else ""

        def create(order: tuple[Slot, Request]) -> tuple[str, str | Refusal | None]:
            slot, request = order
            return request.id, self._create(slot, request) if in_time() else None

        deletes = {slot.name: slot for slot in actions.delete}
        deletes |= {f"{slot.name} in {slot.zone}": slot for slot in actions.strays}
        delete_errors = parallel.each(self._delete, deletes.values())
        arming_errors = parallel.each(arm, actions.arm)
        unarmed = actions.moved & {
            slot.name for (slot, _), error in zip(actions.arm, arming_errors, strict=True) if error
        }
        return Answers(
            at=decided_at,
            delete_errors=dict(zip(deletes, delete_errors, strict=True)),
            arming_trouble=max(arming_errors, default=""),
            creates=dict(parallel.each(create, [each for each in actions.create if each[0].name not in unarmed])),
        )

    def _delete(self, slot: Slot) -> str:
        error = _error_of(lambda: self.fleet.delete(slot))
        self.log(events.of_action("delete", slot.name, error, zone=slot.zone))
        return error

    def _arm(self, slot: Slot, when: float, current: backstop.Backstop) -> str:
        error = _error_of(lambda: backstop.arm(self.api, slot, when, current))
        if current.trouble:
            error = f"{current.trouble}. `pulumi up --refresh` restores it"
        self.log(events.of_action("arm", slot.name, error, deadline=events.utc(when)))
        return error and f"the backstop cannot be armed, so nothing new is rented: {error}"

    def _create(self, slot: Slot, request: Request) -> str | Refusal | None:
        answer = self.fleet.create(slot, request.machine.body)
        error = answer.message if isinstance(answer, Refusal) else ""
        self.log(events.of_action("create", slot.name, error, zone=slot.zone, run=request.id))
        return answer

    def _note(self, answers: Answers, ledger: Ledger, generation: int) -> int:
        changed = answers.arming_trouble != ledger.arming_trouble or ledger.delete_trouble
        if not (changed or answers.creates or answers.delete_errors):
            return generation
        answers.note(ledger)
        return self.control.ledger.put(ledger, generation)

    def _publish(self, ledger: Ledger, generation: int) -> bool:
        """Each write needs the generation that was read here while the ledger was still this tick's. So a slow tick
        cannot write over a later one's statuses."""
        assignments.publish(self.control, ledger, generation)
        try:
            publication = Publication(self.results(ledger.bucket), ledger)
        except ApiError as error:
            self.log(events.event("publish", f"the statuses cannot be written: {error}", "WARNING"))
            return False
        stored = self.control.store.stat(self.control.ledger.name)
        return stored is not None and stored.generation == generation and publication.write()


def _error_of(call: Callable[[], None]) -> str:
    try:
        call()
    except ApiError as error:
        return str(error)
    return ""
