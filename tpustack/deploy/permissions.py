"""What a stack needs of its project, and of the person who runs `pulumi up`.

Each permission is in the role that it stands under, by IAM's lists of predefined roles. An owner has them all.
"""

from tpustack.spec.catalog.accelerators import TPU
from tpustack.spec.experiment import Experiment

FIRST_SERVICES = ("cloudresourcemanager", "serviceusage")  # the provider turns the others on through these
BASE_SERVICES = ("cloudresourcemanager", "compute", "storage")
JOB_SERVICES = ("artifactregistry", "cloudbuild", "cloudfunctions", "cloudscheduler", "iam", "iap", "logging", "run")
NAT_PORTS = 1024  # for each host; the default of 64 drops connections during a parallel install
HOSTS_PER_NAT_ADDRESS = (65536 - 1024) // NAT_PORTS


def _named(prefix: str, verbs: str) -> list[str]:
    return [f"{prefix}.{verb}" for verb in verbs.split()]


def _kinds(stack: Experiment) -> set[str]:
    return {run.accelerator.kind for run in stack.machines}


def services(stack: Experiment) -> list[str]:
    """The APIs that `pulumi up` turns on."""
    return [*BASE_SERVICES, *(JOB_SERVICES if stack.has_job else ()), *(["tpu"] if TPU in _kinds(stack) else ())]


def by_role(stack: Experiment) -> dict[str, list[str]]:
    """Rights over objects are left out: an owner has those from each bucket, and not from the project."""
    settings = stack.settings
    roles = {
        "serviceusage.serviceUsageAdmin": _named("serviceusage.services", "enable list"),
        "storage.admin": _named("storage.buckets", "create delete"),
    }
    if not settings.network.existing:
        roles["compute.networkAdmin"] = [
            permission
            for kind in ("networks", "subnetworks", "routers")
            for permission in _named(f"compute.{kind}", "create delete")
        ]
    if settings.disk and settings.disk.size_gb:
        roles["compute.storageAdmin"] = _named("compute.disks", "create delete setLabels")
    if stack.has_job:
        roles |= {
            "compute.securityAdmin": [*_named("compute.firewalls", "create delete"), "compute.networks.updatePolicy"],
            "iam.serviceAccountAdmin": _named("iam.serviceAccounts", "create delete setIamPolicy"),
            "iam.serviceAccountUser": ["iam.serviceAccounts.actAs"],
            "iam.roleAdmin": _named("iam.roles", "create delete"),
            "resourcemanager.projectIamAdmin": ["resourcemanager.projects.setIamPolicy"],
            "cloudfunctions.admin": [
                *_named("cloudfunctions.functions", "create update delete"),
                "run.services.setIamPolicy",
            ],
            "cloudscheduler.admin": _named("cloudscheduler.jobs", "create enable get update delete"),
        }
    if TPU in _kinds(stack):
        roles["tpu.admin"] = [*_named("tpu.nodes", "create get list delete"), *_named("tpu.operations", "get list")]
    if _kinds(stack) - {TPU}:
        roles["compute.instanceAdmin.v1"] = [
            *_named("compute.instances", "create get list delete setServiceAccount"),
            "compute.zoneOperations.list",
        ]
    return {f"roles/{role}": needed for role, needed in roles.items()}
