"""What code and data count as in a run's id. The first `up` that uses them decides, and the results bucket keeps that.

An id must stay what it was when credentials and linked files were still uploaded, and when an address counted without
its content. So at first sight, code counts with those files, and an address counts alone. Afterwards a change to a
file that is not uploaded makes no new run, and other data behind the address does.
"""

import contextlib

from tpustack.cloud.api import ApiError
from tpustack.cloud.storage import NO_GENERATION, Conflict, Store
from tpustack.deploy.code import file_tree

FOLDER = "identities"
LONGEST = 200


class Identities:
    """Without a bucket, everything is seen for the first time."""

    def __init__(self, store: Store | None, stack: str) -> None:
        self._store, self._stack = store, stack
        self.new: dict[str, str] = {}  # the objects that `up` must write, by name

    def of_upload(self, content: str, with_withheld_files: str) -> str:
        """Both are digests of files."""
        return self._first(content, with_withheld_files)

    def of_address(self, url: str, version: str, is_known_to_differ: bool = False) -> str:
        first = self._first(file_tree.digest(url), "unknown" if is_known_to_differ else version)
        return url if first == version else f"{url} {version}"

    def _first(self, key: str, value: str) -> str:
        name = f"stacks/{self._stack}/{FOLDER}/{key}"
        try:
            if self._store and (stored := self._store.read(name, LONGEST)[0]):
                return stored.decode(errors="replace")
        except ApiError as error:
            if error.status != 403:  # the checks before `up` report a bucket that is someone else's
                raise
        return self.new.setdefault(name, value)


def keep(store: Store, new: dict[str, str]) -> None:
    for name, value in new.items():
        with contextlib.suppress(Conflict):
            store.write(name, value.encode(), NO_GENERATION)
