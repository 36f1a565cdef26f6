"""Listing and deleting declared resources through Google's REST APIs, as `tpustack purge` does."""

import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any

from tpustack.rehearsal.provider import kinds
from tpustack.rehearsal.provider.store import ResourceStore
from tpustack.rehearsal.storage.buckets import Buckets
from tpustack.rehearsal.web import HttpError, Request, Response, Route, page

Body = dict[str, Any]
PAGE = 2  # small, so that a client that ignores paging fails
OPERATION_SECONDS = 0.2
COMPUTE_URL = "https://www.googleapis.com/compute/v1/"
_COMPUTE = {
    "networks": kinds.NETWORK,
    "firewalls": kinds.FIREWALL,
    "routers": kinds.ROUTER,
    "subnetworks": kinds.SUBNETWORK,
    "disks": kinds.DISK,
}
# By type: the path of its collection, the key of its listing, and the start of its permissions.
_OTHERS = {
    kinds.ACCOUNT: ("/v1/(projects/[^/]+/serviceAccounts", "accounts", "iam.serviceAccounts"),
    kinds.ROLE: ("/v1/(projects/[^/]+/roles", "roles", "iam.roles"),
    kinds.POOL: (
        "/v1/(projects/[^/]+/locations/global/workloadIdentityPools",
        "workloadIdentityPools",
        "iam.workloadIdentityPools",
    ),
    kinds.FUNCTION: ("/v2/(projects/[^/]+/locations/[^/]+/functions", "functions", "cloudfunctions.functions"),
    kinds.ALERT: ("/v3/(projects/[^/]+/alertPolicies", "alertPolicies", "monitoring.alertPolicies"),
    kinds.CHANNEL: (
        "/v3/(projects/[^/]+/notificationChannels",
        "notificationChannels",
        "monitoring.notificationChannels",
    ),
}


class Deletions:
    def __init__(
        self,
        store: ResourceStore,
        buckets: Buckets,
        lock: threading.RLock,
        delete: Callable[[str, str, Body], object],
    ) -> None:
        self._store, self._buckets, self._lock, self._delete = store, buckets, lock, delete
        self._operations: dict[str, Body] = {}
        self._numbers = itertools.count(1)

    def routes(self) -> list[Route]:
        collections = "|".join(_COMPUTE)
        return [
            ("GET", "/compute/v1/(projects/[^/]+/(?:global|regions/[^/]+))/(networks|firewalls|routers)", self._listed),
            ("GET", "/compute/v1/(projects/[^/]+)/aggregated/(routers|subnetworks|disks)", self._aggregated),
            ("DELETE", f"/compute/v1/(projects/.+)/({collections})/{{}}", self._delete_in_compute),
            ("GET", r"/(?:compute/v1|v1|v2)/(projects/.+/operations/delete-resource-\d+)", self._operation),
            *(("GET", f"{path})", functools.partial(self._list, token)) for token, (path, *_) in _OTHERS.items()),
            *(
                ("DELETE", f"{path}/[^/]+)", functools.partial(self._delete_other, token))
                for token, (path, *_) in _OTHERS.items()
            ),
            ("DELETE", "/v1/(projects/[^/]+/locations/[^/]+/jobs/[^/]+)", self._delete_job),
            ("GET", "/storage/v1/b", self._list_buckets),
            ("DELETE", "/storage/v1/b/{}", self._delete_bucket),
        ]

    def _compute_items(self, request: Request, parent: str, collection: str) -> list[Body]:
        self._store.require(request, f"compute.{collection}.list")
        items = []
        for id, record in self._store.of(_COMPUTE[collection]).items():
            inputs = record["inputs"]
            if id.startswith(f"{parent}/") and request.query.get("filter") in (None, f"name={inputs['name']}"):
                network = {"network": COMPUTE_URL + inputs["network"]} if "network" in inputs else {}
                items.append({"name": inputs["name"], "selfLink": COMPUTE_URL + id, **network})
        return items

    def _listed(self, request: Request, parent: str, collection: str) -> Body:
        return page(request, "items", self._compute_items(request, parent, collection), PAGE)

    def _aggregated(self, request: Request, project: str, collection: str) -> Body:
        shown = page(request, "items", self._compute_items(request, project, collection), PAGE)
        places: Body = {"regions/me-west1": {"warning": {"code": "NO_RESULTS_ON_PAGE"}}}
        for item in shown.get("items", []):
            place = "/".join(item["selfLink"].split("/")[-4:-2])
            places[place] = {collection: [*places.get(place, {}).get(collection, []), item]}
        return shown | {"items": places}

    def _delete_in_compute(self, request: Request, place: str, collection: str, name: str) -> Body:
        self._store.require(request, f"compute.{collection}.delete")
        token, id = _COMPUTE[collection], f"{place}/{collection}/{name}"
        self._store.inputs(token, id)
        operation = f"{place}/operations/delete-resource-{next(self._numbers)}"

        def finish(error: HttpError | None) -> Body:
            failure = error and {"errors": [{"code": "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", "message": str(error)}]}
            return {"status": "DONE", **({"error": failure, "httpErrorStatusCode": 400} if failure else {})}

        begun = {"name": operation.rpartition("/")[2], "selfLink": COMPUTE_URL + operation, "status": "RUNNING"}
        return self._later(token, id, operation, begun, finish)

    def _later(self, token: str, id: str, name: str, begun: Body, finish: Callable[[HttpError | None], Body]) -> Body:
        """The resource stays until its operation is done."""

        def carry_out() -> None:
            try:
                self._remove(token, id)
                self._operations[name] = begun | finish(None)
            except HttpError as error:
                self._operations[name] = begun | finish(error)

        self._operations[name] = begun
        threading.Timer(OPERATION_SECONDS, carry_out).start()
        return begun

    def _operation(self, request: Request, name: str) -> Body:
        if name not in self._operations:
            raise HttpError(404, f"The resource '{name}' was not found")
        return self._operations[name]

    def _list(self, token: str, request: Request, collection: str) -> Body:
        _, key, permissions = _OTHERS[token]
        self._store.require(request, f"{permissions}.list")
        records = [(id, each) for id, each in self._store.of(token).items() if id.startswith(f"{collection}/")]
        return page(request, key, [{**each["inputs"], "name": id, **each["outputs"]} for id, each in records], PAGE)

    def _delete_other(self, token: str, request: Request, name: str) -> Body:
        self._store.require(request, f"{_OTHERS[token][2]}.delete")
        by_name = {each["outputs"].get("name"): id for id, each in self._store.of(token).items()}
        id = by_name.get(name, name)  # a pool's name holds the project's number
        self._store.inputs(token, id)
        if token in (kinds.ACCOUNT, kinds.ROLE, kinds.ALERT, kinds.CHANNEL):
            self._remove(token, id)
            return {"name": name, "deleted": True} if token == kinds.ROLE else {}
        parent = name if token == kinds.POOL else name.rpartition("/functions/")[0]
        operation = f"{parent}/operations/delete-resource-{next(self._numbers)}"
        return self._later(token, id, operation, {"name": operation}, lambda error: {"done": True})

    def _delete_job(self, request: Request, id: str) -> Body:
        self._store.require(request, "cloudscheduler.jobs.delete")
        self._remove(kinds.JOB, id)
        return {}

    def _list_buckets(self, request: Request) -> Body:
        self._store.require(request, "storage.buckets.list")
        if "project" not in request.query:
            raise HttpError(400, "Required parameter: project")
        items = [
            {"name": name, "location": record["inputs"]["location"].upper()}
            for name, record in sorted(self._store.of(kinds.BUCKET).items())
            if name.startswith(request.query.get("prefix", ""))
        ]
        return page(request, "items", items, PAGE)

    def _delete_bucket(self, request: Request, name: str) -> Response:
        self._store.require(request, "storage.buckets.delete", name)
        if self._buckets[name].items:
            raise HttpError(409, "The bucket you tried to delete is not empty.")
        self._remove(kinds.BUCKET, name)
        return Response(status=204)

    def _remove(self, token: str, id: str) -> None:
        with self._lock:
            inputs = self._store.inputs(token, id)
            for kind in (kinds.FIREWALL, kinds.ROUTER, kinds.SUBNETWORK):
                if users := self._referring(kind, "network", id):
                    raise HttpError(400, f"The network resource '{id}' is already being used by '{users[0]}'")
            self._delete(token, id, {})
            for kind, key, value in _parts(token, id, inputs):
                for part in self._referring(kind, key, value):
                    self._store.set(kind, part, None)
            if token == kinds.ACCOUNT:
                self._orphan_grants(f"serviceAccount:{id.rpartition('/')[2]}")

    def _referring(self, kind: str, key: str, value: str) -> list[str]:
        return [id for id, record in self._store.of(kind).items() if record["inputs"].get(key) == value]

    def _orphan_grants(self, member: str) -> None:
        """A deleted account's grants stay in their policies, and a new account of the same name does not get them."""
        for kind in kinds.GRANTS:
            for id in self._referring(kind, "member", member):
                inputs = self._store.inputs(kind, id) | {"member": f"deleted:{member}"}
                self._store.set(kind, id, {"inputs": inputs, "outputs": {}})


def _parts(token: str, id: str, inputs: Body) -> list[tuple[str, str, str]]:
    """What is deleted with a resource: each type, and the input and value by which it belongs to the resource."""
    if token == kinds.ROUTER:
        return [(kinds.NAT, "router", inputs["name"])]
    if token == kinds.FUNCTION:
        return [(kinds.INVOKER, "service", inputs["name"])]
    if token == kinds.BUCKET:
        return [(kinds.OBJECT, "bucket", id), (kinds.BUCKET_GRANT, "bucket", id)]
    if token == kinds.ACCOUNT:
        return [(kinds.ACCOUNT_GRANT, "serviceAccountId", id), (kinds.BINDING, "serviceAccountId", id)]
    if token == kinds.POOL:
        return [(kinds.POOL_PROVIDER, "workloadIdentityPoolId", inputs["workloadIdentityPoolId"])]
    return []
