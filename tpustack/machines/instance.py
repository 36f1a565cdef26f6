"""A GPU or CPU machine on Compute Engine."""

from __future__ import annotations

from tpustack.cloud.api import Api
from tpustack.machines import listing, refusals
from tpustack.machines.driver import (
    ABSENT,
    CREATING,
    IN_QUEUE,
    LOST,
    SCOPES,
    UP,
    Body,
    Listed,
    MachineSpec,
    MachineState,
    Operation,
    Permissions,
    timestamp,
)
from tpustack.record.plan import CONTROL_KEY, SLOT_KEY, Slot

_STATES = {
    "PENDING": IN_QUEUE,
    **dict.fromkeys(["PROVISIONING", "STAGING"], CREATING),
    **dict.fromkeys(["STOPPING", "STOPPED", "SUSPENDING", "SUSPENDED", "TERMINATED"], LOST),
}


class Instance:
    kind = "instance"
    service = "compute"
    create_ends_with_machine = True
    permissions = Permissions(
        create=(
            "compute.disks.create",
            "compute.disks.use",
            "compute.disks.useReadOnly",
            "compute.instances.create",
            "compute.instances.setLabels",
            "compute.instances.setMetadata",
            "compute.instances.setServiceAccount",
            "compute.instances.setTags",
            "compute.subnetworks.use",
            "compute.subnetworks.useExternalIp",
        ),
        observe=("compute.instances.get", "compute.instances.list", "compute.zoneOperations.get"),
        delete=("compute.instances.delete",),
        user_role="roles/compute.instanceAdmin.v1",
        user=(
            "compute.instances.create",
            "compute.instances.get",
            "compute.instances.list",
            "compute.instances.delete",
            "compute.instances.setServiceAccount",
            "compute.zoneOperations.list",
        ),
    )

    def suits(self, spec: MachineSpec) -> bool:
        return not spec.tpu

    def describe(self, spec: MachineSpec) -> Body:
        zone = f"zones/{spec.zone}"
        boot = {
            "sourceImage": spec.image,
            "diskSizeGb": str(spec.boot_disk_gb),
            "diskType": f"{zone}/diskTypes/pd-balanced",
        }
        instance: Body = {
            "name": spec.name,
            "machineType": f"{zone}/machineTypes/{spec.type}",
            "disks": [{"boot": True, "autoDelete": True, "initializeParams": boot}],
            "networkInterfaces": [{"network": spec.network, "subnetwork": spec.subnetwork}],
            "scheduling": _scheduling(spec),
            "serviceAccounts": [{"email": spec.account, "scopes": SCOPES}],
            "metadata": {"items": [{"key": key, "value": value} for key, value in sorted(spec.metadata.items())]},
            "tags": {"items": [spec.name]},
            "labels": spec.labels,
        }
        if spec.external_ips:
            instance["networkInterfaces"][0]["accessConfigs"] = [{"type": "ONE_TO_ONE_NAT"}]
        if spec.family == "t4":  # the others come with their machine type
            gpu = f"{zone}/acceleratorTypes/nvidia-tesla-t4"
            instance["guestAccelerators"] = [{"acceleratorType": gpu, "acceleratorCount": spec.chips}]
        if spec.secure_boot:
            protections = ("enableSecureBoot", "enableVtpm", "enableIntegrityMonitoring")
            instance["shieldedInstanceConfig"] = dict.fromkeys(protections, True)
        if spec.disk:
            instance["disks"].append({"source": spec.disk, "deviceName": spec.disk_device, "mode": spec.disk_mode})
        return instance

    def create(self, api: Api, slot: Slot, body: Body) -> str:
        items = [
            {**item, "value": slot.name} if item["key"] == SLOT_KEY else item
            for item in body.get("metadata", {}).get("items", [])
        ]
        instance = {**body, "name": slot.name, "metadata": {"items": items}}
        return api.call("POST", "compute", f"{_zone_path(slot)}/instances", body=instance)["name"]

    def observe(self, api: Api, slots: list[Slot]) -> list[MachineState]:
        instances = listing.Collection(api, "compute", f"{_zone_path(slots[0])}/instances", "items")
        return listing.states_of(slots, lambda slot: _state(instances.find(slot.name)))

    def operation(self, api: Api, slot: Slot, name: str) -> Operation | None:
        found = api.find("compute", f"{_zone_path(slot)}/operations/{name.rpartition('/')[2]}")
        if found is None:
            return None
        if not found.get("error"):
            return Operation(found["status"] == "DONE")
        message = "; ".join(f"{each.get('code')}: {each.get('message')}" for each in found["error"]["errors"])
        return Operation(True, refusals.from_status(message, found.get("httpErrorStatusCode")))

    def busy_names(self, api: Api, slot: Slot) -> set[str]:
        operations = api.pages("compute", f"{_zone_path(slot)}/operations", "items", {"filter": "status != DONE"})
        return {each.get("targetLink", "").rpartition("/")[2] for each in operations if each["status"] != "DONE"}

    def list_all(self, api: Api, project: str, unreachable: set[str]) -> list[Listed]:
        path = f"/compute/v1/projects/{project}/aggregated/instances"
        found = []
        for page in listing.pages_of_all_zones(api, "compute", path, unreachable):
            for scope, within in page.get("items", {}).items():
                if within.get("warning", {}).get("code") == "UNREACHABLE":
                    unreachable.add(scope)
                zone = scope.removeprefix("zones/")
                found += [self._listed(project, zone, instance) for instance in within.get("instances", [])]
        return found

    def _listed(self, project: str, zone: str, instance: Body) -> Listed:
        metadata = {item["key"]: item.get("value") for item in instance.get("metadata", {}).get("items", [])}
        gpus = instance.get("guestAccelerators", [])
        return Listed(
            kind=self.kind,
            project=project,
            zone=zone,
            name=instance["name"],
            machine=_state(instance),
            tpu=False,
            type=instance["machineType"].rpartition("/")[2],
            spot=instance.get("scheduling", {}).get("provisioningModel") == "SPOT",
            created=timestamp(instance.get("creationTimestamp")),
            labels=instance.get("labels", {}),
            control=metadata.get(CONTROL_KEY),
            gpus={each["acceleratorType"].rpartition("/")[2]: each["acceleratorCount"] for each in gpus},
        )

    def resource_id(self, slot: Slot) -> str:
        return f"projects/{slot.project}/zones/{slot.zone}/instances/{slot.name}"

    def delete_path(self, slot: Slot) -> str:
        return f"/compute/v1/{self.resource_id(slot)}"

    def delete_command(self, slot: Slot) -> list[str]:
        return ["compute", "instances", "delete", slot.name]

    def ssh_command(self, slot: Slot, worker: int) -> list[str]:
        return ["compute", "ssh", slot.name]


def _zone_path(slot: Slot) -> str:
    return f"/compute/v1/projects/{slot.project}/zones/{slot.zone}"


def _scheduling(spec: MachineSpec) -> Body:
    can_migrate = spec.family == "cpu" and not spec.spot
    scheduling: Body = {"onHostMaintenance": "MIGRATE" if can_migrate else "TERMINATE"}
    if spec.spot:
        scheduling |= {"provisioningModel": "SPOT", "preemptible": True, "instanceTerminationAction": "DELETE"}
    return scheduling | {"automaticRestart": not spec.spot}


def _state(instance: Body | None) -> MachineState:
    if instance is None:
        return MachineState(ABSENT)
    status = instance.get("status", "")
    return MachineState(_STATES.get(status, UP), status)
