"""Wires the components together for one stack file, in the order that makes `destroy` safe."""

import asyncio
from dataclasses import replace

import pulumi
import pulumi_gcp as gcp

from tpustack.components import ci
from tpustack.components.alerts import Alerts
from tpustack.components.bucket import Bucket
from tpustack.components.disk import Disk
from tpustack.components.dynamic import Contents, Guard, Pause
from tpustack.components.firewall import Firewall, Opening
from tpustack.components.first_machine import FirstMachine, launched_by_pulumi, log_progress
from tpustack.components.identity import Identity
from tpustack.components.network import Network
from tpustack.components.project import NewProject, Project
from tpustack.components.supervisor import Supervisor
from tpustack.deploy import machine
from tpustack.deploy.checks import notices, permissions, reuse
from tpustack.deploy.checks.preflight import run_preflight
from tpustack.deploy.checks.preview_warnings import run_ending_warnings
from tpustack.deploy.requests import Launch, limits_of, prepare
from tpustack.deploy.uploads import record_requests, upload
from tpustack.formatting import plain_line
from tpustack.record import buckets, codec
from tpustack.record.plan import Slot
from tpustack.runs.supervisors import find_deployments
from tpustack.spec import experiment as spec
from tpustack.spec.problems import Problems
from tpustack.workspace.connection import Connection


class Experiment(pulumi.ComponentResource):
    """Raises Problems before it declares anything."""

    runs: list[dict[str, str]]

    def __init__(
        self, name: str, stack: spec.Experiment, connection: Connection, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        self._stack, self._connection, self._found = stack, connection, run_preflight(stack, connection)
        self._results = buckets.Results(connection.store(stack.bucket))
        launch = self._prepare()
        self._earlier_slots = self._find_earlier_slots() if launch else []
        self._slots = machine.slots_of(stack, self._earlier_slots) if launch else []
        super().__init__("tpustack:index:Experiment", name, None, opts)
        for warning in self._found.warnings:
            pulumi.log.warn(warning)
        self._project = self._declare_project()
        storage, network = self._declare_storage(), self._declare_network()
        if stack.settings.ci:
            self.ci = ci.declare(stack, self._after(self._project, *storage))
        self.runs = []
        if launch:
            self._declare_job(launch, storage, network)
            self.runs = [{"id": each.id, "url": self._results.run(each.id).url} for each in launch.requests]
        self.register_outputs({})

    def _prepare(self) -> Launch | None:
        stack, problems = self._stack, self._found.problems
        try:
            launch = prepare(stack, self._connection, pulumi.log.info, self._found.owner) if stack.has_job else None
        except Problems as refused:
            problems = [*refused.problems, *problems]
        if problems:
            raise Problems(stack.file.path.name, problems)
        for warning in launch.warnings if launch else ():
            pulumi.log.warn(plain_line(warning))
        return launch

    def _find_earlier_slots(self) -> list[Slot]:
        """Those that may hold a machine now."""
        if self._found.ledger:
            return self._found.ledger.slots
        deployments = find_deployments(self._stack, self._connection) if self._found.bucket else []
        return [slot for deployment in deployments for slot in deployment.slots]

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
                or bool(settings.disk and settings.disk.keep)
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
            disk = Disk(
                "disk",
                project=stack.project,
                zone=stack.zone,
                disk_name=stack.names.disk,
                size_gb=settings.disk.size_gb,
                disk_type=stack.disk_type,
                keep=settings.disk.keep,
                adopt=machine.disk_path(stack) if self._found.disk else None,
                labels=stack.names.labels,
                opts=self._after(self._project),
            )
            made.append(disk)
        return made

    def _declare_network(self) -> list[pulumi.Resource]:
        stack, wanted = self._stack, self._stack.settings.network
        made: list[pulumi.Resource] = []
        if not wanted.existing:
            network = Network(
                "network",
                project=stack.project,
                region=stack.region,
                network_name=stack.names.base,
                nat=not wanted.external_ips,
                other_regions=stack.other_regions,
                opts=self._after(self._project),
            )
            made.append(network)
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

    def _declare_job(self, launch: Launch, storage: list[pulumi.Resource], network: list[pulumi.Resource]) -> None:
        stack, slots, region = self._stack, self._slots, self._stack.control_region
        limits = limits_of(stack, self._connection.timeouts)
        for warning in run_ending_warnings(launch, limits, slots, self._found, self._results):
            pulumi.log.warn(notices.tagged(notices.ENDS_RUN, warning))
        if outlook := reuse.outlook(stack, launch.requests, self._found):
            pulumi.log.info(notices.tagged(notices.NOTE, outlook.sentence))
        control = self._disposable_bucket("control", region, stack.control)
        regional = {each: stack.bucket_for(each) for each in stack.other_regions}
        storage = [
            *storage,
            *(self._disposable_bucket(f"copies-{each}", each, name) for each, name in regional.items()),
        ]
        moved = list(self._found.ledger.moved.values()) if self._found.ledger else []
        kinds = {slot.kind for slot in slots} | {machine.driver_of(stack, run).kind for run in stack.machines}
        webhook = stack.notify and stack.notify.webhook
        accounts = Identity(
            "accounts",
            project=stack.project,
            prefix=stack.names.account_prefix,
            results_bucket=stack.bucket,
            control_bucket=stack.control,
            input_buckets=sorted({each.grant_on for each in launch.inputs if each.grant_on}),
            secrets=sorted({each.partition("/versions/")[0] for part in stack.parts for each in part.secrets.values()}),
            machine_permissions=permissions.of_supervisor(kinds, [*self._earlier_slots, *moved]),
            job_sees_tpus=any(
                request.job.framework == "tensorflow" and any(each.hosts > 1 for each in request.machines)
                for request in launch.requests
            ),
            regional_buckets=list(regional.values()),
            supervisor_secrets=[webhook.partition("/versions/")[0]] if webhook else [],
            job_objects=f"runs/{stack.file.stack}-",
            opts=self._after(self._project, control, *storage),
        )
        settled = Pause("accounts", self._connection.timeouts.settle, self._after(accounts))
        supervisor = Supervisor(
            f"supervisor-{region}",
            project=stack.project,
            region=region,
            prefix=stack.names.base,
            control_bucket=stack.control,
            account=accounts.supervisor_email,
            builder=accounts.builder_name,
            slots=slots,
            backstop_account=accounts.backstop_email,
            runs=len(launch.requests),
            has_choices=stack.has_choices or bool(stack.stages),
            job_account=accounts.job_email,
            opts=self._after(settled),
        )
        guard = Guard(
            "guard",
            local=stack.local,
            stack=stack.names.base,
            control=stack.control,
            bucket=stack.bucket,
            slots=slots,
            machine=machine.shapes(stack, (request.machine for request in launch.requests)),
            candidates=machine.candidate_shapes(stack, launch.requests),
            opts=self._after(supervisor, accounts, control, *storage, *network),
        )
        plan = self._commit(launch, guard, self._upload(launch, accounts), supervisor.url, self._declare_alerts(guard))
        first_machine = FirstMachine(stack, self._connection, launch, self._found.ledger, self)
        first_machine.follow(plan, is_kept=bool(outlook and outlook.is_kept))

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

    def _upload(self, launch: Launch, after: pulumi.Resource) -> pulumi.Output[None]:
        """Runs while the function is being built."""

        async def send(_: object) -> None:
            if not pulumi.runtime.is_dry_run():
                await asyncio.to_thread(upload, launch, self._connection, self._stack.bucket, log_progress)
                if self._stack.settings.sweep or self._stack.stages:
                    await asyncio.to_thread(record_requests, launch, self._connection, self._stack.bucket)

        return after.urn.apply(send)

    def _commit(
        self,
        launch: Launch,
        guard: Guard,
        uploaded: pulumi.Output[None],
        supervisor_url: pulumi.Output[str],
        alerts: list[pulumi.Resource],
    ) -> pulumi.Resource:
        stack, (first, *_) = self._stack, launch.requests
        records: list[tuple[str, str, object]] = [("index", buckets.index_name(stack.names.base), launch.index(stack))]
        if not (stack.settings.sweep or stack.stages):
            records.append(("request", buckets.request_name(first.id), first.on(first.machine)))

        def once_uploaded(text: str) -> pulumi.Output[str]:
            """Commands find the runs by the index, so it must not name them while the upload can still fail."""
            return uploaded.apply(lambda _: text)

        kept = [
            gcp.storage.BucketObject(
                label,
                bucket=stack.bucket,
                name=name,
                content=once_uploaded(codec.dump(record).decode()),
                content_type="application/json",
                opts=pulumi.ResourceOptions(parent=self, depends_on=[guard], retain_on_delete=True),
            )
            for label, name, record in records
        ]

        def content(epoch: str, url: str) -> str:
            plan = launch.plan(stack, epoch, self._slots, self._connection.timeouts, launched_by_pulumi(stack))
            return codec.dump(replace(plan, supervisor_url=url)).decode()

        return gcp.storage.BucketObject(
            "plan",
            bucket=stack.control,
            name=buckets.PLAN,
            content=pulumi.Output.all(guard.id, supervisor_url, uploaded).apply(lambda ready: content(*ready[:2])),
            content_type="application/json",
            opts=pulumi.ResourceOptions(parent=self, depends_on=[*kept, *alerts], delete_before_replace=True),
        )
