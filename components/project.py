"""The Google Cloud project, with its APIs turned on."""

from collections.abc import Sequence
from dataclasses import dataclass

import pulumi
import pulumi_gcp as gcp

from tpustack.deploy.checks.permissions import BASE_SERVICES, JOB_SERVICES


@dataclass(frozen=True)
class NewProject:
    billing_account: str
    folder: str | None = None
    org: str | None = None
    keep: bool = False
    adopt: bool = False  # it was kept by an earlier `destroy`


class Project(pulumi.ComponentResource):
    project_id: pulumi.Output[str]
    """Resolves once the APIs are on."""

    def __init__(
        self,
        name: str,
        *,
        project_id: str,
        create: NewProject | None = None,
        services: Sequence[str] = (*BASE_SERVICES, *JOB_SERVICES, "tpu"),
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("tpustack:index:Project", name, None, opts)
        created = [self._create(name, project_id, create)] if create else []
        enabled: list[pulumi.CustomResource] = [
            gcp.projects.Service(
                f"{name}-{service}",
                project=project_id,
                service=f"{service}.googleapis.com",
                disable_on_destroy=False,  # other stacks may be using it
                opts=pulumi.ResourceOptions(parent=self, depends_on=created),
            )
            for service in services
        ]
        if "tpu" in services:  # the first TPU of a project fails unless its service agent exists
            enabled.append(
                gcp.projects.ServiceIdentity(
                    f"{name}-tpu-agent",
                    project=project_id,
                    service="tpu.googleapis.com",
                    opts=pulumi.ResourceOptions(parent=self, depends_on=list(enabled)),
                )
            )
        self.project_id = pulumi.Output.all(*(each.urn for each in (*created, *enabled))).apply(lambda _: project_id)
        self.register_outputs({"projectId": self.project_id})

    def _create(self, name: str, project_id: str, new: NewProject) -> gcp.organizations.Project:
        ignored = []
        if new.adopt:  # these two exist only in Pulumi's state, so an import cannot match them
            ignored += ["autoCreateNetwork", "deletionPolicy"]
        if not (new.folder or new.org):  # Google then files the project under the user's own organisation
            ignored += ["folderId", "orgId"]
        return gcp.organizations.Project(
            name,
            project_id=project_id,
            name=project_id,
            billing_account=new.billing_account.upper(),
            folder_id=new.folder,
            org_id=new.org,
            auto_create_network=False,  # the default network opens SSH to the world
            deletion_policy="DELETE",
            opts=pulumi.ResourceOptions(
                parent=self,
                retain_on_delete=new.keep,
                import_=f"projects/{project_id}" if new.adopt else None,
                ignore_changes=ignored,
            ),
        )
