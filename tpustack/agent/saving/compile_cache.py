"""JAX's compilation cache. It is a local folder, as JAX needs further packages to use a bucket."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from tpustack.agent.saving import writers
from tpustack.agent.saving.scan import Found
from tpustack.agent.saving.threads import for_each
from tpustack.cloud import transfer
from tpustack.cloud.storage import Stored
from tpustack.record.buckets import RunFolder

MOST_BYTES = 2 << 30
MOST_ENTRIES = 2000


class CompileCache:
    """An entry never changes once it is written, and only one host of a pod writes them."""

    def __init__(self, run: RunFolder, folder: Path, watch: writers.JobWatch) -> None:
        self.store, self.prefix, self.folder, self.watch = run.store, run.compile_cache, folder, watch
        self._sizes: dict[str, int] = {}

    def restore(self) -> None:
        def fetch(item: Stored) -> None:
            name = item.name[len(self.prefix) :]
            transfer.download(self.store, item, transfer.inside(self.folder, name))
            self._sizes[name] = item.size

        for_each(fetch, self.store.objects(self.prefix))

    def save(self) -> None:
        """JAX never repairs a truncated entry, so one is uploaded only when it is known to be finished."""
        started = time.time()
        paths = [path for path in self.folder.glob("*-cache") if path.name not in self._sizes]
        if not paths:
            return
        new = {path: Found.of(path.stat()) for path in paths}
        look = writers.look(writers.all_processes())
        if not self.watch.undisturbed(started, look.at):
            return
        for path, found in new.items():
            has_room = len(self._sizes) < MOST_ENTRIES and sum(self._sizes.values()) + found.size < MOST_BYTES
            if has_room and found.inode not in look.files and self.watch.verdict(found) != writers.TORN:
                with contextlib.suppress(FileNotFoundError, transfer.Damaged), path.open("rb") as file:
                    if found.size and Found.of(path.stat()).stamp == found.stamp:
                        transfer.upload(self.store, self.prefix + path.name, file, found.size)
                        self._sizes[path.name] = found.size
