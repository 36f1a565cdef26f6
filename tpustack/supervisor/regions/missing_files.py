"""What one bucket lacks of a run's files and inputs. Nothing here writes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from tpustack.cloud.api import ApiError
from tpustack.cloud.storage import NO_GENERATION, Store, Stored, split_url
from tpustack.record.buckets import Results, RunFolder
from tpustack.record.ledger import Run
from tpustack.record.places import copied_input
from tpustack.record.plan import HOME, Request

_AT_HOME = ("attempts/", "status.json", "request.json")  # the small records


@dataclass(frozen=True)
class Transfer:
    source: Store
    item: Stored
    target: Store
    name: str
    generation: int  # of the object that it replaces
    priced_from: str = HOME

    @property
    def key(self) -> str:
        return f"{self.target.bucket}/{self.name} {self.item.generation} {self.generation}"


@dataclass
class Difference:
    crossing: list[Transfer] = field(default_factory=list)  # from another region; each content only once
    within: list[Transfer] = field(default_factory=list)  # from an object of the target that has the same content
    stale: list[Stored] = field(default_factory=list)
    manifests: list[tuple[str, bytes, int]] = field(default_factory=list)  # name, content, generation to replace
    size: int = 0  # the bytes of the run's own files, each content counted once


def difference(results: Results, run: Run, request: Request | None, bucket: str) -> Difference:
    """Without a request, the inputs are left out."""
    comparison = _Comparison(results.in_bucket(bucket).store)
    own = results.files_of(run)
    comparison.found.size = comparison.add_run(own, run.files.bucket, keep_previous=_needs_previous(run))
    if request and bucket != HOME:
        job = request.job
        if job.code:
            comparison.add_tree(results.store, job.code, job.code)
        for url in (each.url for each in job.inputs if each.url.startswith("gs://")):
            source, name = split_url(url)
            comparison.add_tree(results.in_bucket(source).store, name, copied_input(source, name))
        if job.resume_from and not run.has_started:
            comparison.add_run(results.run(job.resume_from), HOME, keep_previous=False)
    return comparison.found


def _needs_previous(run: Run) -> bool:
    """Whether `retry --previous` has been given, and no job has started since."""
    return bool(run.previous_from) and not any(each.started for each in run.attempts[run.previous_from - 1 :])


class _Comparison:
    def __init__(self, target: Store) -> None:
        self.target, self.found = target, Difference()

    def add_run(self, folder: RunFolder, priced_from: str, keep_previous: bool) -> int:
        """Returns the bytes of its files. The snapshot before the last and JAX's compilations stay behind."""
        left_out = (*(folder.prefix + name for name in _AT_HOME), folder.compile_cache)
        wanted = {
            each.name: each for each in _objects(folder.store, folder.prefix) if not each.name.startswith(left_out)
        }
        manifest = folder.snapshots.get_or_none()
        if manifest and not keep_previous:
            needed = {each.blob for each in manifest.latest.values()}
            for blob in {each.blob for each in manifest.tree_before().values()} - needed:
                wanted.pop(blob, None)
            manifest = replace(manifest, undo={}, previous={})
        if manifest:
            wanted.pop(folder.snapshots.name, None)
        size = sum({_content(each): each.size for each in wanted.values()}.values())
        # If the source was erased, an older copy is all that is left.
        if folder.store.bucket != self.target.bucket and (wanted or manifest):
            present = {each.name: each for each in self.target.objects(folder.prefix)}
            present = {name: each for name, each in present.items() if not name.startswith(left_out)}
            if manifest:
                replaced = present.pop(folder.snapshots.name, None)
                generation = replaced.generation if replaced else NO_GENERATION
                self.found.manifests.append((folder.snapshots.name, manifest.dump(), generation))
            self._compare(folder.store, wanted, present, priced_from)
        return size

    def add_tree(self, source: Store, name: str, copied_as: str) -> None:
        """A folder, or a single object."""
        wanted = {copied_as + each.name[len(name) :]: each for each in source.tree(name).values()}
        present = {each.name: each for each in self.target.tree(copied_as).values()}
        self._compare(source, wanted, present, HOME)

    def _compare(self, source: Store, wanted: dict[str, Stored], present: dict[str, Stored], priced_from: str) -> None:
        by_content, coming = {_content(each): each for each in present.values()}, set()
        for name, item in wanted.items():
            old, content = present.get(name), _content(item)
            generation = old.generation if old else NO_GENERATION
            if old and _content(old) == content:
                continue
            if content in by_content:
                self.found.within.append(Transfer(self.target, by_content[content], self.target, name, generation))
            elif content not in coming:  # a later comparison finds its twins to be copies within the target
                coming.add(content)
                self.found.crossing.append(Transfer(source, item, self.target, name, generation, priced_from))
        self.found.stale += (each for name, each in present.items() if name not in wanted)


def _content(item: Stored) -> tuple[int, str | None, str | None]:
    return item.size, item.crc32c, item.md5


def _objects(store: Store, prefix: str) -> list[Stored]:
    try:
        return store.objects(prefix)
    except ApiError as error:
        if error.status != 404:  # someone has deleted the bucket
            raise
        return []
