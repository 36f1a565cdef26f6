"""Each rule of the supervisor, taken out. The simulation must notice every one.

A mutation is a list of `(owner, name, replacement)`, with a pattern for what the simulation must then say.
"""

import contextlib
import dataclasses
import re
from unittest import mock

from tests.support.simulation import History
from tests.support.stage_simulation import StageHistory
from tpustack.cloud.api import ApiError
from tpustack.deploy.checks import permissions
from tpustack.machines import fleet, refusals
from tpustack.record import buckets
from tpustack.record.attempt import Lease
from tpustack.record.plan import Slot
from tpustack.runs import guard
from tpustack.runs.stopping import Outcome, Stopper
from tpustack.supervisor import backstop, rebuild, tick
from tpustack.supervisor.rules import billing, budget, follow, stages, verdict
from tpustack.supervisor.slots import actions, handover


def then(owner, name, afterwards):
    """Call the function, and then `afterwards` with the same arguments."""
    original = getattr(owner, name)

    def changed(*arguments):
        result = original(*arguments)
        afterwards(*arguments)
        return result

    return owner, name, changed


def only_the_last_attempt(name):
    original = getattr(budget.Budget, name)
    return budget.Budget, name, lambda own, run: original(own, dataclasses.replace(run, attempts=run.attempts[-1:]))


def stop_the_runs_of_the_index(stopper):
    index = buckets.Results(stopper.connection.store("results")).index("stack")
    with contextlib.suppress(ApiError):
        return stopper.stop_runs(index.get().runs if index.get() else ["none"])
    return Outcome(doubts=["no index"])


def read_the_results_bucket_before_acting(supervisor, *arguments, act=tick.Supervisor._act):
    for _ in range(2):
        with contextlib.suppress(ApiError):
            supervisor.results("results").board("stack").get_or_none()
    return act(supervisor, *arguments)


def strict_statuses(results, stack):
    found = [results.run(run_id).status.get() for run_id in results.run_ids()]
    return [status for status in found if status and status.stack == stack]


def stop_waiting_once_started(follower, run, attempt, view):
    run.waited -= follower.elapsed if attempt.started else 0


MUTATIONS = {
    "a lease keeps its first price": ("counted|were allowed", [(billing, "reprice", lambda lease, machine: None)]),
    "the role loses its rights before the machine is gone": (
        "were allowed|no open attempt",
        [(permissions, "of_supervisor", lambda kinds, earlier, real=permissions.of_supervisor: real(kinds, []))],
    ),
    "the backstop is pointed elsewhere before the machine is gone": (
        "were allowed",
        [
            (
                backstop,
                "slot_with_backstop",
                lambda kind, project, zone, name, _: Slot(kind, project, zone, name, "j/b"),
            ),
            (backstop.Backstop, "points_at", lambda own, slot: True),
        ],
    ),
    "stop goes by the index": ("stop said", [(Stopper, "stop_all", stop_the_runs_of_the_index)]),
    "reports that could not be read are never read again": (
        "a finished job",
        [then(follow.Follower, "follow", lambda _, run, *rest: setattr(run.attempts[-1], "reports_unread", False))],
    ),
    "doubt is charged": (
        "counted",
        [(Lease, "seconds", property(lambda lease: lease._span)), (billing, "_was_on_its_way", lambda lease: True)],
    ),
    "a lost ledger is not rebuilt": (
        "destroy left a run live|up failed|counted",
        [
            (tick.Supervisor, "_read_ledger", lambda own: own.control.ledger.read_or_none()),
            (
                guard.LedgerGuard,
                "_change",
                lambda own, _, __, edit: own.ledger.get_or_none() and own.ledger.change(edit),
            ),
            (guard.LedgerGuard, "_retire", lambda own: None),
            (rebuild, "settle_leases", lambda ledger, now: None),
        ],
    ),
    "another stack's damaged status is an error": (
        "up failed|cannot be read",
        [(buckets.Results, "statuses", strict_statuses)],
    ),
    "a refused delete is only logged": (
        "is not shown",
        [(tick.Supervisor, "_delete", lambda own, slot, real=tick.Supervisor._delete: real(own, slot)[:0])],
    ),
    "the results bucket comes before the deletes": (
        "after the function's timeout",
        [(tick.Supervisor, "_act", read_the_results_bucket_before_acting)],
    ),
    "the backstop stops at midnight": ("were allowed", [(backstop, "repeat_schedule", lambda when: backstop.UNARMED)]),
    "a preemption during creation is final": ("the cloud's fault", [(refusals, "_CAUSES", refusals._CAUSES[1:])]),
    "a bad host is the job's failure": (
        "the cloud's fault",
        [(follow, "MOST_BAD_HOSTS", 0), (follow, "MOST_BAD_HOSTS_AT_FIRST", 0)],
    ),
    "hosts that boot early end the wait": ("maxWait", [then(follow.Follower, "_describe", stop_waiting_once_started)]),
    "nothing is deleted": ("no open attempt", [(actions.SlotManager, "_empty", lambda *arguments: None)]),
    "the backstop is a day late": ("were allowed", [(backstop, "round_up", lambda when: when // 60 * 60 + 86400)]),
    "earlier attempts are forgotten": (
        "were allowed",
        [only_the_last_attempt("exceeded"), only_the_last_attempt("seconds_left")],
    ),
    "any exit is a success": (
        "succeeded without results",
        [(verdict, "succeeded", lambda reports: reports is not None and all(reports.exits))],
    ),
    "destroy ignores creates that are under way": (
        "outlived destroy|two machines|stop said",
        [(fleet.Fleet, "busy", lambda own, slots: set())],
    ),
}


def hand_over_and_keep_counting(handovers, attempt, run, machine, real=handover.Handovers._hand_over):
    since = attempt.lease.unbilled_to
    real(handovers, attempt, run, machine)
    run.attempts[-1].lease.unbilled_to = since


OF_STAGES = {
    "a machine's earlier time is counted again": (
        "counted twice",
        [(handover.Handovers, "_hand_over", hand_over_and_keep_counting)],
    ),
    "any machine fits": ("did not fit", [(handover, "fitting", lambda request, lease: request.machine)]),
    "stages do not wait": ("started before the stage", [(stages, "unfinished_stages", lambda ledger, request: [])]),
}
MUTATIONS |= OF_STAGES


def first_to_notice(name, seeds):
    """The first of these histories that breaks the expected promise, or None."""
    pattern, changes = MUTATIONS[name]
    with contextlib.ExitStack() as patches:
        for owner, attribute, replacement in changes:
            patches.enter_context(mock.patch.object(owner, attribute, replacement))
        for seed in seeds:
            try:
                (StageHistory if name in OF_STAGES else History)(seed).play()
            except Exception as error:
                if re.search(pattern, str(error)):
                    return seed
    return None
