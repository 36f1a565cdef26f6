"""Removes everything that a stack has except its results, without Pulumi. If it is interrupted, it can be run again."""

import time
import urllib.parse
from collections.abc import Callable
from typing import Any

from tpustack.cloud import parallel
from tpustack.cloud.api import ApiError
from tpustack.deploy.purge.leftovers import Finder, Leftovers, Resource
from tpustack.machines.fleet import Fleet
from tpustack.record.buckets import PLAN, Control, Results
from tpustack.runs import teardown
from tpustack.runs.guard import GuardError, LedgerGuard
from tpustack.spec.experiment import Experiment
from tpustack.spec.problems import BadInput
from tpustack.supervisor.tick import Supervisor
from tpustack.workspace.connection import Connection
from tpustack.workspace.progress import Say

Policy = dict[str, Any]
OPERATION_SECONDS = 1200  # as long as Google's provider waits
POLICY_TRIES = 5
POLICY_VERSION = 3  # an earlier one hides the conditions of grants, and would drop them


class Purge:
    def __init__(self, stack: Experiment, connection: Connection, say: Say) -> None:
        self._stack, self._connection, self._api, self._say = stack, connection, connection.api, say
        self.finder = Finder(stack, connection)

    def remove(self, found: Leftovers) -> None:
        """The supervisor and the backstops stay until no machine is left. The control buckets go last, because
        `pulumi up` refuses to start while one is there."""
        self._say("Ending the runs and deleting the machines...")
        for bucket in found.control_buckets:
            self._close_ledger(bucket)
        self._delete_remaining_machines()
        self._delete_regional_buckets(found.regional_buckets)
        for resource in found.infrastructure:
            self._delete(resource)
        self._revoke_grants()
        for resource in found.identities:
            self._delete(resource)
        for bucket in found.control_buckets:
            self._delete_bucket(bucket)

    def _close_ledger(self, bucket: str) -> None:
        """This records what the runs have spent, so that their limits still hold after the next `up`."""
        control = Control(self._connection.store(bucket))
        ledger, plan = control.ledger.get_or_none(), control.plan.get_or_none()
        guard = LedgerGuard(Supervisor(self._api, bucket, self._connection.timeouts))
        try:
            if ledger and not ledger.retired:
                guard.close(ledger.seed, ledger.epoch)
            elif not ledger and plan and plan.is_runnable:
                guard.close(plan.seed, plan.epoch)
        except GuardError:  # whether a machine is left is checked next
            self._say("The runs could not be closed in time, so their last minutes may be missing from their cost.")

    def _delete_remaining_machines(self) -> None:
        timeouts, slots = self._connection.timeouts, self.finder.machines()
        deadline = time.time() + timeouts.delete
        while left := teardown.delete_all(Fleet(self._api), slots):
            if time.time() > deadline:
                raise BadInput(f"{teardown.describe(left)}\nNothing else was removed. Run `tpustack purge` again.")
            time.sleep(2 * timeouts.poll)

    def _delete_regional_buckets(self, names: list[str]) -> None:
        results = Results(self._connection.store(self._stack.bucket))
        for status in results.statuses(self._stack.names.base) if names and results.store.describe() else ():
            if status.history.files.bucket in names:
                raise BadInput(
                    f"The files of run {status.id} are still in gs://{status.history.files.bucket}. No machine is "
                    "left. Run `tpustack purge` again, which continues to copy them home."
                )
        for name in names:
            self._delete_bucket(name)

    def _delete(self, resource: Resource) -> None:
        self._say(f"Deleting the {resource.kind} {resource.name}")
        try:
            self._wait_for(resource.service, self._api.call("DELETE", resource.service, resource.path), resource.path)
        except ApiError as error:
            if error.status != 404:
                raise BadInput(
                    f"The {resource.kind} {resource.name} was not deleted: {error}. No machine is left. "
                    "Fix the cause, then run `tpustack purge` again."
                ) from None

    def _wait_for(self, service: str, answer: dict[str, Any], deleted: str) -> None:
        """A delete may answer with an operation: Compute Engine's own kind, or the kind that other APIs share."""
        if service == "compute":
            path = urllib.parse.urlsplit(answer["selfLink"]).path
        elif "/operations/" in answer.get("name", ""):
            path = f"/{deleted.split('/')[1]}/{answer['name']}"
        else:
            return
        deadline = time.time() + OPERATION_SECONDS
        while not (answer.get("done") or answer.get("status") == "DONE"):
            if time.time() > deadline:
                raise ApiError(408, "its operation has not finished")
            time.sleep(self._connection.timeouts.poll)
            answer = self._api.call("GET", service, path)
        if failure := answer.get("error"):
            raise ApiError(answer.get("httpErrorStatusCode", 400), failure.get("errors", [failure])[0]["message"])

    def _revoke_grants(self) -> None:
        call, project = self._api.call, f"/v3/projects/{self._stack.project}"
        options = {"options": {"requestedPolicyVersion": POLICY_VERSION}}
        self._revoke(
            lambda: call("POST", "cloudresourcemanager", f"{project}:getIamPolicy", body=options),
            lambda policy: call("POST", "cloudresourcemanager", f"{project}:setIamPolicy", body={"policy": policy}),
        )
        if self._connection.store(self._stack.bucket).describe():
            bucket = f"/storage/v1/b/{self._stack.bucket}/iam"
            self._revoke(
                lambda: call("GET", "storage", bucket, {"optionsRequestedPolicyVersion": POLICY_VERSION}),
                lambda policy: call("PUT", "storage", bucket, body=policy),
            )

    def _revoke(self, read: Callable[[], Policy], write: Callable[[Policy], object]) -> None:
        """The policy's etag makes the write fail if someone else has changed it since it was read."""
        prefix = f"serviceAccount:{self._stack.names.account_prefix}-"
        for tries_left in reversed(range(POLICY_TRIES)):
            policy = read()
            bindings = [
                binding | {"members": members}
                for binding in policy.get("bindings", [])
                if (members := [each for each in binding["members"] if not each.startswith(prefix)])
            ]
            try:
                if bindings != policy.get("bindings", []):
                    write(policy | {"bindings": bindings, "version": POLICY_VERSION})
                return
            except ApiError as error:
                if error.status not in (409, 412) or not tries_left:
                    raise

    def _delete_bucket(self, name: str) -> None:
        store = self._connection.store(name)
        store.delete(PLAN)  # first, so that nothing can rebuild the ledger from it
        parallel.each(store.delete, [item.name for item in store.objects("")])
        self._delete(Resource("bucket", "storage", f"/storage/v1/b/{name}"))
