"""Organisation policies, and the refusals that users have reported for them, with Google's statuses and texts.

A policy is a stored resource whose inputs are those of the REST API. Its value groups are already expanded.
"""

from typing import Any

from tpustack.rehearsal.provider import kinds
from tpustack.rehearsal.provider.store import ResourceStore
from tpustack.rehearsal.web import HttpError, Request, Route

Body = dict[str, Any]
DEFAULT_SOFT_DELETE = {"retentionDurationSeconds": 604800}
LOCATIONS = "constraints/gcp.resourceLocations"
SOFT_DELETE = "constraints/storage.softDeletePolicySeconds"
SHIELDED = "constraints/compute.requireShieldedVm"
EXTERNAL_IPS = "constraints/compute.vmExternalIpAccess"
INGRESS = "constraints/run.allowedIngress"
_BOOLEAN = (SHIELDED, "constraints/iam.disableServiceAccountCreation", "constraints/cloudfunctions.requireVPCConnector")
_RUN_INGRESS = {"ALLOW_INTERNAL_ONLY": "internal", "ALLOW_INTERNAL_AND_GCLB": "internal-and-cloud-load-balancing"}


class OrgPolicies:
    def __init__(self, store: ResourceStore) -> None:
        self._store = store

    def routes(self) -> list[Route]:
        return [("POST", "/v1/projects/{}:getEffectiveOrgPolicy", self._effective)]

    def _effective(self, request: Request, project: str) -> Body:
        self._store.require(request, "orgpolicy.policy.get")
        constraint = request.json()["constraint"]
        unset = {"booleanPolicy": {}} if constraint in _BOOLEAN else {"listPolicy": {"allValues": "ALLOW"}}
        return self._policy(constraint) or {"constraint": constraint, **unset}

    def _policy(self, constraint: str) -> Body:
        return self._store.of(kinds.ORG_POLICY).get(constraint, {}).get("inputs", {})

    def _forbids(self, constraint: str, value: str) -> bool:
        rule = self._policy(constraint).get("listPolicy", {})
        denied = rule.get("allValues") == "DENY" or value in rule.get("deniedValues", [])
        return denied or value not in rule.get("allowedValues", [value])

    def check_resource(self, token: str, inputs: Body) -> None:
        if token == kinds.BUCKET:
            seconds = inputs.get("softDeletePolicy", DEFAULT_SOFT_DELETE)["retentionDurationSeconds"]
            for constraint, value in ((LOCATIONS, inputs["location"].lower()), (SOFT_DELETE, str(int(seconds)))):
                if self._forbids(constraint, value):
                    raise HttpError(412, f"'{value}' violates constraint '{constraint}'")
        elif token == kinds.DISK:
            self._check_location(inputs["zone"], inputs["project"])
        elif token == kinds.FUNCTION:
            self._check_location(inputs["location"], inputs["project"])
            ingress = _RUN_INGRESS.get(inputs["serviceConfig"].get("ingressSettings"), "all")
            if self._forbids(INGRESS, ingress):
                value = "the default value all" if ingress == "all" else ingress
                annotation = f'annotation "run.googleapis.com/ingress" set to {value}'
                raise HttpError(400, f"Constraint {INGRESS} violated for attempting CreateService with {annotation}.")

    def _check_location(self, location: str, project: str) -> None:
        if self._forbids(LOCATIONS, location):
            raise HttpError(
                412, f"'{location}' violates constraint '{LOCATIONS}' on the resource 'projects/{project}'."
            )

    def check_machine(self, path: str, body: Body, is_tpu: bool, has_external_ip: bool) -> None:
        _, project, _, zone, *_ = path.split("/")
        self._check_location(zone, project)
        requires_secure_boot = self._policy(SHIELDED).get("booleanPolicy", {}).get("enforced")
        if requires_secure_boot and not body.get("shieldedInstanceConfig", {}).get("enableSecureBoot"):
            if is_tpu:
                advice = "Please create TPUs with Secure Boot enabled."
                raise HttpError(400, f"Cloud TPU received a bad request. Constraint {SHIELDED} violated. {advice}")
            advice = "Secure Boot is not enabled in the 'shielded_instance_config' field."
            raise HttpError(412, f"Constraint {SHIELDED} violated for project projects/{project}. {advice}")
        if has_external_ip and self._forbids(EXTERNAL_IPS, path):
            advice = f"Add instance {path} to the constraint to use external IP with it."
            raise HttpError(412, f"Constraint {EXTERNAL_IPS} violated for project {project}. {advice}")
