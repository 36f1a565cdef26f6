"""A TPU that is created directly through the Cloud TPU API."""

from __future__ import annotations

from tpustack.cloud.api import Api
from tpustack.machines import listing, refusals
from tpustack.machines.driver import (
    ABSENT,
    CREATING,
    DELETING,
    LOST,
    SCOPES,
    UP,
    Body,
    Change,
    Listed,
    MachineSpec,
    MachineState,
    Operation,
    Permissions,
    timestamp,
)
from tpustack.record.plan import CONTROL_KEY, SLOT_KEY, Slot
from tpustack.record.reports import Claim

# A state that is not listed counts as UP: it is billed, and judged by its heartbeats.
_STATES = {
    "CREATING": CREATING,
    "DELETING": DELETING,
    **dict.fromkeys(["PREEMPTED", "TERMINATED", "STOPPING", "STOPPED", "HIDING", "HIDDEN"], LOST),
}


class TpuNode:
    kind = "node"
    service = "tpu"
    part_suffix = ""
    permissions = Permissions(
        create=("tpu.nodes.create",),
        observe=("tpu.nodes.get", "tpu.nodes.list", "tpu.operations.get", "tpu.operations.list"),
        delete=("tpu.nodes.delete",),
        user_role="roles/tpu.admin",
        user=(
            "tpu.nodes.create",
            "tpu.nodes.get",
            "tpu.nodes.list",
            "tpu.nodes.delete",
            "tpu.nodes.update",  # the first `tpustack ssh` adds a key to the node's metadata, also with OS Login
            "tpu.operations.get",
            "tpu.operations.list",
        ),
    )

    def suits(self, spec: MachineSpec) -> bool:
        return not (spec.on_compute or spec.queued or spec.flex_start or spec.slices > 1)

    def is_declarable(self, spec: MachineSpec) -> bool:
        return True

    def describe(self, spec: MachineSpec) -> Body:
        node: Body = {
            "acceleratorType": spec.type,
            "runtimeVersion": spec.image,
            "networkConfig": {
                "network": spec.network,
                "subnetwork": spec.subnetwork,
                "enableExternalIps": spec.external_ips,
            },
            "serviceAccount": {"email": spec.account, "scope": SCOPES},
            "metadata": spec.metadata,
            "tags": [spec.name],
            "labels": spec.labels,
        }
        if spec.spot or spec.reserved:
            node["schedulingConfig"] = {"spot" if spec.spot else "reserved": True}
        if spec.secure_boot:
            node["shieldedInstanceConfig"] = {"enableSecureBoot": True}
        if spec.disk:
            node["dataDisks"] = [{"sourceDisk": spec.disk, "mode": spec.disk_mode}]
        return node

    def create(self, api: Api, slot: Slot, body: Body) -> str:
        return api.call("POST", "tpu", f"/v2/{parent(slot)}/nodes", {"nodeId": slot.name}, node_for(slot, body))["name"]

    def observe(self, api: Api, slots: list[Slot]) -> list[MachineState]:
        nodes = nodes_beside(api, slots[0])
        return listing.states_of(slots, lambda slot: node_state(nodes.find(slot.name)))

    def operation(self, api: Api, slot: Slot, name: str) -> Operation | None:
        found = api.find("tpu", f"/v2/{parent(slot)}/operations/{name.rpartition('/')[2]}")
        if found is None:
            return None
        refusal = refusals.from_rpc_error(found["error"]) if found.get("error") else None
        return Operation(found.get("done", False), refusal)

    def busy_names(self, api: Api, slot: Slot) -> set[str]:
        operations = api.pages("tpu", f"/v2/{parent(slot)}/operations", "operations")
        targets = (each.get("metadata", {}).get("target", "") for each in operations if not each.get("done"))
        return {target.rpartition("/")[2] for target in targets}

    def changes(self, api: Api, slot: Slot) -> list[Change]:
        found = []
        for operation in api.pages("tpu", f"/v2/{parent(slot)}/operations", "operations"):
            facts = operation.get("metadata", {})
            ended_at = timestamp(facts.get("endTime"))
            if ended_at and facts.get("verb") in ("create", "delete") and not operation.get("error"):
                *_, collection, name = facts["target"].split("/")
                found.append(Change(collection, name, facts["verb"] == "create", ended_at))
        return found

    def list_all(self, api: Api, project: str, unreachable: set[str]) -> list[Listed]:
        """Without the nodes of queued resources, which are deleted through their requests."""
        nodes = in_all_zones(api, project, "nodes", unreachable)
        return [
            listed(self.kind, project, node["name"], node, node_state(node))
            for node in nodes
            if not node.get("queuedResource")
        ]

    def accessories(self, api: Api, project: str, names: list[str]) -> list[str]:
        return []

    def resource_id(self, slot: Slot) -> str:
        return f"{parent(slot)}/nodes/{slot.name}"

    def delete_path(self, slot: Slot) -> str:
        return f"/v2/{self.resource_id(slot)}"

    def delete_command(self, slot: Slot) -> list[str]:
        return ["compute", "tpus", "tpu-vm", "delete", slot.name]

    def ssh_command(self, slot: Slot, worker: int, claim: Claim | None = None) -> list[str]:
        """Only the alpha track can tunnel to a TPU."""
        return ["alpha", "compute", "tpus", "tpu-vm", "ssh", slot.name, f"--worker={worker}"]


def parent(slot: Slot) -> str:
    return f"projects/{slot.project}/locations/{slot.zone}"


def node_for(slot: Slot, body: Body) -> Body:
    return {**body, "metadata": {**body.get("metadata", {}), SLOT_KEY: slot.name}}


def nodes_beside(api: Api, slot: Slot) -> listing.Collection:
    return listing.Collection(api, "tpu", f"/v2/{parent(slot)}/nodes", "nodes")


def node_state(node: Body | None) -> MachineState:
    if node is None:
        return MachineState(ABSENT)
    state = node.get("state", "")
    return MachineState(_STATES.get(state, UP), state)


def in_all_zones(api: Api, project: str, collection: str, unreachable: set[str]) -> list[Body]:
    path = f"/v2/projects/{project}/locations/-/{collection}"
    pages = listing.pages_of_all_zones(api, "tpu", path, unreachable)
    return [item for page in pages for item in page.get(collection, [])]


def listed(kind: str, project: str, full_name: str, node: Body, state: MachineState) -> Listed:
    *_, zone, _, name = full_name.split("/")
    scheduling = node.get("schedulingConfig", {})
    return Listed(
        kind=kind,
        project=project,
        zone=zone,
        name=name,
        machine=state,
        tpu=True,
        type=node.get("acceleratorType", ""),
        spot=bool(scheduling.get("spot") or scheduling.get("preemptible")),
        created=timestamp(node.get("createTime")),
        labels=node.get("labels", {}),
        control=node.get("metadata", {}).get(CONTROL_KEY),
    )
