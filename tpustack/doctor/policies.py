"""The organisation policies that would refuse a stack, each with the setting that satisfies it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tpustack.cloud import parallel
from tpustack.cloud.api import ApiError
from tpustack.doctor.findings import OK, PROBLEM, UNKNOWN, Finding, gcloud
from tpustack.doctor.project import Project
from tpustack.spec.experiment import Experiment
from tpustack.spec.names import NO_SCHEDULER

DAY = 86400
REGION = r"[a-z]+-[a-z]+\d+"
EXCEPTION = "No setting satisfies it. Ask an administrator for an exception for this project."


@dataclass(frozen=True)
class Policy:
    """A constraint's effective policy: the result of the organisation's, the folders' and the project's."""

    body: dict[str, Any]

    @property
    def allowed(self) -> list[str]:
        return self._values("allowedValues")

    def _values(self, key: str) -> list[str]:
        return [value.removeprefix("is:") for value in self.body.get("listPolicy", {}).get(key, [])]

    def refuses(self, value: str | None) -> bool | None:
        """None if that depends on a group of values that Google has not expanded."""
        if value is None:
            return self.body.get("booleanPolicy", {}).get("enforced", False)
        denied, region = self._values("deniedValues"), re.match(REGION, value)
        names = {value, f"in:{region[0]}-locations"} if region else {value}
        if self.body.get("listPolicy", {}).get("allValues") == "DENY" or names & set(denied):
            return True
        if _has_groups(denied):
            return None
        if not self.allowed or names & set(self.allowed):
            return False
        return None if _has_groups(self.allowed) else True


def _has_groups(values: list[str]) -> bool:
    return any(
        each.startswith(("in:", "under:")) and not re.fullmatch(f"in:{REGION}-locations", each) for each in values
    )


@dataclass(frozen=True)
class Need:
    constraint: str
    value: str | None  # what a list constraint must allow; None: a boolean constraint must be off
    what: str
    advice: Callable[[Policy], str] = lambda policy: EXCEPTION


def _needs(stack: Experiment) -> Iterator[Need]:
    settings = stack.settings
    if stack.has_job or (settings.disk and settings.disk.size_gb):
        yield Need("gcp.resourceLocations", stack.zone, f"the zone {stack.zone}", _other_zone)
    if not settings.bucket.existing:
        yield Need("gcp.resourceLocations", stack.region, f"a bucket in {stack.region}", _other_zone)
    if stack.has_job or not settings.bucket.existing:
        days = settings.bucket.soft_delete_days
        yield Need("storage.softDeletePolicySeconds", str(days * DAY), f"soft delete for {days} days", _other_days)
    if stack.has_job or settings.ci:
        yield Need("iam.disableServiceAccountCreation", None, "new service accounts")
    if stack.has_job:
        yield from _needs_of_job(stack)


def _needs_of_job(stack: Experiment) -> Iterator[Need]:
    region = stack.control_region
    yield Need("gcp.resourceLocations", region, f"a supervisor in {region}", _other_supervisor_region)
    for zone in dict.fromkeys(run.zone for run in stack.machines if run.zone != stack.zone):
        yield Need("gcp.resourceLocations", zone, f"the zone {zone}", _fewer_zones)
    for other in stack.other_regions:
        yield Need("gcp.resourceLocations", other, f"a bucket in {other}", _fewer_zones)
    yield Need("run.allowedIngress", "internal", "a function with internal ingress")
    yield Need("cloudfunctions.allowedIngressSettings", "ALLOW_INTERNAL_ONLY", "a function with internal ingress")
    yield Need("cloudfunctions.requireVPCConnector", None, "a function without a VPC connector")
    if not stack.settings.secure_boot:
        what = "a machine without Secure Boot"
        yield Need("compute.requireShieldedVm", None, what, lambda policy: "Set secureBoot: true.")
    if stack.settings.network.external_ips:
        instance = f"projects/{stack.project}/zones/{stack.zone}/instances/{stack.names.base}"
        advice = "Remove network.externalIps, and the machines will use NAT."
        yield Need("compute.vmExternalIpAccess", instance, "external addresses", lambda policy: advice)


def _regions(policy: Policy) -> list[str]:
    named = {each.removeprefix("in:").removesuffix("-locations") for each in policy.allowed}
    return sorted(each for each in named if re.fullmatch(REGION, each) and policy.refuses(each) is False)


def _other_zone(policy: Policy) -> str:
    return f"Set gcp:zone to a zone in {', '.join(_regions(policy)[:8]) or 'an allowed region'}."


def _fewer_zones(policy: Policy) -> str:
    return f"In `zones`, list only zones of {', '.join(_regions(policy)[:8]) or 'the allowed regions'}."


def _other_supervisor_region(policy: Policy) -> str:
    regions = [each for each in _regions(policy) if each not in NO_SCHEDULER]
    if not regions:
        return "Set supervisorRegion to an allowed region that has Cloud Scheduler."
    others = f" It also allows {', '.join(regions[1:8])}." if regions[1:] else ""
    return f"Set supervisorRegion: {regions[0]}.{others}"


def _other_days(policy: Policy) -> str:
    days = [each for each in (0, *range(7, 91)) if policy.refuses(str(each * DAY)) is False]
    return f"Set bucket.softDeleteDays: {days[0]}." if days else EXCEPTION


def findings(project: Project) -> list[Finding]:
    needs = list(_needs(project.stack))
    constraints = list(dict.fromkeys(need.constraint for need in needs))

    def read(constraint: str) -> Policy:
        path, body = f"/v1/projects/{project.id}:getEffectiveOrgPolicy", {"constraint": f"constraints/{constraint}"}
        return Policy(project.connection.api.call("POST", "cloudresourcemanager", path, body=body))

    try:
        policies = dict(zip(constraints, parallel.each(read, constraints), strict=True))
    except ApiError as error:
        return [project.unchecked("policies", error, "cloudresourcemanager", "roles/orgpolicy.policyViewer")]
    found = []
    for need in needs:
        policy = policies[need.constraint]
        show = [gcloud("resource-manager org-policies describe", need.constraint, "--effective", project=project.id)]
        refused = policy.refuses(need.value)
        if refused:
            message = f"{need.constraint} does not allow {need.what}. {need.advice(policy)}"
            found.append(Finding("policies", PROBLEM, message, show))
        elif refused is None:
            message = f"Not checked whether {need.constraint} allows {need.what}, because it names a group of values."
            found.append(Finding("policies", UNKNOWN, message, show))
    return found or [Finding("policies", OK, f"None of the {len(constraints)} that were read refuses this stack.")]
