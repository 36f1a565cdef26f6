"""Every TPU node, queued resource and instance of a project, in every zone."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from tpustack.cloud.api import Api, ApiError
from tpustack.deploy.machine import PRICE_LABEL
from tpustack.record.plan import INSTANCE, NODE, QUEUED
from tpustack.spec.catalog import accelerators, prices
from tpustack.spec.catalog.accelerators import Accelerator
from tpustack.spec.names import region_of

# Any other state is taken to be billed.
_UNBILLED = re.compile(
    "ACCEPTED|CREATING|FAILED|HIDDEN|PENDING|PREEMPTED|PROVISIONING|STOPPED|SUSPENDED|TERMINATED|WAITING_FOR_RESOURCES"
)


@dataclass(frozen=True)
class Rented:
    kind: str
    name: str
    zone: str
    state: str
    type: str  # the TPU API's, or a machine type
    accelerator: Accelerator | None  # None where our tables lack it
    spot: bool
    created: float | None
    labels: dict[str, str]

    @property
    def stack(self) -> str | None:
        return self.labels.get("tpustack")

    @property
    def billed(self) -> bool:
        return not _UNBILLED.fullmatch(self.state)

    @property
    def hourly(self) -> float | None:
        """What its stack counts for it. A machine that does not say is priced from the table."""
        if (cents := self.labels.get(PRICE_LABEL, "")).isdecimal():
            return int(cents) / 100
        if self.accelerator is None:
            return None
        return prices.hourly(self.accelerator, region_of(self.zone), self.type if self.kind == INSTANCE else None)


@dataclass
class Inventory:
    machines: list[Rented] = field(default_factory=list)
    refused: dict[str, ApiError] = field(default_factory=dict)  # by service
    unreachable: set[str] = field(default_factory=set)


def take(api: Api, project: str, services: tuple[str, ...] = ("tpu", "compute")) -> Inventory:
    found = Inventory()
    for service in services:
        try:
            found.machines += (_tpus if service == "tpu" else _instances)(api, project, found.unreachable)
        except ApiError as error:
            found.refused[service] = error
    return found


def _pages(api: Api, service: str, path: str, unreachable: set[str]) -> Iterator[dict[str, Any]]:
    token = None
    while True:
        page = api.call("GET", service, path, {"pageToken": token})
        unreachable.update(page.get("unreachable", []), page.get("unreachables", []))
        yield page
        if not (token := page.get("nextPageToken")):
            return


def _tpus(api: Api, project: str, unreachable: set[str]) -> list[Rented]:
    """A queued resource and its node are one machine, which is deleted through the request."""

    def listed(key: str) -> list[dict[str, Any]]:
        pages = _pages(api, "tpu", f"/v2/projects/{project}/locations/-/{key}", unreachable)
        return [item for page in pages for item in page.get(key, [])]

    nodes = {(each.zone, each.name): each for each in (_node(NODE, item, item) for item in listed("nodes"))}
    requests = []
    for item in listed("queuedResources"):
        for wanted in item.get("tpu", {}).get("nodeSpec", []):
            shown = {**item, "state": item.get("state", {}).get("state", "")}
            request = _node(QUEUED, shown, wanted.get("node", {}))
            if node := nodes.pop((request.zone, wanted.get("nodeId", "")), None):
                request = replace(request, state=node.state, created=node.created)
            requests.append(request)
    return [*nodes.values(), *requests]


def _node(kind: str, item: dict[str, Any], node: dict[str, Any]) -> Rented:
    *_, zone, _, name = item["name"].split("/")
    type, scheduling = node.get("acceleratorType", ""), node.get("schedulingConfig", {})
    spot = "spot" in item or bool(scheduling.get("spot") or scheduling.get("preemptible"))
    created, labels = _moment(item.get("createTime")), node.get("labels", {})
    return Rented(kind, name, zone, item.get("state", ""), type, _parsed(type), spot, created, labels)


def _instances(api: Api, project: str, unreachable: set[str]) -> Iterator[Rented]:
    path = f"/compute/v1/projects/{project}/aggregated/instances"
    for page in _pages(api, "compute", path, unreachable):
        for scope, listed in page.get("items", {}).items():
            if listed.get("warning", {}).get("code") == "UNREACHABLE":
                unreachable.add(scope)
            yield from (_instance(scope.removeprefix("zones/"), item) for item in listed.get("instances", []))


def _instance(zone: str, item: dict[str, Any]) -> Rented:
    type, name = item["machineType"].rpartition("/")[2], accelerators.CPU
    for model, machines in accelerators.GPU_MACHINES.items():
        counts = [count for count, machine in machines.items() if machine == type and model != "t4"]
        counts += [
            each["acceleratorCount"] for each in item.get("guestAccelerators", []) if model in each["acceleratorType"]
        ]
        name = f"{model}:{counts[0]}" if counts else name
    spot = item.get("scheduling", {}).get("provisioningModel") == "SPOT"
    created, labels = _moment(item.get("creationTimestamp")), item.get("labels", {})
    return Rented(INSTANCE, item["name"], zone, item.get("status", ""), type, _parsed(name), spot, created, labels)


def _parsed(name: str) -> Accelerator | None:
    with contextlib.suppress(ValueError):
        return accelerators.parse(name)
    return None


def _moment(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None
