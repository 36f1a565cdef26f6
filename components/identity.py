"""The four service accounts of a stack, each with the least that it needs.

Rights over TPUs cannot be narrowed to one node, so the job has none: only the supervisor can create and delete,
and the backstop can only delete.
"""

import json
from collections.abc import Sequence

import pulumi
import pulumi_gcp as gcp

from tpustack.machines.tpu_node import TpuNode

BACKSTOP_PERMISSIONS = tuple(f"cloudscheduler.jobs.{verb}" for verb in ("fullView", "get", "list", "update"))
TPU_PERMISSIONS = TpuNode.permissions.supervisor
# Cloud Functions copies a function's source to buckets of its own, and builds from there.
_SOURCE_BUCKETS = " || ".join(
    f'resource.name.startsWith("projects/_/buckets/{prefix}")'
    for prefix in ("gcf-v2-sources-", "gcf-v2-uploads-", "run-sources-")
)


def only_under(bucket: pulumi.Input[str], *prefixes: str) -> gcp.storage.BucketIAMMemberConditionArgs:
    """Limits a grant to the objects whose names start with these. It then no longer allows a listing."""

    def expression(name: str) -> str:
        starts = (json.dumps(f"projects/_/buckets/{name}/objects/{prefix}") for prefix in prefixes)
        return " || ".join(f"resource.name.startsWith({start})" for start in starts)

    return gcp.storage.BucketIAMMemberConditionArgs(
        title="tpustack", expression=pulumi.Output.from_input(bucket).apply(expression)
    )


class Identity(pulumi.ComponentResource):
    """`prefix` starts each account's id, and may have 24 characters. `secrets` are full names, without a version.

    With `job_objects`, the job can replace and delete only the objects whose names start with that.
    """

    job_email: pulumi.Output[str]
    supervisor_email: pulumi.Output[str]
    backstop_email: pulumi.Output[str]
    builder_name: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        *,
        project: pulumi.Input[str],
        prefix: str,
        results_bucket: pulumi.Input[str],
        control_bucket: pulumi.Input[str],
        input_buckets: Sequence[str] = (),
        secrets: Sequence[str] = (),
        machine_permissions: Sequence[str] = TPU_PERMISSIONS,
        job_sees_tpus: bool = False,
        regional_buckets: Sequence[str] = (),
        supervisor_secrets: Sequence[str] = (),
        job_objects: str = "",
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("tpustack:index:Identity", name, None, opts)
        self._label, self._project, self._child = name, project, pulumi.ResourceOptions(parent=self)
        job, supervisor, backstop, builder = (self._account(prefix, role) for role in ("job", "super", "stop", "build"))

        self._for_results("job-results", job, results_bucket, job_objects)
        # Orbax and gcsfs read the bucket's own metadata, which no role for objects allows.
        self._on_bucket("job-results-metadata", job, results_bucket, "roles/storage.legacyBucketReader")
        self._on_bucket("job-control", job, control_bucket, "roles/storage.objectViewer")
        for bucket in input_buckets:
            self._on_bucket(f"job-input-{bucket}", job, bucket, "roles/storage.objectViewer")
        for secret in secrets:
            self._on_secret("job", job, secret)
        for secret in supervisor_secrets:
            self._on_secret("supervisor", supervisor, secret)
        if job_sees_tpus:  # TensorFlow looks a pod's hosts up in the TPU API
            self._on_project("job-tpus", job, "roles/tpu.viewer")

        self._own_role("supervisor", supervisor, prefix, {*machine_permissions, *BACKSTOP_PERMISSIONS})
        # With an account and a role of its own, the backstop survives a mistake in the supervisor's.
        self._own_role("backstop", backstop, prefix, {each for each in machine_permissions if each.endswith(".delete")})
        self._on_bucket("supervisor-results", supervisor, results_bucket, "roles/storage.objectUser")
        self._on_bucket("supervisor-control", supervisor, control_bucket, "roles/storage.objectUser")
        for bucket in regional_buckets:
            self._for_results(f"job-{bucket}", job, bucket, job_objects)
            self._on_bucket(f"job-metadata-{bucket}", job, bucket, "roles/storage.legacyBucketReader")
            self._on_bucket(f"supervisor-{bucket}", supervisor, bucket, "roles/storage.objectUser")
        for bucket in input_buckets if regional_buckets else ():  # it copies the inputs to the other regions
            self._on_bucket(f"supervisor-input-{bucket}", supervisor, bucket, "roles/storage.objectViewer")
        # To attach the job's account to a machine, and to edit a backstop, whichever account that runs as.
        for label, account in (("job", job), ("backstop", backstop), ("itself", supervisor)):
            gcp.serviceaccount.IAMMember(
                f"{name}-supervisor-as-{label}",
                service_account_id=account.name,
                role="roles/iam.serviceAccountUser",
                member=supervisor.member,
                opts=self._child,
            )

        self._on_project("builder-logs", builder, "roles/logging.logWriter")
        self._on_project("builder-images", builder, "roles/artifactregistry.writer")
        sources = gcp.projects.IAMMemberConditionArgs(title="function-sources", expression=_SOURCE_BUCKETS)
        self._on_project("builder-sources", builder, "roles/storage.objectViewer", sources)

        self.job_email, self.supervisor_email, self.builder_name = job.email, supervisor.email, builder.name
        self.backstop_email = backstop.email
        self.register_outputs({"jobEmail": self.job_email, "supervisorEmail": self.supervisor_email})

    def _account(self, prefix: str, role: str) -> gcp.serviceaccount.Account:
        return gcp.serviceaccount.Account(
            f"{self._label}-{role}", project=self._project, account_id=f"{prefix}-{role}", opts=self._child
        )

    def _own_role(self, label: str, account: gcp.serviceaccount.Account, prefix: str, permissions: set[str]) -> None:
        role = gcp.projects.IAMCustomRole(
            f"{self._label}-{label}",
            project=self._project,
            # A deleted role's id stays taken for weeks, and the account's id is new at every `up` after a `destroy`.
            role_id=pulumi.Output.concat("tpustack_", account.unique_id),
            title=f"tpustack {label} {prefix}",
            permissions=sorted(permissions),
            opts=self._child,
        )
        self._on_project(f"{label}-machines", account, role.name)

    def _for_results(self, label: str, job: gcp.serviceaccount.Account, bucket: pulumi.Input[str], own: str) -> None:
        self._on_bucket(label, job, bucket, "roles/storage.objectUser", only_under(bucket, own) if own else None)
        if own:
            self._on_bucket(f"{label}-read", job, bucket, "roles/storage.objectViewer")
            self._on_bucket(f"{label}-add", job, bucket, "roles/storage.objectCreator")

    def _on_bucket(
        self,
        label: str,
        account: gcp.serviceaccount.Account,
        bucket: pulumi.Input[str],
        role: str,
        condition: gcp.storage.BucketIAMMemberConditionArgs | None = None,
    ) -> None:
        gcp.storage.BucketIAMMember(
            f"{self._label}-{label}",
            bucket=bucket,
            role=role,
            member=account.member,
            condition=condition,
            opts=self._child,
        )

    def _on_secret(self, label: str, account: gcp.serviceaccount.Account, secret: str) -> None:
        gcp.secretmanager.SecretIamMember(
            f"{self._label}-{label}-secret-{secret.replace('/', '-')}",
            project=secret.split("/")[1],
            secret_id=secret,
            role="roles/secretmanager.secretAccessor",
            member=account.member,
            opts=self._child,
        )

    def _on_project(
        self,
        label: str,
        account: gcp.serviceaccount.Account,
        role: pulumi.Input[str],
        condition: gcp.projects.IAMMemberConditionArgs | None = None,
    ) -> None:
        gcp.projects.IAMMember(
            f"{self._label}-{label}",
            project=self._project,
            role=role,
            member=account.member,
            condition=condition,
            opts=self._child,
        )
