"""What SSH would do, on a rehearsed host."""

import asyncio
import contextlib
import functools
import subprocess
import sys
from typing import Any

from tpustack.record.plan import Slot
from tpustack.rehearsal.host import login
from tpustack.runs.ssh import Pairs
from tpustack.spec.problems import BadInput
from tpustack.workspace.connection import Connection

GCLOUD_TRIES = 10  # on a TPU, gcloud repeats the whole command when the connection is lost


class LocalAccess:
    def __init__(self, cloud: Connection, slot: Slot) -> None:
        self.cloud, self.slot = cloud, slot

    def _hosts(self) -> list[str]:
        """The address of each."""
        machines = self.cloud.api.call("GET", "", "/_rehearsal/machines")["machines"]
        return next((each["logins"] for each in machines if each["asked_as"].endswith(f"/{self.slot.name}")), [])

    def run(
        self, worker: int, script: str, terminal: bool = False, **streams: Any
    ) -> subprocess.CompletedProcess[bytes]:
        for _ in range(GCLOUD_TRIES):
            if not (hosts := self._hosts()):
                raise BadInput("The machine has just been deleted. See `tpustack status`.")
            client = [sys.executable, "-I", "-S", login.__file__, hosts[worker], script]
            done = subprocess.run([*client, "--terminal"] if terminal else client, **streams)
            if done.returncode != login.CONNECTION_LOST:
                break
        return done

    def forward(self, worker: int, ports: Pairs) -> int:
        """A rehearsed host shares our loopback, so only a port that changes its number needs relaying."""

        async def serve() -> None:
            for here, there in ports:
                if here != there:
                    await asyncio.start_server(functools.partial(_relay, there), "127.0.0.1", here)
            while self._hosts():
                await asyncio.sleep(1)

        asyncio.run(serve())
        return 0


async def _relay(port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    async def pump(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
        with contextlib.closing(target):
            while data := await source.read(1 << 16):
                target.write(data)
                await target.drain()

    with contextlib.suppress(OSError), contextlib.closing(writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
