"""The rehearsal's storage server alone, for benchmarks of saved files."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tpustack.workspace import rehearsal_process
from tpustack.workspace.connection import Connection, connect


@contextlib.contextmanager
def local_cloud() -> Iterator[tuple[Connection, Path]]:
    """With a scratch folder."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            yield connect(local=True, root=Path(folder)), Path(folder)
        finally:
            rehearsal_process.shut_down(Path(folder))
