"""One tick: observe, swap the ledger, write statuses, then act, deletes first.

Ticks may overlap or die at any point. One that loses the swap does nothing, and every action is safe to repeat.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable

from tpustack.cloud import parallel
from tpustack.cloud.api import Api, ApiError
from tpustack.cloud.storage import Conflict, Store
from tpustack.record.buckets import Control, Results
from tpustack.record.ledger import ENDED, Ledger, Refusal
from tpustack.record.plan import Slot
from tpustack.supervisor import backstop
from tpustack.supervisor.decide import Actions, decide
from tpustack.supervisor.fleet import ABSENT, Fleet
from tpustack.supervisor.observe import observe
from tpustack.supervisor.publish import Publication
from tpustack.supervisor.timeouts import Timeouts

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self,
        api: Api,
        control: str,
        timeouts: Timeouts,
        clock: Callable[[], float] = time.time,
        store: Callable[[Api, str], Store] = Store,
    ) -> None:
        self.api, self.timeouts, self.clock, self.store = api, timeouts, clock, store
        self.control = Control(store(api, control))
        self.fleet = Fleet(api)

    def tick(self) -> bool:
        """Returns whether all is at rest: no machine, no run to carry on, and every status written."""
        ledger, generation = self.control.ledger.read()
        if ledger is None:
            return True
        results = Results(self.store(self.api, ledger.bucket))
        seen = observe(self.api, self.control, results, ledger, self.clock)
        actions = decide(ledger, seen, self.timeouts)
        publication = None if ledger.retired else Publication(results, ledger)
        try:
            self.control.ledger.put(ledger, generation)
        except Conflict:
            return False
        written = publication is None or publication.write()
        self._act(ledger, actions)
        for name in seen.commands or {}:
            self.control.store.delete(name)
        empty = all(view.machine.state == ABSENT for view in seen.slots.values())
        busy = any(run.current or (seen.plan and run.state not in ENDED) for run in ledger.runs.values())
        return written and empty and not busy

    def _delete(self, slot: Slot) -> None:
        try:
            self.fleet.delete(slot)
        except ApiError as error:
            log.warning("cannot delete %s yet: %s", slot.name, error)

    def _arm(self, slot: Slot, when: float) -> str:
        try:
            backstop.arm(self.api, slot, when)
        except ApiError as error:
            return f"the backstop cannot be armed, so nothing is rented: {error}"
        return ""

    def _act(self, ledger: Ledger, actions: Actions) -> None:
        parallel.each(self._delete, actions.delete)
        arming_trouble = max(parallel.each(lambda arm: self._arm(*arm), actions.arm), default="")
        answers = dict(
            parallel.each(lambda new: (new[1].id, self.fleet.create(new[0], new[1].machine.body)), actions.create)
        )

        def note(latest: Ledger) -> None:
            latest.arming_trouble = arming_trouble
            for run_id, answer in answers.items():
                attempt = latest.runs[run_id].attempts[-1]
                if attempt.requested_at == ledger.ticked_at:
                    attempt.refusal = answer if isinstance(answer, Refusal) else None
                    attempt.operation = answer if isinstance(answer, str) else None

        if answers or arming_trouble != ledger.arming_trouble:
            self.control.ledger.change(note)
