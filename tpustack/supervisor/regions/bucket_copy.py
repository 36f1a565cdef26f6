"""Copies between regions, on Cloud Storage's side, for as long as a tick may last."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tpustack.cloud import parallel
from tpustack.cloud.api import NO_ANSWER, ApiError
from tpustack.cloud.storage import Conflict, Store, Stored
from tpustack.record.places import PartialCopy
from tpustack.supervisor.regions.missing_files import Difference, Transfer

PART = 256 << 20  # bytes in one call; a multiple of 1 MiB, which must not change during a copy
_BAD_TOKEN = (400, 410)


@dataclass(frozen=True)
class Copied:
    billed: int  # bytes
    error: str = ""


class Copier:
    """Each write and delete names the generation that was listed, so a tick that comes too late changes nothing."""

    def __init__(self, partial_copies: dict[str, PartialCopy], in_time: Callable[[], bool]) -> None:
        self.partial_copies, self._in_time = dict(partial_copies), in_time

    def missing(self, transfer: Transfer) -> int:
        started = self.partial_copies.get(transfer.key)
        return transfer.item.size - (started.done if started else 0)

    def copy(self, transfer: Transfer, most: int | None = None) -> Copied:
        """Go on with one object, for at most that many bytes."""
        before = self.missing(transfer)
        missing, most = before, before if most is None else most
        while self._in_time() and before - missing + min(missing, PART) <= most:
            started = self.partial_copies.get(transfer.key)
            token = started.token if started else None
            try:
                token, done = transfer.source.copy_part(
                    transfer.item, transfer.target, transfer.name, transfer.generation, PART, token
                )
            except ApiError as error:
                if error.status in _BAD_TOKEN:
                    self.partial_copies.pop(transfer.key, None)
                in_doubt = min(missing, PART) if error.status == NO_ANSWER else 0
                return Copied(
                    before - missing + in_doubt, f"gs://{transfer.source.bucket}/{transfer.item.name}: {error}"
                )
            if token is None:
                self.partial_copies.pop(transfer.key, None)
                return Copied(before)
            self.partial_copies[transfer.key] = PartialCopy(token, done)
            missing = transfer.item.size - done
        return Copied(before - missing)

    def copy_within(self, found: Difference) -> str:
        """Returns the first error."""
        return next((each.error for each in parallel.each(self.copy, found.within) if each.error), "")

    def complete(self, found: Difference, target: Store) -> bool:
        """For a difference that needs no more bytes from another region. Raises ApiError."""
        if self.copy_within(found) or not self._in_time():
            return False
        try:
            for name, content, generation in found.manifests:
                target.write(name, content, generation)
        except Conflict:
            return False
        return self.delete(target, found.stale)

    def delete(self, store: Store, items: list[Stored]) -> bool:
        """Returns whether there was time for all. Raises ApiError."""
        return all(parallel.each(partial(self._delete, store), items))

    def _delete(self, store: Store, item: Stored) -> bool:
        if in_time := self._in_time():
            store.delete(item.name, item.generation)
        return in_time
