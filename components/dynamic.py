"""Resources that run our own code when Pulumi creates or deletes them.

Pulumi's state names these provider classes by module and name, so neither may change. Their process loads this file
at every preview, so the heavier imports wait until they are needed.
"""

import contextlib
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pulumi
from pulumi import dynamic

if TYPE_CHECKING:
    from tpustack.record.plan import LedgerSeed
    from tpustack.runs.guard import LedgerGuard
    from tpustack.workspace.connection import Connection

Props = dict[str, Any]


class _Provider(dynamic.ResourceProvider):
    serialize_as_secret_always = False
    replaced_by: tuple[str, ...] = ()

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(uuid.uuid4().hex, props)

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        changed = [key for key in news if key != "__provider" and olds.get(key) != news[key]]
        replaces = [key for key in changed if key in self.replaced_by]
        return dynamic.DiffResult(bool(changed), replaces)

    def update(self, _id: str, _olds: Props, news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(news)


def _connect(props: Props) -> "Connection":
    from tpustack.workspace.connection import connect

    return connect(props["local"], Path.cwd())


class _PinProvider(_Provider):
    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        for key, setting in (("target", "target"), ("project", "gcp:project")):
            if olds.get(key, news[key]) != news[key]:
                reason = (
                    f"{setting} was {olds[key]} when this stack's resources were made, and is now {news[key]}. "
                    "Change it back, or run `pulumi destroy` first, or start another stack with `tpustack new`."
                )
                return dynamic.CheckResult(news, [dynamic.CheckFailure(key, reason)])
        return dynamic.CheckResult(news, [])


class Pin(dynamic.Resource, module="tpustack", name="Pin"):
    """Holds a stack to its target and project for as long as it has state."""

    def __init__(self, name: str, target: str, project: str) -> None:
        super().__init__(_PinProvider(), name, {"target": target, "project": project})


class _PauseProvider(_Provider):
    def create(self, props: Props) -> dynamic.CreateResult:
        time.sleep(props["seconds"])
        return super().create(props)


class Pause(dynamic.Resource, module="tpustack", name="Pause"):
    """Waits once, for new accounts and grants to take effect."""

    def __init__(self, name: str, seconds: float, opts: pulumi.ResourceOptions) -> None:
        super().__init__(_PauseProvider(), name, {"seconds": seconds}, opts)


class _ContentsProvider(_Provider):
    replaced_by = ("bucket",)

    def delete(self, _id: str, props: Props) -> None:
        if props["keep"]:
            return
        from concurrent.futures import ThreadPoolExecutor

        store = _connect(props).store(props["bucket"])
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(store.delete, [item.name for item in store.objects("")] if store.describe() else []))


class Contents(dynamic.Resource, module="tpustack", name="Contents"):
    """Empties a bucket at `destroy` unless it is kept. The provider's `force_destroy` cannot be set on an import."""

    def __init__(self, name: str, local: bool, bucket: str, keep: bool, opts: pulumi.ResourceOptions) -> None:
        super().__init__(_ContentsProvider(), name, {"local": local, "bucket": bucket, "keep": keep}, opts)


class _SpareDiskProvider(_Provider):
    """`was_blank` is about the time at which the stack got the disk, so it keeps its first value."""

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        return super().diff(_id, olds, {**news, "was_blank": olds["was_blank"]})

    def update(self, _id: str, olds: Props, news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult({**news, "was_blank": olds["was_blank"]})

    def delete(self, _id: str, props: Props) -> None:
        if props["keep"] == "never":
            return
        from tpustack.record.buckets import Results
        from tpustack.runs import spare_disk

        connection = _connect(props)
        results = Results(connection.store(props["bucket"]))
        if props["keep"] != "always" and spare_disk.is_spare(results, props["stack"], props["was_blank"]):
            spare_disk.delete(connection, props["path"])
        else:
            print(props["if_kept"], flush=True)


class SpareDisk(dynamic.Resource, module="tpustack", name="SpareDisk"):
    """Deletes a disk that Pulumi has left at `destroy`, unless it may hold the only copy of a file."""

    def __init__(self, name: str, props: Props, opts: pulumi.ResourceOptions) -> None:
        super().__init__(_SpareDiskProvider(), name, props, opts)


class _GuardProvider(_Provider):
    def create(self, props: Props) -> dynamic.CreateResult:
        created = super().create(props)
        with _ledger_guard(props) as (guard, seed):
            guard.open(seed, created.id)
        return created

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        from tpustack.runs.guard_inputs import changed, replacing

        replaces = replacing(olds, news)
        return dynamic.DiffResult(bool(replaces or changed(olds, news)), replaces, delete_before_replace=True)

    def update(self, _id: str, _olds: Props, news: Props) -> dynamic.UpdateResult:
        with _ledger_guard(news) as (guard, seed):
            guard.update(seed, _id)
        return dynamic.UpdateResult(news)

    def delete(self, _id: str, props: Props) -> None:
        with _ledger_guard(props) as (guard, seed):
            guard.close(seed, _id)


@contextlib.contextmanager
def _ledger_guard(props: Props) -> "Iterator[tuple[LedgerGuard, LedgerSeed]]":
    from tpustack.runs.guard import GuardError, LedgerGuard
    from tpustack.runs.guard_inputs import seed_of
    from tpustack.spec.problems import BadInput
    from tpustack.supervisor.tick import Supervisor

    try:
        connection = _connect(props)
        guard = LedgerGuard(Supervisor(connection.api, props["control"], connection.timeouts))
        yield guard, seed_of(props)
    except (BadInput, GuardError):
        sys.tracebacklimit = 0  # Pulumi shows the user whatever is raised here, in full
        raise


class Guard(dynamic.Resource, module="tpustack", name="Guard"):
    """Is created only once the supervisor has ticked, and deleted only once every machine is gone.

    It is replaced when a network, disk or bucket goes. The machines then go first, and runs in other regions have their
    files copied home. `inputs` are those of a Rollout.
    """

    def __init__(self, name: str, inputs: Props, opts: pulumi.ResourceOptions) -> None:
        super().__init__(_GuardProvider(), name, inputs, opts)
