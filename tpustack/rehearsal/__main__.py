"""The rehearsed cloud's process. workspace/rehearsal_process.py starts it, and says when it ends."""

import dataclasses
import fcntl
import json
import os
import signal
import sys
import threading
from pathlib import Path

from tpustack.rehearsal.cloud import Cloud
from tpustack.rehearsal.web import Server
from tpustack.workspace import rehearsal_process

TICK_SECONDS = float(os.environ.get("TPUSTACK_REHEARSAL_TICK", "1"))


def main(folder: Path) -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda number, frame: stop.set())
    with (
        (folder / rehearsal_process.LEASES).open("w") as leases,
        (folder / rehearsal_process.RUNNING).open("w") as running,
    ):
        fcntl.flock(running, fcntl.LOCK_EX)
        server = Server()
        cloud = Cloud(folder, server.endpoint, TICK_SECONDS)
        server.answer = cloud.answer
        unfinished = folder / "unfinished"  # left by a cloud that was ended while a run still needed it
        cloud.scheduler.changes += unfinished.exists()
        unfinished.touch()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = rehearsal_process.Address(server.endpoint, cloud.owner_token, TICK_SECONDS, os.getpid())
        (folder / "address.tmp").touch(0o600)
        (folder / "address.tmp").write_text(json.dumps(dataclasses.asdict(address)))
        (folder / "address.tmp").replace(folder / rehearsal_process.ADDRESS)
        try:
            while not stop.wait(0.05) and unfinished.exists():  # the project's folder may be deleted under us
                cloud.advance()
                if cloud.at_rest() and rehearsal_process.try_lock(leases):
                    if cloud.at_rest():
                        unfinished.unlink()
                    else:  # the last client wrote something as it left
                        fcntl.flock(leases, fcntl.LOCK_UN)
        finally:
            cloud.hosts.unplug_all()
            cloud.functions.stop_all()
    os._exit(0)


main(Path(sys.argv[1]))
