"""The table of a lease's transitions."""

import itertools
import re
from pathlib import Path

from tpustack.record.lease import Lease, LeaseEvent, LeasePhase

CHECKOUT = Path(__file__).parents[2]


def after(phase, event):
    lease = Lease("slot", "epoch", 1.0, 0, 0, phase)
    lease.on(event)
    return lease


def test_every_phase_can_be_reached_and_every_one_can_be_released():
    reached = {LeasePhase.REQUESTED}
    for _ in LeasePhase:
        reached |= {after(phase, event).phase for phase in reached for event in LeaseEvent}
    assert reached == set(LeasePhase)
    assert all(after(phase, LeaseEvent.RELEASE).released for phase in LeasePhase)


def test_a_machine_that_is_seen_up_is_billed_whatever_its_request_was_told():
    live = [phase for phase in LeasePhase if not Lease("slot", "epoch", 1.0, 0, 0, phase).released]
    assert all(after(phase, LeaseEvent.SEEN_UP).is_billing for phase in live)
    assert after(LeasePhase.BILLING, LeaseEvent.REFUSED).is_billing


def test_nothing_revives_a_lease_whose_machine_is_gone_or_belongs_to_another():
    for phase, event in itertools.product([LeasePhase.RELEASED, LeasePhase.HANDED_OVER], LeaseEvent):
        assert after(phase, event).phase is phase


def test_only_the_table_changes_a_phase():
    sources = [*CHECKOUT.glob("tpustack/**/*.py"), *CHECKOUT.glob("components/*.py")]
    setting = [path.name for path in sources if re.search(r"(lease|old)\.phase = ", path.read_text())]
    assert len(sources) > 100 and not setting
