"""How a pool stands: its queue, and what each owner has spent this month."""

import math
import time
from dataclasses import dataclass
from typing import Any

from tpustack.record.ledger import ENDED
from tpustack.record.spending import Use, month_of
from tpustack.runs.client import DeployedStack
from tpustack.runs.views import RunView


@dataclass(frozen=True)
class Month:
    """A calendar month in UTC. Money is USD, and a limit is None if there is none."""

    name: str
    by_owner: dict[str, Use]  # who has spent most comes first
    limit: float | None
    limit_per_owner: float | None

    @classmethod
    def of(cls, deployed: DeployedStack) -> "Month":
        """The limits are those in force, whatever the stack file here says."""
        now, limits = time.time(), deployed.ledger.limits if deployed.ledger else None
        used = sorted(deployed.board().spending(now).items(), key=lambda pair: (-pair[1].cost, pair[0]))
        monthly, per_owner = (limits.monthly, limits.monthly_per_owner) if limits else (None, None)
        return cls(month_of(now), {owner: use for owner, use in used if owner}, monthly, per_owner)

    @property
    def cost(self) -> float:
        return sum(use.cost for use in self.by_owner.values())

    def as_json(self) -> dict[str, Any]:
        owners = {
            owner: {"cost": round(use.cost, 4), "chip_hours": round(use.chip_seconds / 3600, 4)}
            for owner, use in self.by_owner.items()
        }
        limits = {"monthly": self.limit, "monthly_per_owner": self.limit_per_owner}
        return {"month": self.name, "cost": round(self.cost, 4), "owners": owners, **limits}


@dataclass(frozen=True)
class Waiting:
    view: RunView
    place: int | None  # 1 is next. None: it waits for something other than its turn, such as a stage or the budget.

    @property
    def reason(self) -> str:
        return self.view.status.reason or "it starts at the supervisor's next tick"

    def as_json(self) -> dict[str, Any]:
        return {"id": self.view.status.id, "place": self.place, "reason": self.reason}


@dataclass(frozen=True)
class PoolStatus:
    started: list[RunView]  # they have a machine, or are asking for one
    queue: list[Waiting]  # the next one first
    ended: list[RunView]
    month: Month
    is_deployed: bool

    @classmethod
    def of(cls, deployed: DeployedStack, views: list[RunView]) -> "PoolStatus":
        turns = deployed.ledger.turns if deployed.ledger else None
        places = {run_id: place for place, run_id in enumerate(turns.order if turns else [], 1)}
        started, queue, ended = [], [], []
        for view in views:
            run = view.status.history
            if run.state in ENDED and not run.is_paused:
                ended.append(view)
            elif run.open_attempt:
                started.append(view)
            else:
                queue.append(Waiting(view, places.get(run.id)))
        queue.sort(key=lambda each: each.place or math.inf)
        return cls(started, queue, ended, Month.of(deployed), is_deployed=deployed.has_plan())

    def as_json(self) -> dict[str, Any]:
        return {"queue": [each.as_json() for each in self.queue], "spending": self.month.as_json()}
