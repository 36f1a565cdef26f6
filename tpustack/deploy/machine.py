"""The one description of a stack's machine. Pulumi builds the first from it, and the supervisor every later one."""

import collections
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from tpustack import startup_scripts
from tpustack.deploy.bundles import Bundle
from tpustack.deploy.code import file_tree
from tpustack.machines.driver import Driver, MachineSpec
from tpustack.machines.fleet import DRIVERS, driver_for
from tpustack.record.plan import CONTROL_KEY, SLOT_KEY, Machine, Request, Slot
from tpustack.spec.catalog.accelerators import TPU
from tpustack.spec.experiment import Experiment
from tpustack.spec.run_spec import RunSpec
from tpustack.spec.sweep import ACCELERATOR
from tpustack.supervisor import backstop

OWNER_LABEL, PRICE_LABEL = "tpustack-owner", "tpustack-cents"  # for `tpustack doctor`


def driver_of(stack: Experiment, run: RunSpec) -> Driver:
    return driver_for(_spec(stack, run))


def is_declarable(stack: Experiment, run: RunSpec) -> bool:
    return driver_of(stack, run).is_declarable(_spec(stack, run))


def slots_of(stack: Experiment, existing: Sequence[Slot] = ()) -> list[Slot]:
    """As many as can be filled at once. `existing` ones stay if they can, as a run may be live in them."""
    if stack.stages:
        return _slots_of_stages(stack, existing)
    firsts = {run.accelerator: run for run in stack.runs}
    kinds = {first: driver_of(stack, run).kind for first, run in firsts.items()}
    wanted = {}
    for kind, runs in collections.Counter(kinds[run.accelerator] for run in stack.runs).items():
        pool = stack.names.base
        if ACCELERATOR in stack.settings.sweep:
            pool += "-tpu" if DRIVERS[kind].service == "tpu" else "-vm"
            pool += kind[0] * (pool in wanted)  # a second kind in one API
        for number in range(min(runs, stack.at_once)):
            name = f"{pool}-{number}" if number else pool
            wanted[name] = _slot(stack, kind, name)
    if all(slot.zone == stack.zone and wanted.get(slot.name, slot).kind == slot.kind for slot in existing):
        wanted = {slot.name: _slot(stack, slot.kind, slot.name) for slot in existing} | wanted
    return list(wanted.values())


def _slots_of_stages(stack: Experiment, existing: Sequence[Slot]) -> list[Slot]:
    """They change their kind from one stage to the next, so any kind will do to declare them with."""
    here = [slot for slot in existing if slot.zone == stack.zone]
    kind = here[0].kind if here else driver_of(stack, stack.runs[0]).kind
    names = [f"{stack.names.base}-{number}" if number else stack.names.base for number in range(stack.at_once)]
    return [_slot(stack, kind, name) for name in dict.fromkeys([*names, *(slot.name for slot in here)])]


def _slot(stack: Experiment, kind: str, name: str) -> Slot:
    return backstop.slot_with_backstop(kind, stack.project, stack.zone, name, stack.control_region)


def shapes(stack: Experiment, machines: Iterable[Machine]) -> str:
    """A digest of what the machines are; with swept accelerators, a JSON map with one for each."""
    disk = stack.settings.disk and stack.settings.disk.size_gb
    shared = file_tree.digest([network_paths(stack), disk_path(stack), disk])
    if stack.stages:  # a change to one stage must not delete the machine of another, so the supervisor sees to those
        return json.dumps({"stages": shared})
    digests = {
        name: _digest(stack, each.body)
        for name, each in {each.candidate.accelerator: each for each in machines}.items()
    }
    if ACCELERATOR not in stack.settings.sweep:
        return next(iter(digests.values()))
    return json.dumps(digests | {"": shared}, sort_keys=True)


def candidate_shapes(stack: Experiment, requests: Iterable[Request]) -> dict[str, str]:
    """A digest for each candidate, if the stack has choices."""
    if stack.stages:  # only the regions count, because their buckets go with them
        return dict.fromkeys(stack.other_regions, "region")
    firsts = {request.machine.candidate.accelerator: request for request in requests if stack.has_choices}
    return {each.candidate.name: _digest(stack, each.body) for request in firsts.values() for each in request.machines}


def _digest(stack: Experiment, body: dict[str, Any]) -> str:
    return file_tree.digest([shape(body), stack.settings.disk and stack.settings.disk.size_gb])


def shape(body: dict[str, Any]) -> dict[str, Any]:
    """Without our agent, its script and the labels for people, so that an upgrade leaves a running machine alone."""
    body = {key: value for key, value in body.items() if key != "metadata"}
    return body | {"labels": {"tpustack": body["labels"]["tpustack"]}}


def job_account(stack: Experiment) -> str:
    return f"{stack.names.account_prefix}-job@{stack.project}.iam.gserviceaccount.com"


def network_paths(stack: Experiment, region: str | None = None) -> tuple[str, str]:
    network, names, project, region = stack.settings.network, stack.names, stack.project, region or stack.region
    subnetwork = network.subnetwork or network.existing or names.subnetwork(region)
    return (
        f"projects/{project}/global/networks/{network.existing or names.base}",
        f"projects/{project}/regions/{region}/subnetworks/{subnetwork}",
    )


def disk_path(stack: Experiment) -> str | None:
    if (disk := stack.settings.disk) is None:
        return None
    return f"projects/{stack.project}/zones/{stack.zone}/disks/{disk.existing or stack.names.disk}"


def describe(stack: Experiment, run: RunSpec, agent: Bundle, owner: str) -> Machine:
    disk_use = None
    if run.settings.disk:
        disk_use = "format" if run.writes_disk else "read-only"
    metadata = {
        "startup-script": startup_scripts.render(
            startup_scripts.Boot(stack.bucket, agent.name, agent.sha256, disk_use)
        ),
        CONTROL_KEY: stack.control,
        SLOT_KEY: stack.names.base,
        "enable-oslogin": "TRUE",  # or `gcloud ssh` would write keys into this map
        "enable-guest-attributes": "TRUE",  # IAP tunnels to a TPU read its host keys from them
    }
    labels = stack.names.labels | {OWNER_LABEL: owner, PRICE_LABEL: str(round(run.price * 100))}
    spec = replace(_spec(stack, run), metadata=metadata, labels=labels)
    driver, accelerator = driver_for(spec), run.accelerator
    body, is_granted = driver.describe(spec), run.settings.trc is not None
    return Machine(
        candidate=run.candidate,
        kind=driver.kind,
        body=body,
        hosts=accelerator.hosts,
        hourly=run.price,
        shape=file_tree.digest([_digest(stack, body), run.zone, driver.kind])[:16],
        script=file_tree.digest(metadata["startup-script"])[:16],
        grant=run.grant if is_granted else "",
        chips=accelerator.chips if is_granted else 0,
        bucket=stack.bucket_for(run.region),
        slices=accelerator.slices,
    )


def _spec(stack: Experiment, run: RunSpec) -> MachineSpec:
    """Without the metadata and the labels."""
    settings, accelerator = run.settings, run.accelerator
    network, subnetwork = network_paths(stack, run.region)
    tpu = accelerator.kind == TPU
    return MachineSpec(
        name=stack.names.base,
        candidate=run.candidate,
        tpu=tpu,
        queued=run.queued,
        type=run.machine_type,
        family=accelerator.family,
        chips=accelerator.chips,
        image=run.image,
        secure_boot=settings.secure_boot,
        boot_disk_gb=run.boot_disk_gb,
        network=network,
        subnetwork=subnetwork,
        external_ips=settings.network.external_ips,
        account=job_account(stack),
        disk=disk_path(stack),
        disk_device=startup_scripts.DISK_DEVICE,
        disk_mode="READ_WRITE" if run.writes_disk else "READ_ONLY",
        metadata={},
        labels={},
        reservation=run.reservation,
        hosts=accelerator.hosts,
        slices=accelerator.slices,
        topology=accelerator.topology if tpu else "",
        boot_disk_type=accelerator.disk_types[0],
    )
