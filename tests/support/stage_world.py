"""A World whose runs follow each other as stages, and take over each other's machines."""

import dataclasses

from tests.support.world import World, body_for
from tpustack.record.plan import CONTROL_KEY, INSTANCE, NODE, Command, Job, Machine, Request


@dataclasses.dataclass
class Stage:
    kind: str = NODE
    runtime: str = "first"  # a setting that makes it another machine
    edits: int = 0


class StageWorld(World):
    """With one stage, it is a plain stack. Each stage reads the one before it, so an edit changes all later ids."""

    def __init__(self, kind=NODE, stages=None, **settings):
        super().__init__(kind, **{"reuse_machines": True, **settings})
        self.stages, self.agent = stages or [Stage(kind)], "agent"
        self.before, self.machines_of = (
            {},
            {},
        )  # by run, over all plans: the earlier stages, and the machines it may use

    @property
    def requests(self):
        found = []
        for number, stage in enumerate(self.stages):
            run_id = "-".join([self.run_id, *(str(each.edits) for each in self.stages[: number + 1])])
            name = f"stage{number}" if len(self.stages) > 1 else ""
            after = [each.id for each in found]
            found.append(Request(run_id, Job("true", None, "tpu", 4), self._machine(stage), stage=name, after=after))
        return found

    @property
    def request(self):
        return self.requests[-1]

    def _machine(self, stage):
        kind = stage.kind if len(self.stages) > 1 else self.kind
        hosts = 1 if kind == INSTANCE else self.hosts
        shape, body = f"{kind}-{hosts}-{stage.runtime}-{self.zone}", body_for(kind)
        body["labels"] |= {"shape": shape}
        if kind == INSTANCE:
            body["metadata"]["items"].append({"key": CONTROL_KEY, "value": "control"})
        else:
            body["metadata"] = {CONTROL_KEY: "control"}
        return Machine(kind, hosts, self.hourly, body, kind, zone=self.zone, shape=shape, script=self.agent)

    def up(self, killed_after=None, **limits):
        for request in self.requests:
            self.before[request.id] = request.after
            self.machines_of.setdefault(request.id, set()).add(request.machine.shape)
        return super().up(killed_after, **limits)

    def edit(self, stage=0):
        self.stages[stage].edits += 1
        return self.up()

    def command(self, action, fresh=False):
        """For all stages, as the commands do."""
        first, *others = filter(None, self.statuses)
        rest = {each.id: each.history.endings for each in others}
        self.control.send(Command(action, first.id, self.now, first.history.endings, fresh, rest))

    @property
    def statuses(self):
        return [self.results.run(request.id).status.get_or_none() for request in self.requests]

    @property
    def status(self):
        return self.statuses[-1]

    @property
    def states(self):
        return [status and status.state for status in self.statuses]

    def started(self, status):
        """When its job started, each time."""
        return [at for run_id, at in self.starts if run_id == status.id]
