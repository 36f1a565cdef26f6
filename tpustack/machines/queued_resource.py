"""A TPU that is requested through the Cloud TPU API's queue. The request and its node are one machine."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tpustack.cloud.api import Api
from tpustack.machines import listing, refusals, tpu_node
from tpustack.machines.driver import (
    ABSENT,
    CREATING,
    DELETING,
    IN_QUEUE,
    LOST,
    UP,
    Body,
    Listed,
    MachineSpec,
    MachineState,
)
from tpustack.machines.tpu_node import TpuNode, parent
from tpustack.record.plan import Slot

_STATES = {
    **dict.fromkeys(["CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES"], IN_QUEUE),
    "PROVISIONING": CREATING,
    **dict.fromkeys(["SUSPENDING", "SUSPENDED"], LOST),
    "DELETING": DELETING,
}


class QueuedResource(TpuNode):
    kind = "queued"
    create_ends_with_machine = False

    def suits(self, spec: MachineSpec) -> bool:
        return spec.tpu and spec.queued

    def create(self, api: Api, slot: Slot, body: Body) -> str:
        """A queued resource states how capacity is bought on the request, not on the node."""
        node = tpu_node.node_for(slot, body)
        scheduling = node.pop("schedulingConfig", {})
        request: Body = {"tpu": {"nodeSpec": [{"parent": parent(slot), "nodeId": slot.name, "node": node}]}}
        if scheduling.get("spot"):
            request["spot"] = {}
        if scheduling.get("reserved"):
            request["reservationName"] = f"{parent(slot)}/reservations/-"  # any, as gcloud's --reserved sends
        path = f"/v2/{parent(slot)}/queuedResources"
        return api.call("POST", "tpu", path, {"queuedResourceId": slot.name}, request)["name"]

    def observe(self, api: Api, slots: list[Slot]) -> list[MachineState]:
        """Requests are listed before nodes, so that an active request's node is there to be seen."""
        requests = listing.Collection(api, "tpu", f"/v2/{parent(slots[0])}/queuedResources", "queuedResources")
        nodes = tpu_node.nodes_beside(api, slots[0])
        return listing.states_of(slots, lambda slot: _state(requests.find(slot.name), lambda: nodes.find(slot.name)))

    def list_all(self, api: Api, project: str, unreachable: set[str]) -> list[Listed]:
        requests = tpu_node.in_all_zones(api, project, "queuedResources", unreachable)
        nodes = tpu_node.in_all_zones(api, project, "nodes", unreachable) if requests else []
        by_place = {tuple(node["name"].split("/")[3::2]): node for node in nodes}

        def listed(request: Body, wanted: Body) -> Listed:
            node = by_place.get((request["name"].split("/")[3], wanted.get("nodeId", "")))
            asked = {**wanted.get("node", {}), "createTime": (node or request).get("createTime")}
            found = tpu_node.listed(self.kind, project, request["name"], asked, _state(request, lambda: node))
            return replace(found, spot=found.spot or "spot" in request)

        return [listed(each, wanted) for each in requests for wanted in each.get("tpu", {}).get("nodeSpec", [])]

    def resource_id(self, slot: Slot) -> str:
        return f"{parent(slot)}/queuedResources/{slot.name}"

    def delete_path(self, slot: Slot) -> str:
        """Forcing the request takes its node with it."""
        return f"/v2/{self.resource_id(slot)}?force=true"

    def delete_command(self, slot: Slot) -> list[str]:
        return ["compute", "tpus", "queued-resources", "delete", slot.name, "--force"]


def _state(request: Body | None, find_node: Callable[[], Body | None]) -> MachineState:
    if request is None:
        return MachineState(ABSENT)
    state = request.get("state", {}).get("state", "")
    if state == "FAILED":
        error = request["state"].get("failedData", {}).get("error", {})
        return MachineState(LOST, state, refusals.from_rpc_error(error))
    if state == "ACTIVE":  # a request can stay active for a while after its node was preempted
        node = find_node()
        return tpu_node.node_state(node) if node else MachineState(LOST, "gone")
    if state == "PROVISIONING" and (node := find_node()) and node.get("state") == "READY":
        return tpu_node.node_state(node)  # a node that is ready is billed, whatever its request says
    return MachineState(_STATES.get(state, UP), state)
