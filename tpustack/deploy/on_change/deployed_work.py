"""Reads what a stack's deployed runs have done. An `up` that changes no job reads nothing here."""

import functools
import time

from tpustack.cloud import parallel
from tpustack.deploy.earlier_runs import Deployed
from tpustack.deploy.on_change.stake import Work
from tpustack.record.buckets import Control, Results
from tpustack.record.ledger import LIMIT, STALLED, Board, Ledger, Run
from tpustack.record.plan import Limits, Request
from tpustack.spec.experiment import Experiment
from tpustack.supervisor.rules.budget import Budget
from tpustack.workspace.connection import Connection


class DeployedWork:
    def __init__(self, stack: Experiment, connection: Connection, deployed: Deployed, limits: Limits) -> None:
        """`limits` are the new ones."""
        self._deployed, self._limits, self._stack = deployed, limits, stack
        self._control = Control(connection.store(stack.control))
        self.bucket = (deployed.plan and deployed.plan.seed.bucket) or stack.bucket
        self.results = Results(connection.store(self.bucket))
        self._by_stage: dict[str, list[Work]] = {}

    def requests(self, stage: str) -> list[Request]:
        return [each for each in self._deployed.requests if each.stage == stage]

    @property
    def stages(self) -> list[str]:
        """A stack without stages has one, whose name is empty."""
        return list(dict.fromkeys(each.stage for each in self._deployed.requests))

    def of_stage(self, stage: str) -> list[Work]:
        if stage not in self._by_stage:
            runs = self._record.runs  # read once, before the threads start
            self._by_stage[stage] = parallel.each(lambda each: self._work(each, runs), self.requests(stage))
        return self._by_stage[stage]

    @functools.cached_property
    def known_ids(self) -> set[str]:
        """Of all the runs in the bucket. Such a run goes on from where it was, if the stack names it again."""
        return set(self.results.run_ids())

    @functools.cached_property
    def _record(self) -> Ledger | Board:
        return self._control.ledger.get_or_none() or self.results.board(self._stack.names.base).get_or_none() or Board()

    @functools.cached_property
    def _budget(self) -> Budget:
        spent = self._record.past.cost + sum(run.cost for run in self._record.runs.values())
        return Budget(self._limits, time.time(), spent)

    def _work(self, request: Request, runs: dict[str, Run]) -> Work:
        run = runs.get(request.id) or self._from_status(request)
        source = request.origin and request.origin.resumed_from
        earlier = self.results.run(source).request.get_or_none() if source else None
        return Work(
            request,
            run,
            has_saved=bool(run.attempts) and self.results.files_of(run).has_saved(),
            gets_more_room=self._gets_more_room(run),
            continues=self._work(earlier, runs) if earlier else None,
        )

    def _from_status(self, request: Request) -> Run:
        status = self.results.run(request.id).status.get_or_none()
        return status.history if status else Run(request.id, stage=request.stage)

    def _gets_more_room(self, run: Run) -> bool:
        if run.state == STALLED and self._deployed.plan:
            old, new = (each.of_stage(run.stage) for each in (self._deployed.plan.limits, self._limits))
            return (old.stall_timeout, old.idle_timeout) != (new.stall_timeout, new.idle_timeout)
        return run.state == LIMIT and not self._budget.exceeded(run)
