"""Lets one GitHub repository's pull requests preview: by workload identity, with no key, and read-only."""

from pathlib import Path

import pulumi
import pulumi_gcp as gcp

from tpustack.components.project import Project
from tpustack.spec.experiment import Experiment
from tpustack.workspace import pulumi_cli

ISSUER = "https://token.actions.githubusercontent.com"
# What our own look-ups ask for, and Google's provider as it starts and as it imports what a `destroy` kept.
PERMISSIONS = (
    "compute.disks.get",
    "compute.disks.list",
    "compute.instances.get",
    "compute.instances.list",
    "compute.projects.get",
    "compute.regions.list",
    "compute.subnetworks.get",
    "resourcemanager.projects.get",
    "secretmanager.versions.get",  # whether a secret exists, not its value
    "storage.buckets.get",
    "storage.buckets.getIamPolicy",
    "storage.objects.list",
    "tpu.nodes.get",
    "tpu.nodes.list",
)
# Other stacks' buckets may have any name, so the grant is on the project, and narrowed to our records.
RECORDS = (
    'resource.name.endsWith("/objects/ledger.json") || resource.name.endsWith("/objects/plan.json") || '
    '(resource.name.endsWith(".json") && (resource.name.extract("/objects/{top}/") == "runs" || '
    'resource.name.extract("/objects/{top}/") == "stacks"))'
)


class PullRequestAccess(pulumi.ComponentResource):
    """`prefix` starts the account's id. `state_bucket` holds Pulumi's state."""

    provider_name: pulumi.Output[str]
    account_email: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        *,
        project: str,
        prefix: str,
        repository: str,
        repository_id: str | None = None,
        state_bucket: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("tpustack:index:PullRequestAccess", name, None, opts)
        child = pulumi.ResourceOptions(parent=self)
        apis = Project(name, project_id=project, services=("iam", "iamcredentials", "sts"), opts=child)
        account = gcp.serviceaccount.Account(
            name,
            project=project,
            account_id=f"{prefix}-ci",
            opts=pulumi.ResourceOptions(parent=self, depends_on=[apis]),
        )
        self.provider_name = self._trust(name, project, repository.lower(), repository_id, account)
        self.account_email = account.email

        role = gcp.projects.IAMCustomRole(
            name,
            project=project,
            role_id=pulumi.Output.concat("tpustack_", account.unique_id),
            title=f"tpustack preview {prefix}",
            permissions=PERMISSIONS,
            opts=child,
        )
        gcp.projects.IAMMember(f"{name}-look-ups", project=project, role=role.name, member=account.member, opts=child)
        reader = "roles/storage.objectViewer"
        records = gcp.projects.IAMMemberConditionArgs(title="tpustack-records", expression=RECORDS)
        gcp.projects.IAMMember(
            f"{name}-records", project=project, role=reader, member=account.member, condition=records, opts=child
        )
        if state_bucket:  # a preview takes no lock, so reading is enough
            gcp.storage.BucketIAMMember(
                f"{name}-state", bucket=state_bucket, role=reader, member=account.member, opts=child
            )
        self.register_outputs({"providerName": self.provider_name, "accountEmail": self.account_email})

    def _trust(
        self, name: str, project: str, repository: str, repository_id: str | None, account: gcp.serviceaccount.Account
    ) -> pulumi.Output[str]:
        child = pulumi.ResourceOptions(parent=self)
        pool = gcp.iam.WorkloadIdentityPool(
            name,
            project=project,
            # A deleted pool's id stays taken for 30 days, and the account's id is new at every `up` after a `destroy`.
            workload_identity_pool_id=pulumi.Output.concat("tpustack-", account.unique_id),
            opts=child,
        )
        # Not pull_request_target or workflow_run, which a fork can trigger in this repository's name.
        condition = f"attribute.repository == '{repository}' && assertion.event_name == 'pull_request'"
        if repository_id:  # someone else can register the name of a repository that was deleted or renamed
            condition += f" && assertion.repository_id == '{repository_id}'"
        provider = gcp.iam.WorkloadIdentityPoolProvider(
            name,
            project=project,
            workload_identity_pool_id=pool.workload_identity_pool_id,
            workload_identity_pool_provider_id="github",
            oidc={"issuer_uri": ISSUER},
            attribute_mapping={
                "google.subject": "assertion.run_id",  # `sub` can pass the 127 characters that are allowed here
                "attribute.repository": "assertion.repository.lowerAscii()",
            },
            attribute_condition=condition,
            opts=child,
        )
        workflows = pulumi.Output.concat(
            "principalSet://iam.googleapis.com/", pool.name, "/attribute.repository/", repository
        )
        gcp.serviceaccount.IAMBinding(
            name,
            service_account_id=account.name,
            role="roles/iam.workloadIdentityUser",
            members=[workflows],
            opts=child,
        )
        return provider.name


def declare(stack: Experiment, opts: pulumi.ResourceOptions) -> dict[str, pulumi.Input[str]]:
    """Returns the stack's `ci` output: what the workflow needs to sign in and to find the state."""
    assert stack.settings.ci
    state = (not stack.local and pulumi_cli.chosen_backend(Path.cwd())) or ""
    bucket = state.removeprefix("gs://").replace("?", "/").partition("/")[0] if state.startswith("gs://") else None
    if not (bucket or stack.local):
        pulumi.log.warn(
            "ci lets pull requests read Pulumi's state only in a gs:// bucket, and this state is elsewhere. "
            "Add `backend: {url: gs://BUCKET}` to Pulumi.yaml, or give the workflow its own access to the state."
        )
    access = PullRequestAccess(
        "ci",
        project=stack.project,
        prefix=stack.names.account_prefix,
        repository=stack.settings.ci.github,
        repository_id=stack.settings.ci.repository_id,
        state_bucket=bucket,
        opts=opts,
    )
    return {
        "provider": access.provider_name,
        "account": access.account_email,
        "project": stack.project,
        "state": state if bucket else "",  # another kind of address may hold a password
    }
