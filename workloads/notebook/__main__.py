"""Serves JupyterLab and TensorBoard on loopback until nobody has used them for a while.

Only a notebook's kernel opens the TPU. The token goes to ~/notebook-address, for `tpustack tunnel`, and nowhere else.
"""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from datetime import datetime
from pathlib import Path
from typing import Any

from ..trainer.job import Job, main
from . import params

LAB_PORT, BOARD_PORT = 8888, 9012
START_SECONDS, REPORT_SECONDS = 300, 60
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port(usual: int) -> int:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", usual))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Lab:
    def __init__(self, folder: Path) -> None:
        self.port = free_port(LAB_PORT)
        self.token = secrets.token_hex(24)
        options = {
            "ip": "127.0.0.1",
            "port": self.port,
            "port_retries": 0,
            "root_dir": folder,
            "allow_root": True,
            "open_browser": False,
        }
        command = [
            sys.executable,
            "-m",
            "jupyterlab",
            *(f"--ServerApp.{key}={value}" for key, value in options.items()),
        ]
        # Kernels start in MODEL_DIR, and should still find the stack's own modules.
        env = {"PYTHONPATH": str(Path.cwd()), **os.environ, "JUPYTER_TOKEN": self.token}
        # Its own log shows the token, so it stays on the machine.
        self.log = Path.home() / "jupyter.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen([*command, "--LabApp.news_url="], env=env, stdout=log, stderr=log)

    def ask(self, what: str) -> Any:
        url = f"http://127.0.0.1:{self.port}/api/{what}?no_track_activity=1"
        with _direct.open(
            urllib.request.Request(url, headers={"Authorization": f"token {self.token}"}), timeout=30
        ) as answer:
            return json.load(answer)

    def idle_seconds(self) -> float | None:
        """None while it does not answer. A cell that is running counts as use; a tab that is merely open does not."""
        try:
            kernels = self.ask("kernels")
            terminals = self.ask("terminals")
        except OSError:
            return None
        if any(kernel["execution_state"] == "busy" for kernel in kernels):
            return 0
        times = [
            datetime.fromisoformat(each["last_activity"].replace("Z", "+00:00")) for each in (*kernels, *terminals)
        ]
        return min((time.time() - each.timestamp() for each in times), default=float("inf"))

    def check_alive(self) -> None:
        if self.process.poll():
            raise RuntimeError(f"JupyterLab failed:\n{self.log.read_text()[-2000:].replace(self.token, '[token]')}")


def start_board(folder: Path, port: int) -> subprocess.Popen[bytes]:
    env = {**os.environ, "TPU_LOAD_LIBRARY": "0", "JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    env.pop("TF_PLUGGABLE_DEVICE_LIBRARY_PATH", None)
    flags = [f"--logdir={folder}", "--host=127.0.0.1", f"--port={port}", "--load_fast=false"]
    return subprocess.Popen([sys.executable, "-m", "tensorboard.main", *flags], env=env)


def last_used(folder: Path) -> float:
    """By the files in MODEL_DIR, and by one that the agent touches under `ssh`, `exec` or a busy accelerator."""
    times = [0.0]
    for path in (Path.home() / "last-used", *folder.rglob("*")):
        with contextlib.suppress(OSError):
            times.append(path.stat().st_mtime)
    return max(each for each in times if each <= time.time())  # an unpacked file may have any date


def run(job: Job) -> dict[str, float]:
    limit = params.parse(job.params, job.hardware).idle_minutes * 60
    started = time.time()
    lab, board_port = Lab(job.model_dir), free_port(BOARD_PORT)
    board = start_board(job.model_dir, board_port)
    address = Path.home() / "notebook-address"
    try:
        while lab.idle_seconds() is None:
            lab.check_alive()
            if time.time() - started > START_SECONDS:
                raise RuntimeError("JupyterLab did not start.")
            time.sleep(0.5)
        address.touch(0o600)
        address.write_text(f"{lab.token} {lab.port} {board_port}\n")
        print("JupyterLab is up. Run `tpustack tunnel` for its address.")
        used_at = reported_at = time.time()
        while lab.process.poll() is None and time.time() - used_at < limit:
            time.sleep(min(limit / 10, 10))
            idle = lab.idle_seconds()
            used_at = max(used_at, last_used(job.model_dir), 0 if idle is None else time.time() - idle)
            if time.time() - reported_at > REPORT_SECONDS:
                reported_at = time.time()
                left = max(used_at + limit - reported_at, 0)
                print(f"The session ends in {left / 60:.0f} minutes, unless it is used.")
        lab.check_alive()
        print("The session is over: it was idle, or was shut down from JupyterLab.")
        return {"session_seconds": round(time.time() - started)}
    finally:
        address.unlink(missing_ok=True)
        for service in (lab.process, board):
            service.terminate()
        lab.process.wait()


if __name__ == "__main__":
    main(run)
