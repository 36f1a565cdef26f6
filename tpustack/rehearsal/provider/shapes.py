"""What Google's provider sends to the API for a machine's Pulumi inputs."""

from typing import Any

Inputs = dict[str, Any]


def _without(given: Inputs, *keys: str) -> Inputs:
    return {key: value for key, value in given.items() if key not in keys}


def node(inputs: Inputs) -> Inputs:
    body = {"acceleratorType": "v2-8", **_without(inputs, "project", "zone", "name")}
    if account := body.get("serviceAccount"):
        body["serviceAccount"] = {"scope" if key == "scopes" else key: value for key, value in account.items()}
    return body


def instance(inputs: Inputs) -> Inputs:
    zone, boot = f"zones/{inputs['zone']}", inputs["bootDisk"]
    made_from = {
        "sourceImage": boot["initializeParams"]["image"],
        "diskSizeGb": str(int(boot["initializeParams"]["size"])),
        "diskType": f"{zone}/diskTypes/{boot['initializeParams']['type']}",
    }
    body = {
        **_without(inputs, "project", "zone", "bootDisk", "attachedDisks", "serviceAccount"),
        "machineType": f"{zone}/machineTypes/{inputs['machineType']}",
        "disks": [
            {"boot": True, "autoDelete": boot.get("autoDelete", True), "initializeParams": made_from},
            *inputs.get("attachedDisks", []),
        ],
        "networkInterfaces": [
            _without(each, "accessConfigs")
            | ({"accessConfigs": [{"type": "ONE_TO_ONE_NAT"}]} if each.get("accessConfigs") else {})
            for each in inputs["networkInterfaces"]
        ],
        "guestAccelerators": [
            {"acceleratorType": f"{zone}/acceleratorTypes/{each['type']}", "acceleratorCount": int(each["count"])}
            for each in inputs.get("guestAccelerators", [])
        ],
        "serviceAccounts": [inputs["serviceAccount"]] if "serviceAccount" in inputs else [],
        "metadata": {
            "items": [{"key": key, "value": value} for key, value in sorted(inputs.get("metadata", {}).items())]
        },
        "tags": {"items": inputs.get("tags", [])},
    }
    return {key: value for key, value in body.items() if value}
