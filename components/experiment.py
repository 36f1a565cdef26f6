"""Wires the components together for one stack file, in the order that makes `destroy` safe."""

import asyncio

import pulumi
import pulumi_gcp as gcp

from tpustack.components import ci
from tpustack.components.alerts import Alerts
from tpustack.components.bucket import Bucket
from tpustack.components.disk import Disk
from tpustack.components.dynamic import Contents, Guard, SharedNetwork, SpareDisk
from tpustack.components.firewall import Firewall, Opening
from tpustack.components.first_machine import FirstMachine, log_progress
from tpustack.components.identity import Identity
from tpustack.components.network import Network
from tpustack.components.pool_opening import open_pool
from tpustack.components.project import NewProject, Project
from tpustack.components.supervisor import Supervisor
from tpustack.deploy import machine
from tpustack.deploy.checks import notices, permissions
from tpustack.deploy.checks.preflight import run_preflight
from tpustack.deploy.requests import Launch
from tpustack.deploy.rollout import Rollout, roll_out
from tpustack.deploy.uploads import record_requests, upload
from tpustack.formatting import plain_line
from tpustack.record import buckets, codec
from tpustack.spec import experiment as spec
from tpustack.spec import summary
from tpustack.spec.problems import Problems
from tpustack.workspace.connection import Connection


def _may_run_tensorflow_on_a_pod(stack: spec.Experiment, launch: Launch) -> bool:
    if launch.pool:
        return stack.framework == "tensorflow" and any(each.hosts > 1 for each in launch.pool.machines)
    on_pods = (request for request in launch.requests if any(each.hosts > 1 for each in request.machines))
    return any(request.job.framework == "tensorflow" for request in on_pods)


class Experiment(pulumi.ComponentResource):
    """Raises BadInput before it declares anything."""

    runs: list[dict[str, str]]

    def __init__(
        self, name: str, stack: spec.Experiment, connection: Connection, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        self._stack, self._connection, self._found = stack, connection, run_preflight(stack, connection)
        self._results = buckets.Results(connection.store(stack.bucket))
        if not stack.has_job and self._found.problems:
            raise Problems(stack.file.path.name, self._found.problems)
        rollout = roll_out(stack, connection, pulumi.log.info, self._found) if stack.has_job else None
        super().__init__("tpustack:index:Experiment", name, None, opts)
        for warning in self._found.warnings:
            pulumi.log.warn(warning)
        self._project = self._declare_project()
        storage, network = self._declare_storage(), self._declare_network()
        if stack.settings.ci:
            self.ci = ci.declare(stack, self._after(self._project, *storage))
        self.runs = []
        if rollout:
            self._declare_job(rollout, storage, network)
            self.runs = [{"id": each.id, "url": self._results.run(each.id).url} for each in rollout.launch.requests]
        self.register_outputs({})

    def _after(self, *earlier: pulumi.Resource) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, depends_on=earlier)

    def _declare_project(self) -> Project:
        stack, settings = self._stack, self._stack.settings
        services, create = permissions.services(stack), None
        if new := settings.create_project:
            # Deleting a project deletes what is kept in it.
            keep = (
                new.keep
                or (settings.bucket.keep and not settings.bucket.existing)
                or bool(settings.disk and settings.disk.size_gb and settings.disk.keep is not False)
            )
            create = NewProject(new.billing_account, new.folder, new.org, keep, self._found.project)
        return Project("project", project_id=stack.project, create=create, services=services, opts=self._after())

    def _declare_storage(self) -> list[pulumi.Resource]:
        stack, settings = self._stack, self._stack.settings
        made: list[pulumi.Resource] = []
        if not settings.bucket.existing:
            bucket = Bucket(
                "results",
                project=stack.project,
                region=stack.region,
                bucket_name=stack.bucket,
                keep=settings.bucket.keep,
                adopt=self._found.bucket,
                soft_delete_days=settings.bucket.soft_delete_days,
                labels=stack.names.labels,
                opts=self._after(self._project),
            )
            made += [bucket, Contents("results", stack.local, stack.bucket, settings.bucket.keep, self._after(bucket))]
        if settings.disk and settings.disk.size_gb:
            spare = SpareDisk("disk", self._spare_disk_inputs(settings.disk.keep), self._after(self._project, *made))
            disk = Disk(
                "disk",
                project=stack.project,
                zone=stack.zone,
                disk_name=stack.names.disk,
                size_gb=settings.disk.size_gb,
                disk_type=stack.disk_type,
                keep=settings.disk.keep is not False,
                adopt=machine.disk_path(stack) if self._found.disk else None,
                labels=stack.names.labels,
                opts=self._after(self._project, spare),
            )
            made.append(disk)
        return made

    def _spare_disk_inputs(self, keep: bool | None) -> dict[str, object]:
        stack = self._stack
        return {
            "local": stack.local,
            "stack": stack.names.base,
            "bucket": stack.bucket,
            "path": machine.disk_path(stack),
            "keep": {True: "always", False: "never", None: "if used"}[keep],
            "was_blank": stack.has_job and not self._found.disk,
            "if_kept": summary.kept_disk(stack),
        }

    def _declare_network(self) -> list[pulumi.Resource]:
        stack, wanted = self._stack, self._stack.settings.network
        made: list[pulumi.Resource] = []
        if not wanted.existing and (stack.has_job or not self._found.lends_network):
            shared = {
                "local": stack.local,
                "project": stack.project,
                "regions": [stack.region, *stack.other_regions],
                "nat": not wanted.external_ips,
                "replaces": "" if self._found.lends_network else stack.names.base,
            }
            made.append(SharedNetwork("network", shared, self._after(self._project)))
        if self._found.lends_network:
            Network(
                "network",
                project=stack.project,
                region=stack.region,
                network_name=stack.names.base,
                nat=not wanted.external_ips,
                other_regions=stack.other_regions,
                opts=self._after(self._project),
            )
        if stack.has_job:
            firewall = Firewall(
                "firewall",
                project=stack.project,
                network=machine.network_paths(stack)[0],
                tag=stack.names.base,
                openings=[Opening(each.ports, each.sources) for each in wanted.allow],
                opts=self._after(self._project, *made),
            )
            made.append(firewall)
        return made

    def _declare_job(self, rollout: Rollout, storage: list[pulumi.Resource], network: list[pulumi.Resource]) -> None:
        stack, launch, region = self._stack, rollout.launch, self._stack.control_region
        for warning in launch.warnings:
            pulumi.log.warn(plain_line(warning))
        for warning in rollout.warnings():
            pulumi.log.warn(notices.tagged(notices.ENDS_RUN, warning))
        if resumed := rollout.resumed_runs():
            pulumi.log.warn(plain_line(resumed))
        if machine_reuse := rollout.machine_reuse():
            pulumi.log.info(notices.tagged(notices.NOTE, machine_reuse.sentence))
        control = self._disposable_bucket("control", region, stack.control)
        regional = {each: stack.bucket_for(each) for each in stack.other_regions}
        storage = [
            *storage,
            *(self._disposable_bucket(f"copies-{each}", each, name) for each, name in regional.items()),
        ]
        webhook = stack.notify and stack.notify.webhook
        accounts = Identity(
            "accounts",
            project=stack.project,
            region=region,
            local=stack.local,
            prefix=stack.names.account_prefix,
            results_bucket=stack.bucket,
            control_bucket=stack.control,
            input_buckets=sorted({each.grant_on for each in launch.inputs if each.grant_on}),
            secrets=sorted({each.partition("/versions/")[0] for part in stack.parts for each in part.secrets.values()}),
            machine_permissions=rollout.machine_permissions,
            absent_machines=machine.absent_machines(stack),
            job_sees_tpus=_may_run_tensorflow_on_a_pod(stack, launch),
            regional_buckets=list(regional.values()),
            supervisor_secrets=[webhook.partition("/versions/")[0]] if webhook else [],
            image_repositories=launch.image_repositories,
            job_objects=f"runs/{stack.file.stack}-",
            opts=self._after(self._project, control, *(each for each in storage if not isinstance(each, Disk))),
        )
        supervisor = Supervisor(
            f"supervisor-{region}",
            project=stack.project,
            region=region,
            prefix=stack.names.base,
            control_bucket=stack.control,
            account=accounts.supervisor_email,
            builder=accounts.builder_name,
            slots=rollout.slots,
            backstop_account=accounts.backstop_email,
            runs=len(launch.requests),
            hosts=max(run.accelerator.hosts for run in stack.runs[0].candidates),
            has_choices=stack.has_choices or bool(stack.stages) or stack.settings.pool,
            job_account=accounts.job_email,
            opts=self._after(self._project, control),  # not after the accounts, whose grants take longer than the build
        )
        guard = Guard("guard", rollout.guard_inputs, self._after(supervisor, accounts, control, *storage, *network))
        if not (self._found.deployed_seed or pulumi.runtime.is_dry_run()):
            log_progress("Step 1 of 3: making the buckets, the network and the accounts.")
            accounts.builder_name.apply(lambda _: log_progress("Step 2 of 3: building the supervisor."))
            guard.id.apply(lambda _: log_progress("Step 3 of 3: the supervisor works, so the plan is handed to it."))
        uploaded = self._upload(rollout, accounts)
        content = pulumi.Output.all(guard.id, supervisor.url, uploaded).apply(
            lambda ready: codec.dump(rollout.plan(*ready[:2])).decode()
        )
        plan = self._commit(launch, content, guard, uploaded)
        if launch.pool:
            self.opened = open_pool(rollout, plan, content)
        else:
            FirstMachine(rollout, self).follow(plan, content, is_kept=bool(machine_reuse and machine_reuse.is_kept))

    def _declare_alerts(self, guard: Guard) -> list[pulumi.Resource]:
        """After the Guard, so that neither the supervisor's first minutes nor `destroy` set them off."""
        stack, email = self._stack, self._stack.settings.notify and self._stack.settings.notify.email
        if not email:
            return []
        names = {"prefix": stack.names.base, "stack": stack.file.stack}
        return [Alerts("alerts", project=stack.project, email=email, opts=self._after(guard), **names)]

    def _disposable_bucket(self, label: str, region: str, name: str) -> Bucket:
        stack = self._stack
        return Bucket(
            label,
            project=stack.project,
            region=region,
            bucket_name=name,
            keep=False,
            force_destroy=True,
            soft_delete_days=stack.settings.bucket.soft_delete_days,
            labels=stack.names.labels,
            opts=self._after(self._project),
        )

    def _upload(self, rollout: Rollout, after: pulumi.Resource) -> pulumi.Output[None]:
        """Runs while the function is being built."""
        launch = rollout.launch

        async def send(_: object) -> None:
            if not pulumi.runtime.is_dry_run():
                await asyncio.to_thread(upload, launch, self._connection, self._stack.bucket, log_progress)
                await asyncio.to_thread(rollout.restore_queue)
                if self._stack.settings.sweep or self._stack.stages:
                    await asyncio.to_thread(record_requests, launch, self._connection, self._stack.bucket)

        return after.urn.apply(send)

    def _commit(
        self, launch: Launch, content: pulumi.Output[str], guard: Guard, uploaded: pulumi.Output[None]
    ) -> pulumi.Resource:
        stack, earlier = self._stack, [guard, *self._declare_alerts(guard)]
        if not (stack.settings.sweep or stack.stages or launch.pool):
            first = launch.requests[0]
            request = gcp.storage.BucketObject(
                "request",
                bucket=stack.bucket,
                name=buckets.request_name(first.id),
                content=uploaded.apply(lambda _: codec.dump(first.on(first.machine)).decode()),
                content_type="application/json",
                opts=pulumi.ResourceOptions(parent=self, depends_on=[guard], retain_on_delete=True),
            )
            earlier.append(request)
        return gcp.storage.BucketObject(
            "plan",
            bucket=stack.control,
            name=buckets.PLAN,
            content=content,
            content_type="application/json",
            opts=pulumi.ResourceOptions(parent=self, depends_on=earlier, delete_before_replace=True),
        )
