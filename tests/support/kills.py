"""Kills a job of real_writers.py at random moments, and starts it again from what was saved."""

import json
import os
import signal
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.saving import SavingHost

JOBS_PYTHON = Path(__file__).resolve().parents[2] / ".venv/jobs/bin/python"
WRITERS = ("torch", "keras", "numpy", "safetensors", "orbax", "trainer")
WAYS = ("preemption", "crash", "lost host")
ONLY_CPU = {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass
class Kill:
    way: str
    hit_a_save: bool
    resumed_from: int = 0


def kill_repeatedly(store, root, writer, count, choose):
    """Fails unless every attempt after the first loads a checkpoint that is no older than the attempt before's."""
    command = [JOBS_PYTHON, "-P", Path(__file__).with_name("real_writers.py"), writer]
    kills, step = [], 0
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, env=os.environ | ONLY_CPU, **pipes) as server:
        for attempt in range(1, count + 2):
            host = SavingHost(store, root, attempt, run=writer)
            host.start("bash", "-c", "echo $$; echo ready; exec sleep 600").until_printed("ready")
            group = int(host.log.tail()[0])
            try:
                print(json.dumps({"group": group, "folder": str(host.folder)}), file=server.stdin)
                word, *number = server.stdout.readline().split()
                assert word == "resumed", f"{writer} cannot resume after {kills[-1:]}: {sorted(host.files)}"
                if kills:
                    assert int(number[0]) >= max(step, 1), f"{writer} lost its checkpoint after {kills[-1]}"
                    step = kills[-1].resumed_from = int(number[0])
                if attempt <= count:
                    kills.append(_kill(host, group, WAYS[attempt % 3], choose, server, is_first=not kills))
            finally:
                host.stop.set()
                host.wait()
    return kills


def _kill(host, group, way, choose, server, is_first):
    while is_first and not any(path.startswith(("ckpt", "step_", "checkpoint-")) for path in host.shown):
        host.saver.save()
    over = threading.Event()

    def keep_saving():
        while not over.wait(0.1):
            host.saver.save()

    saving = threading.Thread(target=keep_saving)
    saving.start()
    time.sleep(choose.uniform(0.1, 0.9))
    host.stop.set() if way == "preemption" else os.killpg(group, signal.SIGKILL)
    over.set()
    assert server.stdout.readline() == "ended\n"
    host.wait()
    saving.join()
    if way == "lost host":
        return Kill(way, False)
    host.saver.save_last()
    has_temporary = any("tmp" in path.name for path in host.folder.rglob("*"))
    return Kill(way, bool(host.saver.uploader.unfinished or host.saver.gate.held or has_temporary))
