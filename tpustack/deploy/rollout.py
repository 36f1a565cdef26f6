"""All that `pulumi up` gives the supervisor. It is worked out without Pulumi, and the components only declare it."""

import functools
from dataclasses import dataclass, replace

from tpustack.deploy import machine
from tpustack.deploy.checks import permissions, reuse
from tpustack.deploy.checks.preflight import Preflight, run_preflight
from tpustack.deploy.checks.preview_warnings import run_ending_warnings
from tpustack.deploy.pool import changes
from tpustack.deploy.requests import Launch, limits_of, prepare
from tpustack.machines import fleet
from tpustack.record.buckets import Results
from tpustack.record.plan import LedgerSeed, Limits, Plan, Slot
from tpustack.runs import guard_inputs
from tpustack.spec.experiment import Experiment
from tpustack.spec.problems import Problems
from tpustack.supervisor import backstop
from tpustack.workspace.connection import Connection
from tpustack.workspace.progress import Say


def roll_out(stack: Experiment, connection: Connection, say: Say, found: Preflight | None = None) -> "Rollout":
    """For a stack with a job. It changes nothing, and raises BadInput if `up` must not go on."""
    found = found or run_preflight(stack, connection)
    changes.check_work_is_kept(stack, found, say)
    try:
        launch = prepare(stack, connection, say, found.owner)
    except Problems as refused:
        raise Problems(stack.file.path.name, [*refused.problems, *found.problems]) from None
    if found.problems:
        raise Problems(stack.file.path.name, found.problems)
    return Rollout(stack, connection, launch, found)


@dataclass(frozen=True)
class Rollout:
    stack: Experiment
    connection: Connection
    launch: Launch
    found: Preflight

    @functools.cached_property
    def slots(self) -> list[Slot]:
        """Those that the deployed stack has stay, because its plan may fill them until the new one is committed."""
        deployed = self.found.deployed_seed
        return machine.slots_of(self.stack, deployed.slots if deployed else ())

    @property
    def backstops(self) -> dict[str, str]:
        """The Scheduler jobs, each with the address that it has until the supervisor changes it."""
        return {job: fleet.delete_url(slot) for slot in self.slots for job in backstop.jobs_of(slot)}

    @property
    def seed(self) -> LedgerSeed:
        return machine.seed_of(self.stack, self.slots)

    @property
    def limits(self) -> Limits:
        return limits_of(self.stack, self.connection.timeouts)

    @property
    def machine_permissions(self) -> list[str]:
        """The Guard notes a plan's kinds in the ledger before that plan is committed, and the ledger never forgets one.

        So the rights over a kind last as long as a machine of it may be asked for, or looked for.
        """
        kinds = set(self.seed.kinds)
        if deployed := self.found.deployed_seed:
            kinds |= {*deployed.kinds, *(slot.kind for slot in deployed.slots)}
        return permissions.of_supervisor(kinds)

    @property
    def guard_inputs(self) -> guard_inputs.Inputs:
        is_closed = self.found.ledger is not None and self.found.ledger.closed
        return guard_inputs.inputs_of(self.seed, self.stack.control, self.stack.local, is_closed)

    @property
    def going(self) -> list[str]:
        """What the stack loses, so that the Guard is replaced and every machine goes."""
        if (deployed := self.found.deployed_seed) is None:
            return []
        control = self.found.elsewhere.control.store.bucket if self.found.elsewhere else self.stack.control
        return guard_inputs.going(guard_inputs.inputs_of(deployed, control, self.stack.local), self.guard_inputs)

    @property
    def pulumi_launches(self) -> bool:
        stack = self.stack
        has_one_machine = not (stack.settings.sweep or stack.has_choices or stack.stages or stack.settings.pool)
        return has_one_machine and machine.is_declarable(stack, stack.runs[0])

    def plan(self, epoch: str, supervisor_url: str = "") -> Plan:
        plan = self.launch.plan(self.stack, epoch, self.slots, self.connection.timeouts, self.pulumi_launches)
        return replace(plan, supervisor_url=supervisor_url)

    def warnings(self) -> list[str]:
        """About the live runs that going ahead would cut short."""
        if self.launch.pool:
            return changes.warnings(self.launch.pool, self.limits, self.going, self.found, self.connection)
        return list(run_ending_warnings(self.launch, self.limits, self.going, self.found))

    def resumed_runs(self) -> str | None:
        return changes.resumed_runs(self.stack, self.found, self.connection) if self.launch.pool else None

    def restore_queue(self) -> None:
        """Before a pool's plan is committed."""
        if self.launch.pool:
            changes.restore_queue(self.stack, self.connection)

    def machine_reuse(self) -> reuse.Reuse | None:
        if self.launch.pool:
            return None
        results = Results(self.connection.store(self.stack.bucket))
        return reuse.predict(self.stack, self.launch.requests, self.found, self.going, results)
