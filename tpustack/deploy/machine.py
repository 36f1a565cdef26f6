"""The one description of a stack's machine. Pulumi builds the first from it, and the supervisor every later one."""

import collections
import json
from collections.abc import Iterable, Sequence
from typing import Any

from tpustack import startup_scripts
from tpustack.deploy import file_tree
from tpustack.deploy.bundles import Bundle
from tpustack.record.plan import CONTROL_KEY, INSTANCE, NODE, QUEUED, SLOT_KEY, Machine, Slot
from tpustack.spec.catalog.accelerators import GPU, TPU
from tpustack.spec.experiment import Experiment
from tpustack.spec.names import control_region
from tpustack.spec.run_spec import BOOT_DISK_GB, RunSpec
from tpustack.spec.sweep import ACCELERATOR

SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]  # the account's grants are what limit it
OWNER_LABEL, PRICE_LABEL = "tpustack-owner", "tpustack-cents"  # for `tpustack doctor`


def kind_of(run: RunSpec) -> str:
    return INSTANCE if run.accelerator.kind != TPU else QUEUED if run.settings.queued else NODE


def slots_of(stack: Experiment, existing: Sequence[Slot] = ()) -> list[Slot]:
    """As many as can be filled at once. `existing` ones stay if they can, as a run may be live in them."""
    project, base, region = stack.project, stack.names.base, control_region(stack.region)
    slots = {}
    for kind, runs in collections.Counter(map(kind_of, stack.runs)).items():
        pool = f"{base}-{'vm' if kind == INSTANCE else 'tpu'}" if ACCELERATOR in stack.settings.sweep else base
        for name in (f"{pool}-{number}" if number else pool for number in range(min(runs, stack.at_once))):
            backstop = f"projects/{project}/locations/{region}/jobs/{name}-backstop"
            slots[name] = Slot(kind, project, stack.zone, name, backstop)
    if all(each.zone == stack.zone and slots.get(each.name, each) == each for each in existing):
        slots = {each.name: each for each in existing} | slots
    return list(slots.values())


def shapes(stack: Experiment, machines: Iterable[Machine]) -> str:
    """A digest of what the machines are; with swept accelerators, a JSON map with one for each."""
    disk = stack.settings.disk and stack.settings.disk.size_gb
    digests = {each.accelerator: file_tree.digest([shape(each), disk]) for each in machines}
    if ACCELERATOR not in stack.settings.sweep:
        return next(iter(digests.values()))
    return json.dumps(digests | {"": file_tree.digest([network_paths(stack), disk_path(stack), disk])}, sort_keys=True)


def shape(machine: Machine) -> dict[str, Any]:
    """Without our agent, its script and the labels for people, so that an upgrade leaves a running machine alone."""
    body = {key: value for key, value in machine.body.items() if key != "metadata"}
    return body | {"labels": {"tpustack": body["labels"]["tpustack"]}}


def job_account(stack: Experiment) -> str:
    return f"{stack.names.account_prefix}-job@{stack.project}.iam.gserviceaccount.com"


def network_paths(stack: Experiment) -> tuple[str, str]:
    network, names, project = stack.settings.network, stack.names, stack.project
    subnetwork = network.subnetwork or network.existing or names.subnetwork(stack.region)
    return (
        f"projects/{project}/global/networks/{network.existing or names.base}",
        f"projects/{project}/regions/{stack.region}/subnetworks/{subnetwork}",
    )


def disk_path(stack: Experiment) -> str | None:
    if (disk := stack.settings.disk) is None:
        return None
    return f"projects/{stack.project}/zones/{stack.zone}/disks/{disk.existing or stack.names.disk}"


def describe(stack: Experiment, run: RunSpec, agent: Bundle, owner: str) -> Machine:
    accelerator = run.accelerator
    use = None if not run.settings.disk else "format" if run.writes_disk else "read-only"
    metadata = {
        "startup-script": startup_scripts.render(startup_scripts.Boot(stack.bucket, agent.name, agent.sha256, use)),
        CONTROL_KEY: stack.control,
        SLOT_KEY: stack.names.base,
        "enable-oslogin": "TRUE",  # or `gcloud ssh` would write keys into this map
        "enable-guest-attributes": "TRUE",  # IAP tunnels to a TPU read its host keys from them
    }
    body = (_node if accelerator.kind == TPU else _instance)(stack, run, metadata)
    body["labels"] = stack.names.labels | {OWNER_LABEL: owner, PRICE_LABEL: str(round(run.price * 100))}
    grant = (accelerator.family, accelerator.chips) if run.settings.trc else ("", 0)
    return Machine(accelerator.name, accelerator.hosts, run.price, body, kind_of(run), *grant)


def _disk_mode(run: RunSpec) -> str:
    return "READ_WRITE" if run.writes_disk else "READ_ONLY"


def _node(stack: Experiment, run: RunSpec, metadata: dict[str, str]) -> dict[str, Any]:
    settings, (network, subnetwork) = run.settings, network_paths(stack)
    node: dict[str, Any] = {
        "acceleratorType": run.accelerator.api_name,
        "runtimeVersion": run.image,
        "networkConfig": {
            "network": network,
            "subnetwork": subnetwork,
            "enableExternalIps": settings.network.external_ips,
        },
        "serviceAccount": {"email": job_account(stack), "scope": SCOPES},
        "metadata": metadata,
        "tags": [stack.names.base],
    }
    if settings.spot or settings.reserved:
        node["schedulingConfig"] = {"spot" if settings.spot else "reserved": True}
    if disk := disk_path(stack):
        node["dataDisks"] = [{"sourceDisk": disk, "mode": _disk_mode(run)}]
    return node


def _instance(stack: Experiment, run: RunSpec, metadata: dict[str, str]) -> dict[str, Any]:
    settings, accelerator, zone = run.settings, run.accelerator, f"zones/{run.zone}"
    network, subnetwork = network_paths(stack)
    boot = {
        "sourceImage": run.image,
        "diskSizeGb": str(settings.boot_disk_gb or BOOT_DISK_GB),
        "diskType": f"{zone}/diskTypes/pd-balanced",
    }
    scheduling: dict[str, Any] = {
        "onHostMaintenance": "TERMINATE" if accelerator.kind == GPU or settings.spot else "MIGRATE"
    }
    if settings.spot:
        scheduling |= {"provisioningModel": "SPOT", "preemptible": True, "instanceTerminationAction": "DELETE"}
    instance: dict[str, Any] = {
        "name": stack.names.base,
        "machineType": f"{zone}/machineTypes/{settings.machine_type or accelerator.api_name}",
        "disks": [{"boot": True, "autoDelete": True, "initializeParams": boot}],
        "networkInterfaces": [{"network": network, "subnetwork": subnetwork}],
        "scheduling": {**scheduling, "automaticRestart": not settings.spot},
        "serviceAccounts": [{"email": job_account(stack), "scopes": SCOPES}],
        "metadata": {"items": [{"key": key, "value": value} for key, value in sorted(metadata.items())]},
        "tags": {"items": [stack.names.base]},
    }
    if settings.network.external_ips:
        instance["networkInterfaces"][0]["accessConfigs"] = [{"type": "ONE_TO_ONE_NAT"}]
    if accelerator.family == "t4":  # the others come with their machine type
        kind = f"{zone}/acceleratorTypes/nvidia-tesla-t4"
        instance["guestAccelerators"] = [{"acceleratorType": kind, "acceleratorCount": accelerator.chips}]
    if disk := disk_path(stack):
        instance["disks"].append({"source": disk, "deviceName": startup_scripts.DISK_DEVICE, "mode": _disk_mode(run)})
    return instance
