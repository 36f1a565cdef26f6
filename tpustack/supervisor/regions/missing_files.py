"""What one bucket lacks of a run's files or of an input. Nothing here writes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from tpustack.cloud.api import ApiError
from tpustack.cloud.storage import NO_GENERATION, Store, Stored, split_url
from tpustack.record import run_inputs
from tpustack.record.buckets import Results, RunFolder
from tpustack.record.places import copied_input
from tpustack.supervisor.regions.routes import RUNS, Route

_AT_HOME = ("attempts/", "status.json", "request.json")  # the small records
Files = dict[str, Stored]  # by their names in the target


@dataclass(frozen=True)
class Transfer:
    source: Store
    item: Stored
    target: Store
    name: str
    generation: int  # of the object that it replaces

    @property
    def key(self) -> str:
        return f"{self.target.bucket}/{self.name} {self.item.generation} {self.generation}"


@dataclass
class Difference:
    target: Store
    size: int  # the bytes that an empty bucket would need
    crossing: list[Transfer] = field(default_factory=list)  # from another region; each content only once
    within: list[Transfer] = field(default_factory=list)  # from an object of the target that has the same content
    manifest: Transfer | None = None  # it is written when all that it names is there
    stale: list[Stored] = field(default_factory=list)


def difference(results: Results, route: Route, check_time: Callable[[], None]) -> Difference:
    """`check_time` is called during the listings, and raises ApiError when they have taken too long."""
    source, target = results.in_bucket(route.source), results.in_bucket(route.target)
    if route.name.startswith(RUNS):
        run_id = route.name.removeprefix(RUNS)
        return _of_run(source.run(run_id), target.run(run_id), check_time)
    name = copied_as = route.name
    if route.name.startswith("gs://"):
        bucket, name = split_url(route.name)
        source = results.in_bucket(bucket)
        name = run_inputs.locate(source.store, name).name
        copied_as = copied_input(bucket, name)
    listed = source.store.tree(name, check_time).values()
    wanted = {copied_as + each.name.removeprefix(name): each for each in listed}
    if route.source == route.target:
        return Difference(target.store, _size(wanted))
    present = {each.name: each for each in target.store.tree(copied_as, check_time).values()}
    return _compare(source.store, wanted, target.store, present)


def _of_run(source: RunFolder, target: RunFolder, check_time: Callable[[], None]) -> Difference:
    """The snapshot before the last moves too, for `retry --previous`."""
    name = source.snapshots.name
    wanted = _without_leftovers(source, _files_of(source, check_time))
    # If the source was erased, an older copy is all that is left.
    is_settled = source.store.bucket == target.store.bucket or not wanted
    manifest = wanted.pop(name, None)
    if is_settled:
        return Difference(target.store, _size(wanted))
    present = _files_of(target, check_time)
    replaced = present.pop(name, None) if manifest else None
    found = _compare(source.store, wanted, target.store, present)
    if manifest and not (replaced and _is_same(replaced, manifest)):
        found.manifest = Transfer(source.store, manifest, target.store, name, _generation(replaced))
    return found


def _files_of(folder: RunFolder, check_time: Callable[[], None]) -> Files:
    """JAX's compilations stay behind, as the next machine may be of another kind."""
    left_out = (*(folder.prefix + name for name in _AT_HOME), folder.compile_cache)
    try:
        listed = folder.store.objects(folder.prefix, check_time)
    except ApiError as error:
        if error.status != 404:  # someone has deleted the bucket
            raise
        return {}
    return {each.name: each for each in listed if not each.name.startswith(left_out)}


def _without_leftovers(folder: RunFolder, files: Files) -> Files:
    """A job that has succeeded needs no earlier snapshots. Its agent may not have deleted them yet."""
    manifest = folder.snapshots.get_or_none()
    if manifest is None or not manifest.final:
        return files
    needed = {each.blob for each in manifest.tree().values()}
    of_snapshots = (folder.blobs, folder.pod_records)
    return {name: item for name, item in files.items() if name in needed or not name.startswith(of_snapshots)}


def _compare(source: Store, wanted: Files, target: Store, present: Files) -> Difference:
    found = Difference(target, _size(wanted))
    there = {_checksum(each): each for each in present.values()}
    coming: dict[tuple[int, str | None], Stored] = {}
    for name, item in wanted.items():
        old = present.get(name)
        if old and _is_same(old, item):
            continue
        twin, coming_twin = there.get(_checksum(item)), coming.get(_checksum(item))
        if twin and _is_same(twin, item):
            found.within.append(Transfer(target, twin, target, name, _generation(old)))
        elif not (coming_twin and _is_same(coming_twin, item)):  # or else a later comparison finds its twin there
            coming[_checksum(item)] = item
            found.crossing.append(Transfer(source, item, target, name, _generation(old)))
    found.stale = [each for name, each in present.items() if name not in wanted]
    return found


def _is_same(one: Stored, other: Stored) -> bool:
    """An object that was composed from parts has no MD5, and its copy may have one."""
    md5s_differ = one.md5 and other.md5 and one.md5 != other.md5
    return _checksum(one) == _checksum(other) and not md5s_differ


def _checksum(item: Stored) -> tuple[int, str | None]:
    return item.size, item.crc32c


def _size(files: Files) -> int:
    """Each content counts once."""
    return sum(size for size, _ in {_checksum(each) for each in files.values()})


def _generation(item: Stored | None) -> int:
    return item.generation if item else NO_GENERATION
