"""TPU nodes, queued resources and instances: their states, their operations and their REST calls."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from tpustack.rehearsal.web import HttpError, Request, Route, page

Body = dict[str, Any]
PAGE = 100
NO_CAPACITY = {"code": 8, "message": "There is no more capacity in the zone; you can try in another zone."}
ABORTED = {"code": 10, "message": "The operation was aborted."}
_INSTANCE_STATES = {"CREATING": "PROVISIONING", "READY": "RUNNING", "DELETING": "STOPPING", "PREEMPTED": "TERMINATED"}


@dataclass
class Conditions:
    """How the cloud is behaving. Times of the form `_until` are on the clock; the rest are seconds."""

    create: float = 0.4
    delete: float = 0.2
    provisioning: float = 0.4
    no_capacity_until: float = 0
    create_error: Body | None = None  # ends every create, as a lack of quota would
    hidden: float = 0  # a new machine does not show for this long
    partial_listings: bool = False


@dataclass
class Machine:
    path: str
    body: Body
    due: float
    shows_at: float
    operation: Body
    state: str = "CREATING"

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_tpu(self) -> bool:
        return "/nodes/" in self.path

    @property
    def account(self) -> str:
        return (self.body.get("serviceAccount") or self.body.get("serviceAccounts", [{}])[0]).get("email", "")

    @property
    def disks(self) -> list[Body]:
        listed = self.body.get("dataDisks", []) + self.body.get("disks", [])
        return [
            {**disk, "source": source} for disk in listed if (source := disk.get("sourceDisk") or disk.get("source"))
        ]

    @property
    def networking(self) -> Body:
        return self.body.get("networkConfig") or self.body.get("networkInterfaces", [{}])[0]

    @property
    def metadata(self) -> dict[str, str]:
        given = self.body.get("metadata", {})
        return given if self.is_tpu else {item["key"]: item["value"] for item in given.get("items", [])}

    def shown(self) -> Body:
        if self.is_tpu:
            return {**self.body, "name": self.path, "state": self.state}
        return {**self.body, "status": _INSTANCE_STATES.get(self.state, self.state)}


@dataclass
class QueuedResource:
    path: str
    body: Body
    node: str
    due: float
    state: Body = field(default_factory=lambda: {"state": "WAITING_FOR_RESOURCES"})

    def shown(self) -> Body:
        return {**self.body, "name": self.path, "state": self.state}


class Power(Protocol):
    """What a machine is made of."""

    def on(self, machine: Machine) -> None: ...
    def off(self, machine: Machine, preempted: bool = False) -> None: ...
    def is_off(self, machine: Machine) -> bool: ...


class Machines:
    """Not thread-safe. `admit` refuses a machine that its caller may not, or cannot, have."""

    def __init__(
        self,
        clock: Callable[[], float],
        power: Power,
        require: Callable[[Request, str], None],
        admit: Callable[[Request, Machine], None],
    ) -> None:
        self.clock, self.power, self._require, self._admit = clock, power, require, admit
        self.conditions = Conditions()
        self.machines: dict[str, Machine] = {}
        self.requests: dict[str, QueuedResource] = {}
        self.operations: dict[str, Body] = {}
        self._numbers = itertools.count(1)

    def routes(self) -> list[Route]:
        routes: list[Route] = []
        for prefix, place, kind in (
            ("/v2/", "projects/[^/]+/locations/[^/]+", "nodes"),
            ("/v2/", "projects/[^/]+/locations/[^/]+", "queuedResources"),
            ("/compute/v1/", "projects/[^/]+/zones/[^/]+", "instances"),
        ):
            routes += [
                ("GET", f"{prefix}({place}/{kind})", self._list),
                ("POST", f"{prefix}({place}/{kind})", self._queue if kind == "queuedResources" else self._create),
                ("GET", f"{prefix}({place}/{kind}/[^/]+)", self._get),
                ("DELETE", f"{prefix}({place}/{kind}/[^/]+)", self._delete),
                ("GET", f"{prefix}({place}/operations)", self._operations),
                ("GET", f"{prefix}({place}/operations/[^/]+)", self._operation),
            ]
        return routes

    def advance(self) -> None:
        now, conditions = self.clock(), self.conditions
        for machine in [each for each in self.machines.values() if each.due <= now]:
            if machine.state == "CREATING":
                error = conditions.create_error or (NO_CAPACITY if now < conditions.no_capacity_until else None)
                machine.operation.update({"done": True, "error": error} if error else {"done": True})
                if error:
                    del self.machines[machine.path]
                else:
                    machine.state = "READY"
                    self.power.on(machine)
            elif machine.state == "DELETING" and self.power.is_off(machine):
                machine.operation["done"] = True
                del self.machines[machine.path]
        for request in [each for each in self.requests.values() if each.due <= now]:
            self._advance_request(request, now)

    def _advance_request(self, request: QueuedResource, now: float) -> None:
        state, node = request.state["state"], self.machines.get(request.node)
        if state == "WAITING_FOR_RESOURCES" and self.conditions.create_error:
            request.state = {"state": "FAILED", "failedData": {"error": self.conditions.create_error}}
        elif state == "WAITING_FOR_RESOURCES" and now >= self.conditions.no_capacity_until:
            request.state, request.due = {"state": "PROVISIONING"}, now + self.conditions.provisioning
        elif state == "PROVISIONING":
            body = request.body["tpu"]["nodeSpec"][0]["node"]
            node = self.machines[request.node] = Machine(request.node, body, now, now, {}, "READY")
            request.state = {"state": "ACTIVE"}
            self.power.on(node)
        elif state == "ACTIVE" and (node is None or node.state == "PREEMPTED"):
            request.state = {"state": "SUSPENDING"}
            self._remove(request.node)
        elif state == "SUSPENDING" and node is None:
            request.state = {"state": "SUSPENDED"}  # it never queues again
        elif state == "DELETING" and node is None:
            del self.requests[request.path]

    def preempt(self, machine: Machine, state: str = "PREEMPTED") -> None:
        if machine.state != "READY":
            return
        self.power.off(machine, preempted=True)
        machine.state = state
        if machine.body.get("scheduling", {}).get("instanceTerminationAction") == "DELETE":
            self._remove(machine.path)

    def _allow(self, request: Request, path: str, verb: str) -> None:
        if "/operations" in path:
            self._require(request, f"{'compute.zoneOperations' if '/zones/' in path else 'tpu.operations'}.{verb}")
        else:
            self._require(request, f"{'compute.instances' if '/zones/' in path else 'tpu.nodes'}.{verb}")

    def _visible(self) -> dict[str, Machine | QueuedResource]:
        return {
            **{path: each for path, each in self.machines.items() if each.shows_at <= self.clock()},
            **self.requests,
        }

    def _list(self, request: Request, path: str) -> Body:
        self._allow(request, path, "list")
        if self.conditions.partial_listings:
            return {"unreachable": [path]}
        items = [each.shown() for name, each in self._visible().items() if name.startswith(f"{path}/")]
        return page(request, "items" if "/zones/" in path else path.rpartition("/")[2], items, PAGE)

    def _get(self, request: Request, path: str, verb: str = "get") -> Body:
        self._allow(request, path, verb)
        if not (found := self._visible().get(path)):
            raise HttpError(404, f"Resource '{path}' was not found")
        return found.shown()

    def _new(self, request: Request, collection: str, name: str, body: Body) -> Machine:
        self._allow(request, collection, "create")
        path, now = f"{collection}/{name}", self.clock()
        if path in self.machines or any(each.node == path for each in self.requests.values()):
            raise HttpError(409, f"Resource '{path}' already exists")
        hidden = self.conditions.hidden
        machine = Machine(path, body, now + hidden + self.conditions.create, now + hidden, {})
        self._admit(request, machine)
        return machine

    def _create(self, request: Request, collection: str) -> Body:
        body = request.json()
        machine = self._new(request, collection, request.query.get("nodeId") or body["name"], body)
        machine.operation = self._start(machine.path)
        self.machines[machine.path] = machine
        return _operation_shown(machine.operation)

    def _queue(self, request: Request, collection: str) -> Body:
        body, path = request.json(), f"{collection}/{request.query['queuedResourceId']}"
        (wanted,) = body["tpu"]["nodeSpec"]
        node = self._new(request, f"{wanted['parent']}/nodes", wanted["nodeId"], wanted["node"])
        self.requests[path] = QueuedResource(path, body, node.path, node.due)
        return self._start(path, done=True)

    def _delete(self, request: Request, path: str) -> Body:
        self._get(request, path, "delete")
        if queued := self.requests.get(path):
            state = queued.state["state"]
            if state == "PROVISIONING" or (state in ("ACTIVE", "SUSPENDING") and request.query.get("force") != "true"):
                raise HttpError(400, f"DeleteQueuedResource is not supported when state is {state}")
            queued.state, queued.due = {"state": "DELETING"}, self.clock() + self.conditions.delete
            self._remove(queued.node)
            return self._start(path, done=True)
        self._remove(path)
        return _operation_shown(self.machines[path].operation)

    def _remove(self, path: str) -> None:
        if (machine := self.machines.get(path)) and machine.state != "DELETING":
            if machine.state == "CREATING":
                machine.operation.update(done=True, error=ABORTED)
            machine.state, machine.due = "DELETING", self.clock() + self.conditions.delete
            machine.operation = self._start(path)
            self.power.off(machine)

    def _start(self, target: str, done: bool = False) -> Body:
        name = f"{target.rsplit('/', 2)[0]}/operations/operation-{next(self._numbers)}"
        self.operations[name] = {"name": name, "done": done, "metadata": {"target": target}}
        return self.operations[name]

    def _operations(self, request: Request, path: str) -> Body:
        self._allow(request, path, "list")
        items = [_operation_shown(each) for name, each in self.operations.items() if name.startswith(path)]
        return page(request, "items" if "/zones/" in path else "operations", items, PAGE)

    def _operation(self, request: Request, path: str) -> Body:
        self._allow(request, path, "get")
        if path not in self.operations:
            raise HttpError(404, f"Resource '{path}' was not found")
        return _operation_shown(self.operations[path])


def _operation_shown(operation: Body) -> Body:
    if "/zones/" not in operation["name"]:
        return dict(operation)
    shown = {
        "name": operation["name"].rpartition("/")[2],
        "status": "DONE" if operation["done"] else "RUNNING",
        "targetLink": f"https://www.googleapis.com/compute/v1/{operation['metadata']['target']}",
    }
    if error := operation.get("error"):
        code, status = "OPERATION_FAILED", 409 if error is ABORTED else 403
        if error is NO_CAPACITY:
            code, status = "ZONE_RESOURCE_POOL_EXHAUSTED", 503
        shown |= {"error": {"errors": [{"code": code, "message": error["message"]}]}, "httpErrorStatusCode": status}
    return shown
