"""A GPU or CPU machine on Compute Engine."""

from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_gcp as gcp

from tpustack.components.tpu_vm import launched

_INPUTS = [
    "attachedDisks",
    "bootDisk",
    "guestAccelerators",
    "labels",
    "machineType",
    "metadata",
    "networkInterfaces",
    "scheduling",
    "serviceAccount",
    "shieldedInstanceConfig",
    "tags",
]


class ComputeVm(pulumi.ComponentResource):
    """`instance` is an Instance as the REST API takes it, with its boot disk first. The rest is as in TpuVm."""

    instance_name: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        *,
        project: pulumi.Input[str],
        zone: str,
        instance: Mapping[str, Any],
        supervised: bool = False,
        adopt: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("tpustack:index:ComputeVm", name, None, opts)
        given = dict(instance)
        (boot, *disks), scheduling = given.pop("disks"), given.pop("scheduling", {})
        shielded = given.pop("shieldedInstanceConfig", None)
        inputs: dict[str, Any] = {
            "name": given.pop("name"),
            "machine_type": _short(given.pop("machineType")),
            "boot_disk": {
                "auto_delete": boot.get("autoDelete"),
                "initialize_params": {
                    "image": boot["initializeParams"]["sourceImage"],
                    "size": int(boot["initializeParams"]["diskSizeGb"]),
                    "type": _short(boot["initializeParams"]["diskType"]),
                },
            },
            "attached_disks": [
                {"source": disk["source"], "device_name": disk.get("deviceName"), "mode": disk.get("mode")}
                for disk in disks
            ],
            "guest_accelerators": [
                {"type": _short(each["acceleratorType"]), "count": each["acceleratorCount"]}
                for each in given.pop("guestAccelerators", [])
            ]
            or None,
            "network_interfaces": [
                {
                    "network": each.get("network"),
                    "subnetwork": each.get("subnetwork"),
                    "access_configs": [{} for _ in each.get("accessConfigs", [])],
                }
                for each in given.pop("networkInterfaces")
            ],
            "scheduling": {
                "on_host_maintenance": scheduling.get("onHostMaintenance"),
                "automatic_restart": scheduling.get("automaticRestart"),
                "preemptible": scheduling.get("preemptible"),
                "provisioning_model": scheduling.get("provisioningModel"),
                "instance_termination_action": scheduling.get("instanceTerminationAction"),
            },
            "shielded_instance_config": shielded
            and {
                "enable_secure_boot": shielded.get("enableSecureBoot"),
                "enable_vtpm": shielded.get("enableVtpm"),
                "enable_integrity_monitoring": shielded.get("enableIntegrityMonitoring"),
            },
            "service_account": next(iter(given.pop("serviceAccounts", [])), None),
            "metadata": {item["key"]: item["value"] for item in given.pop("metadata", {}).get("items", [])},
            "labels": given.pop("labels", None),
            "tags": given.pop("tags", {}).get("items"),
        }
        if given:
            raise ValueError(
                f"ComputeVm does not support {', '.join(given)}. Use gcp.compute.Instance itself for those."
            )
        options = launched(self, supervised, adopt, _INPUTS)
        self.instance_name = gcp.compute.Instance(name, project=project, zone=zone, **inputs, opts=options).name
        self.register_outputs({"instanceName": self.instance_name})


def _short(path: str) -> str:
    return path.rpartition("/")[2]
