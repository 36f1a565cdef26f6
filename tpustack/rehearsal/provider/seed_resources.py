"""Puts into an empty rehearsed cloud what a stack expects to exist already."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

from tpustack.cloud import transfer
from tpustack.deploy import machine
from tpustack.record.buckets import Results
from tpustack.record.ledger import Board
from tpustack.record.plan import Index
from tpustack.rehearsal.provider import kinds
from tpustack.spec import sources
from tpustack.spec.experiment import Experiment
from tpustack.spec.loading import locate
from tpustack.spec.parsing.stackfile import read_stack
from tpustack.spec.problems import BadInput
from tpustack.workspace import folders, rehearsal_process
from tpustack.workspace.connection import Connection, connect


def create_existing(stack: Experiment, cloud: Connection) -> None:
    """An `existing` bucket, disk or network is made empty: the real one's content is out of a rehearsal's reach."""
    settings = stack.settings

    def create(token: str, **inputs: Any) -> None:
        body = {"type": token, "inputs": {"project": stack.project, **inputs}}
        cloud.api.call("POST", "", "/_rehearsal/resources/create", body=body)

    create(kinds.SERVICE, service="compute.googleapis.com")
    if settings.bucket.existing:
        as_ours = {"uniformBucketLevelAccess": True, "softDeletePolicy": {"retentionDurationSeconds": 0}}
        create(kinds.BUCKET, name=stack.bucket, location=stack.region, **as_ours)
    if settings.disk and settings.disk.existing:
        create(
            kinds.DISK, name=settings.disk.existing, zone=stack.zone, size=100, type=stack.disk_type, snapshot="empty"
        )
    if settings.network.existing:
        network, subnetwork = machine.network_paths(stack)
        create(kinds.NETWORK, name=settings.network.existing)
        name = subnetwork.rpartition("/")[2]
        create(kinds.SUBNETWORK, name=name, region=stack.region, network=network, privateIpGoogleAccess=True)
    urls = (data.url for part in stack.parts for data in part.settings.data.values())
    upstream = [url for url in urls if sources.scheme_of(url) == "stack"]
    others = {other.names.base: other for url in upstream if (other := _local_stack(url, stack))}
    for bucket, location in {other.bucket: other.region for other in others.values()}.items():
        if bucket != settings.bucket.existing:
            create(kinds.BUCKET, name=bucket, location=location, uniformBucketLevelAccess=True)
    for other in others.values():
        _copy_results(other, cloud)


def _local_stack(url: str, stack: Experiment) -> Experiment | None:
    """Whatever is wrong with it, `pulumi up` will say."""
    with contextlib.suppress(BadInput):
        other = locate(read_stack(stack.file.root, url.removeprefix("stack://").partition("/")[0]))
        return other if other.local else None
    return None


def _copy_results(other: Experiment, cloud: Connection) -> None:
    """From the project's own rehearsed cloud, where a `target: local` stack has left them."""
    source, target = Results(connect(True, other.file.root).store(other.bucket)), cloud.store(other.bucket)
    index = source.index(other.names.base) or Index([])
    Results(target).board(other.names.base).put(Board(index=index))
    for run in map(source.run, index.runs):
        for item in (
            *source.store.objects(run.status.name),
            *source.store.objects(run.model),
        ):
            with tempfile.TemporaryDirectory(dir=folders.cache()) as folder:
                transfer.download(source.store, item, Path(folder, "copy"))
                with Path(folder, "copy").open("rb") as file:
                    transfer.upload(target, item.name, file, item.size)
    rehearsal_process.release(other.file.root)
