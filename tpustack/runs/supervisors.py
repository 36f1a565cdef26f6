"""The supervisors that a stack has. An `up` that moved it to another region, and did not finish, leaves two."""

from dataclasses import dataclass

from tpustack.cloud import parallel
from tpustack.cloud.api import ApiError
from tpustack.record.buckets import Control, Results
from tpustack.record.ledger import Ledger
from tpustack.record.plan import LedgerSeed, Plan, Slot
from tpustack.spec.experiment import Experiment
from tpustack.workspace.connection import Connection


@dataclass(frozen=True)
class Deployment:
    control: Control
    ledger: Ledger | None
    plan: Plan | None
    plan_generation: int

    @property
    def has_unread_plan(self) -> bool:
        """Whether the supervisor's next tick may start runs that the ledger does not show yet."""
        if self.plan is None or self.ledger is None:
            return self.plan is not None
        return self.ledger.follows(self.plan) and self.ledger.plan_generation != self.plan_generation

    @property
    def seed(self) -> LedgerSeed | None:
        if self.ledger:
            return self.ledger.seed
        return self.plan.seed if self.plan and self.plan.seed.slots else None

    @property
    def slots(self) -> list[Slot]:
        return self.seed.slots if self.seed else []


def find_deployments(stack: Experiment, connection: Connection) -> list[Deployment]:
    """Raises ApiError if one of them may be there, but cannot be read."""
    prefix = f"{stack.names.base}-control-"
    names = [stack.control]
    try:
        index = Results(connection.store(stack.bucket)).index_or_none(stack.names.base)
    except ApiError:  # the results bucket must not be able to keep anyone from stopping a run
        index = None
    if index and index.control.startswith(prefix):
        names.append(index.control)

    def read(name: str) -> Deployment:
        control = Control(connection.store(name))
        try:
            return Deployment(control, control.ledger.get_or_none(), *control.plan.read_or_none())
        except ApiError as error:
            if error.status != 403 or name == stack.control:  # bucket names are global, so it may be a stranger's
                raise
            return Deployment(control, None, None, 0)

    return [each for each in parallel.each(read, dict.fromkeys(names)) if each.ledger or each.plan]
