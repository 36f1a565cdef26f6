"""Faults that are put into a pool on purpose. Its simulation must notice each, with the check that is named.

`python -m tests.support.pool_mutations` finds a history for each anew.
"""

import dataclasses

from tests.support.mutating import Mutations
from tests.support.pool_simulation import PoolHistory
from tpustack.deploy.pool import changes
from tpustack.record.ledger import Past
from tpustack.supervisor import observe
from tpustack.supervisor.rules import allowances
from tpustack.supervisor.rules.budget import Budget
from tpustack.supervisor.slots.handover import Handovers
from tpustack.supervisor.slots.turns import Queue

MUTATIONS = Mutations(PoolHistory, most=300)
mutation = MUTATIONS.add


@mutation("budget", Budget, "seconds_left", seed=102)
def the_backstop_ignores_the_budget(real, budget, *rest):
    return real(dataclasses.replace(budget, allowances={}), *rest)


@mutation("owner", allowances, "of_runs", seed=255)
def an_owner_may_spend_the_whole_budget(real, ledger, *rest):
    limits = ledger.limits and dataclasses.replace(ledger.limits, monthly_per_owner=None)
    return real(dataclasses.replace(ledger, limits=limits), *rest)


@mutation("month", Past, "plus", seed=158)
def a_run_that_leaves_the_ledger_takes_its_spend_along(real, past, run):
    return dataclasses.replace(real(past, run), spending=past.spending)


@mutation("once", observe, "_may_return", seed=41)
def a_submission_that_arrives_again_is_new(real, ledger, seen):
    return []


@mutation("priority", Queue, "_ranks", seed=14)
def the_queue_ignores_priorities(real, queue):
    return {run_id: (*rank[:2], 0, *rank[3:]) for run_id, rank in real(queue).items()}


@mutation("turn", Queue, "_follow_the_eldest", seed=113)
def no_run_is_ever_overdue(real, queue):
    pass


@mutation("turn", Queue, "_is_blocked", seed=89)
def a_run_without_capacity_keeps_its_slot(real, *given):
    return False


@mutation("warm", Handovers, "_finds_no_machine", seed=143)
def a_run_that_has_asked_gets_no_warm_machine(real, handovers, lease):
    return False


@mutation("progress", changes, "restore_queue", seed=218)
def destroy_loses_the_queue(real, stack, connection):
    pass


if __name__ == "__main__":
    MUTATIONS.print_seeds()
