"""Faults that are put into the product on purpose. The simulation must notice each, with the check that is named.

`python -m tests.support.mutations` finds a history for each anew, which is needed when the histories have changed.
"""

import dataclasses
from unittest import mock

from tests.support.mutating import Mutations
from tests.support.simulation import History
from tpustack.deploy import rollout
from tpustack.machines import refusals
from tpustack.machines.driver import CREATING, IN_QUEUE
from tpustack.record.ledger import LIMIT
from tpustack.runs import guard_inputs, teardown
from tpustack.runs.guard import LedgerGuard
from tpustack.supervisor import observe
from tpustack.supervisor.regions import outcome
from tpustack.supervisor.regions.egress import Egress
from tpustack.supervisor.rules import billing, commands, stages, verdict
from tpustack.supervisor.rules.budget import Budget
from tpustack.supervisor.slots.actions import SlotManager
from tpustack.supervisor.slots.candidates import Cooldowns
from tpustack.supervisor.slots.handover import Handovers
from tpustack.supervisor.tick import Supervisor

MUTATIONS = Mutations(History, most=2000)
mutation = MUTATIONS.add


# Money


@mutation("undercount", billing, "_came_and_went", seed=11)
def a_machine_that_no_tick_saw_is_free(real, lease, view, now):
    return False


@mutation("overcount", billing, "charge", seed=36)
def a_request_that_is_back_in_the_queue_is_charged(real, lease, view, *rest):
    if lease.is_billing and view.machine.state == IN_QUEUE:
        view.machine = dataclasses.replace(view.machine, state=CREATING)
    real(lease, view, *rest)


@mutation("overcount", Handovers, "_hand_over", seed=0)
def a_warm_machines_past_is_counted_again(real, handovers, attempt, run, machine):
    real(handovers, attempt, run, machine)
    run.attempts[-1].lease.counted_cost = attempt.lease.counted_cost


@mutation("undercount", billing, "charge", seed=373)
def a_lease_keeps_its_first_price(real, lease, view, hourly, *rest):
    real(lease, view, lease.hourly, *rest)


@mutation("maxCost", Budget, "seconds_left", seed=192)
def the_backstop_ignores_max_cost(real, budget, *rest):
    return real(dataclasses.replace(budget, hourly=0), *rest)


@mutation("maxDuration", Budget, "duration_left", seed=11)
def the_backstop_is_an_hour_late(real, budget, run):
    return real(budget, run) + 3600


@mutation("idle", Egress, "_quote", seed=6038)
def an_input_is_priced_only_once_a_machine_is_up(real, egress, route, run):
    is_up = run.current and run.current.lease.booted_at
    return real(egress, route, run) if route.owner or is_up else 0.0


@mutation("idle", outcome, "_seconds_without_progress", seed=916, also=mock.patch.object(Egress, "is_priced"))
def a_machine_waits_for_ever_for_its_copy(real, run, now):
    return 0.0


@mutation("idle", SlotManager, "_time_needed", seed=0)
def flex_start_is_asked_for_too_short_a_time(real, manager, run, machine):
    return real(manager, run, machine) / 2


# Machines that are left


@mutation("unwanted", SlotManager, "_empty", seed=0)
def only_the_backstop_deletes(real, manager, slot, lease):
    pass


@mutation("stop", commands, "_stop", seed=30)
def stop_passes_over_a_run_at_a_limit(real, run, now):
    if run.state != LIMIT or run.current:
        real(run, now)


@mutation("destroy", LedgerGuard, "_tick", seed=1823, also=mock.patch.object(teardown, "delete_all", return_value={}))
def destroy_does_not_wait_until_all_is_at_rest(real, guard):
    return real(guard) or True


@mutation("progress", rollout.permissions, "of_supervisor", seed=11)
def the_role_covers_one_kind_of_machine(real, kinds):
    return real({max(kinds)})


# Progress


@mutation("progress", guard_inputs, "inputs_of", seed=9)
def a_closed_ledger_stays_closed(real, seed, control, local, is_closed=False):
    return real(seed, control, local)


@mutation("progress", Supervisor, "_follow_a_later_guard", seed=1475)
def a_rebuilt_ledger_keeps_an_old_plans_epoch(real, supervisor, ledger):
    pass


@mutation("ending", Cooldowns, "all_refuse", seed=761)
def refusals_from_before_a_retry_still_count(real, cooldowns, request, since):
    return real(cooldowns, request, since=0)


@mutation("ending", refusals, "is_permanent", seed=23)
def a_full_quota_ends_the_run(real, refusal, chips):
    return real(refusal, 10**6)


@mutation("warm", Handovers, "_finds_no_machine", seed=176)
def a_run_that_has_asked_gets_no_warm_machine(real, handovers, lease):
    return False


@mutation("start", observe, "_reports", seed=291)
def results_count_only_with_an_exit_record(real, results, run, has_lost_its_machine):
    reports = real(results, run, has_lost_its_machine)
    return dataclasses.replace(reports, results_saved=reports.results_saved and all(reports.exits))


@mutation("success", verdict, "succeeded", seed=6)
def any_exit_is_a_success(real, reports):
    return reports is not None and all(reports.exits)


@mutation("start", stages, "unfinished_stages", seed=0)
def stages_do_not_wait(real, ledger, request):
    return []


if __name__ == "__main__":
    MUTATIONS.print_seeds()
