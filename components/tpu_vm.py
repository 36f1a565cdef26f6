"""A TPU VM, or a pod of them."""

from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_gcp as gcp

_INPUTS = [
    "acceleratorType",
    "dataDisks",
    "labels",
    "metadata",
    "networkConfig",
    "runtimeVersion",
    "schedulingConfig",
    "serviceAccount",
    "shieldedInstanceConfig",
    "tags",
]


class TpuVm(pulumi.ComponentResource):
    """`node` is a Node as the TPU REST API takes it, and its values may be outputs.

    A `supervised` machine is only launched by Pulumi, which then neither changes nor deletes it. `adopt` is the id of
    one that is already there.
    """

    node_name: pulumi.Output[str]
    state: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        *,
        project: pulumi.Input[str],
        zone: str,
        node_name: str,
        node: Mapping[str, Any],
        supervised: bool = False,
        adopt: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("tpustack:index:TpuVm", name, None, opts)
        given = dict(node)
        network, account = given.pop("networkConfig", None), given.pop("serviceAccount", None)
        disks, scheduling = given.pop("dataDisks", None), given.pop("schedulingConfig", None)
        shielded = given.pop("shieldedInstanceConfig", None)
        inputs: dict[str, Any] = {
            "accelerator_type": given.pop("acceleratorType"),
            "runtime_version": given.pop("runtimeVersion"),
            "network_config": network
            and {
                "network": network.get("network"),
                "subnetwork": network.get("subnetwork"),
                "enable_external_ips": network.get("enableExternalIps"),
            },
            "service_account": account and {"email": account["email"], "scopes": account.get("scope")},
            "data_disks": disks and [{"source_disk": disk["sourceDisk"], "mode": disk.get("mode")} for disk in disks],
            "scheduling_config": scheduling,
            "shielded_instance_config": shielded and {"enable_secure_boot": shielded.get("enableSecureBoot", False)},
            **{key: given.pop(key, None) for key in ("metadata", "labels", "tags", "description")},
        }
        if given:
            raise ValueError(f"TpuVm does not support {', '.join(given)}. Use gcp.tpu.V2Vm itself for those.")
        machine = gcp.tpu.V2Vm(
            name, project=project, zone=zone, name=node_name, **inputs, opts=launched(self, supervised, adopt, _INPUTS)
        )
        self.node_name, self.state = machine.name, machine.state
        self.register_outputs({"nodeName": self.node_name})


def launched(parent: pulumi.Resource, supervised: bool, adopt: str | None, inputs: list[str]) -> pulumi.ResourceOptions:
    if supervised:
        return pulumi.ResourceOptions(parent=parent, retain_on_delete=True, import_=adopt, ignore_changes=inputs)
    # A changed startup script would only be stored, not run; and a disk has one holder at a time.
    script = ['metadata["startup-script"]']
    return pulumi.ResourceOptions(parent=parent, import_=adopt, replace_on_changes=script, delete_before_replace=True)
