"""TPU nodes, queued resources and instances: their states, their operations and their REST calls."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from tpustack.rehearsal import google_errors
from tpustack.rehearsal.web import HttpError, Request, Route, page

Body = dict[str, Any]
PAGE = 100
_INSTANCE_STATES = {"CREATING": "PROVISIONING", "READY": "RUNNING", "DELETING": "STOPPING", "PREEMPTED": "TERMINATED"}


@dataclass
class Conditions:
    """How the cloud is behaving. Times of the form `_until` are on the clock; the rest are seconds."""

    create: float = 0.4
    delete: float = 0.2
    provisioning: float = 0.4
    no_capacity_until: float = 0
    create_error: str | Body | None = None  # ends every create: a name from google_errors, or an operation's error
    refusals: dict[str, str] = field(default_factory=dict)  # the same for a ZONE or ZONE/TYPE, as the API names types
    hosts_early: float = 0.2  # hosts boot this long before their machine is ready
    preempted_creates: int = 0  # this many of the next machines are preempted while they are being created
    bad_hosts: int = 0  # this many of the next machines have a host that does not boot
    deletes_refused: bool = False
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
    powered: bool = False
    has_bad_host: bool = False
    queued_resource: str | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def zone(self) -> str:
        return self.path.split("/")[3]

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
            request = {"queuedResource": self.queued_resource} if self.queued_resource else {}
            return {**self.body, **request, "name": self.path, "state": self.state}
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
        now = self.clock()
        for machine in list(self.machines.values()):
            if machine.state == "CREATING":
                self._advance_creation(machine, now)
            elif machine.state == "DELETING" and machine.due <= now and self.power.is_off(machine):
                machine.operation["done"] = True
                del self.machines[machine.path]
        for request in [each for each in self.requests.values() if each.due <= now]:
            self._advance_request(request, now)

    def _error(self, path: str, body: Body, now: float) -> Body | None:
        """Why a create would fail now."""
        conditions, zone = self.conditions, path.split("/")[3]
        kind = body.get("acceleratorType") or body.get("machineType", "").rpartition("/")[2]
        error = conditions.create_error or conditions.refusals.get(f"{zone}/{kind}") or conditions.refusals.get(zone)
        error = error or ("no-capacity" if now < conditions.no_capacity_until else None)
        return google_errors.BY_NAME[error].of(path) if isinstance(error, str) else error

    def _advance_creation(self, machine: Machine, now: float) -> None:
        conditions = self.conditions
        if not machine.powered and now >= max(machine.due - conditions.hosts_early, machine.shows_at):
            if not machine.queued_resource and (error := self._error(machine.path, machine.body, now)):
                machine.operation.update(done=True, error=error)
                del self.machines[machine.path]
                return
            machine.powered, machine.has_bad_host = True, conditions.bad_hosts > 0
            conditions.bad_hosts = max(conditions.bad_hosts - 1, 0)
            self.power.on(machine)
        if machine.powered and now >= machine.due:
            machine.state, machine.operation["done"] = "READY", True
            if conditions.preempted_creates > 0:
                conditions.preempted_creates -= 1
                machine.operation["error"] = google_errors.PREEMPTED.of(machine.path)
                self.preempt(machine)

    def _advance_request(self, request: QueuedResource, now: float) -> None:
        state, node = request.state["state"], self.machines.get(request.node)
        body = request.body["tpu"]["nodeSpec"][0]["node"]
        error = self._error(request.node, body, now) if state == "WAITING_FOR_RESOURCES" else None
        if error and (self.conditions.create_error or error != google_errors.NO_CAPACITY.of(request.node)):
            request.state = {"state": "FAILED", "failedData": {"error": error}}
        elif state == "WAITING_FOR_RESOURCES" and not error:
            request.state, request.due = {"state": "PROVISIONING"}, now + self.conditions.provisioning
            self.machines[request.node] = Machine(
                request.node, body, request.due, now, {}, queued_resource=request.path
            )
        elif state == "PROVISIONING":
            request.state = {"state": "ACTIVE"}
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
        if self.conditions.deletes_refused:
            raise HttpError(403, f"Permission denied on '{path}'")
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
                machine.operation.update(done=True, error=google_errors.ABORTED.of(path))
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
        errors = [{"code": error["code"], "message": error["message"]}]
        shown |= {"error": {"errors": errors}, "httpErrorStatusCode": error.get("status", 403)}
    return shown
