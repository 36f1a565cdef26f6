"""Instance templates and workload policies, and the hosts that a group makes from them."""

from collections.abc import Callable

from tpustack.rehearsal.compute.machine import Body
from tpustack.rehearsal.compute.machine_rules import require
from tpustack.rehearsal.web import HttpError, Request, Route, page
from tpustack.spec.catalog import accelerators

PAGE = 2
_COLLECTIONS = "instanceTemplates|resourcePolicies"
_REGION = "projects/[^/]+/regions/[^/]+"


class Templates:
    """Not thread-safe. A new one is ready only once its operation has been waited for."""

    def __init__(self, require: Callable[[Request, str], None], groups: Callable[[], list[Body]]) -> None:
        self._require, self._groups = require, groups
        self.made: dict[str, Body] = {}
        self._unready: set[str] = set()

    def routes(self) -> list[Route]:
        return [
            ("POST", f"/compute/v1/({_REGION})/({_COLLECTIONS})", self._create),
            ("GET", f"/compute/v1/({_REGION})/({_COLLECTIONS})", self._list),
            ("DELETE", f"/compute/v1/({_REGION}/({_COLLECTIONS})/[^/]+)", self._delete),
            ("GET", f"/compute/v1/(projects/[^/]+)/aggregated/({_COLLECTIONS})", self._aggregated),
            ("POST", f"/compute/v1/({_REGION})/operations/insert-([^/]+)/wait", self._wait),
        ]

    def host_of(self, request: Request, group: Body, zone: str) -> Body:
        """The body of each instance of that group."""
        for permission in ("instanceTemplates.useReadOnly", "resourcePolicies.use", "instances.create"):
            self._require(request, f"compute.{permission}")
        paths = group["instanceTemplate"], group.get("resourcePolicies", {}).get("workloadPolicy", "")
        template, policy = (self._ready(path, zone) for path in paths)
        host, topology = template["properties"], policy["workloadPolicy"]["acceleratorTopology"]
        shape = accelerators.of_machine_type(host["machineType"], group["targetSize"])
        require(shape and shape.topology == topology, f"The size of the group does not match the topology {topology}.")
        require(group.get("targetSizePolicy") == {"mode": "BULK"}, "A group with a topology needs the mode BULK.")
        repair = group.get("instanceLifecyclePolicy", {}).get("defaultActionOnFailure")
        require(repair == "DO_NOTHING", "A group in the mode BULK cannot repair its instances.")
        disks = f"{paths[0].partition('/regions/')[0]}/zones/{zone}/disks"
        placed = [
            {**each, "source": f"{disks}/{each['source']}"} if "source" in each else each for each in host["disks"]
        ]
        return {**host, "disks": placed}

    def _ready(self, path: str, zone: str) -> Body:
        if path not in self.made or f"/regions/{zone.rpartition('-')[0]}/" not in path:
            raise HttpError(404, f"The resource '{path}' was not found")
        if path in self._unready:
            self._unready.remove(path)
            raise HttpError(400, f"The resource '{path}' is not ready")
        return self.made[path]

    def _create(self, request: Request, region: str, collection: str) -> Body:
        self._require(request, f"compute.{collection}.create")
        body = request.json()
        if (path := f"{region}/{collection}/{body['name']}") in self.made:
            raise HttpError(409, f"The resource '{path}' already exists")
        if host := body.get("properties"):
            zonal = [host["machineType"], host["disks"][0]["initializeParams"]["diskType"]]
            require("/" not in "".join(zonal) and not {"name", "params"} & host.keys(), "Invalid value in properties.")
        self.made[path] = body
        self._unready.add(path)
        return {"name": f"insert-{collection}-{body['name']}", "status": "RUNNING"}

    def _wait(self, request: Request, region: str, operation: str) -> Body:
        self._require(request, "compute.regionOperations.get")
        self._unready.discard(f"{region}/{operation.replace('-', '/', 1)}")
        return {"name": f"insert-{operation}", "status": "DONE"}

    def _within(self, request: Request, parent: str, collection: str) -> dict[str, Body]:
        self._require(request, f"compute.{collection}.list")
        return {path: each for path, each in self.made.items() if path.startswith(parent) and f"/{collection}/" in path}

    def _list(self, request: Request, region: str, collection: str) -> Body:
        return page(request, "items", list(self._within(request, f"{region}/", collection).values()), PAGE)

    def _aggregated(self, request: Request, project: str, collection: str) -> Body:
        places: Body = {}
        for path, each in self._within(request, f"{project}/", collection).items():
            places.setdefault(f"regions/{path.split('/')[3]}", {collection: []})[collection].append(each)
        return {"items": places}

    def _delete(self, request: Request, path: str, collection: str) -> Body:
        self._require(request, f"compute.{collection}.delete")
        if path not in self.made:
            raise HttpError(404, f"The resource '{path}' was not found")
        for group in self._groups():
            used = (group["instanceTemplate"], group["resourcePolicies"]["workloadPolicy"])
            require(path not in used, f"The resource '{path}' is already being used by '{group['name']}'")
        del self.made[path]
        operation = f"{path.rsplit('/', 2)[0]}/operations/delete"
        return {"name": "delete", "status": "DONE", "selfLink": f"https://www.googleapis.com/compute/v1/{operation}"}
