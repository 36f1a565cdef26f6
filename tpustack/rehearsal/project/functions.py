"""Deployed functions: each is a process, started at its first call."""

import io
import json
import secrets
import shutil
import subprocess
import sys
import threading
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpustack.cloud.api import ApiError, send
from tpustack.rehearsal.storage.buckets import Buckets
from tpustack.rehearsal.web import HttpError

QUEUE_SECONDS = 10  # that Cloud Run lets a request wait for an instance


@dataclass
class _Running:
    inputs: dict[str, Any]
    process: subprocess.Popen[str]
    url: str
    secret: str
    instances: threading.Semaphore  # each serves one request at a time


class Functions:
    """`surroundings` gives the variables that lead a service account's process to this cloud."""

    def __init__(self, folder: Path, buckets: Buckets, surroundings: Callable[[str], dict[str, str]]) -> None:
        self.folder, self.buckets, self.surroundings = folder, buckets, surroundings
        self._running: dict[str, _Running] = {}
        self._lock = threading.Lock()

    def call(self, inputs: dict[str, Any]) -> dict[str, Any]:
        with self._lock:
            name = f"{inputs['name']}.{inputs['location']}"
            running = self._running.get(name)
            if running is None or running.inputs != inputs or running.process.poll() is not None:
                self._stop(name)
                running = self._running[name] = self._start(name, inputs)
        if not running.instances.acquire(timeout=QUEUE_SECONDS):
            raise HttpError(429, "The request was aborted because there was no available instance.")
        try:
            with send("POST", running.url, {"Authorization": running.secret}, b"") as answer:
                return json.load(answer)
        except ApiError as error:
            raise HttpError(500, f"the function failed: {error}") from None
        finally:
            running.instances.release()

    def _start(self, name: str, inputs: dict[str, Any]) -> _Running:
        build, service = inputs["buildConfig"], inputs["serviceConfig"]
        stored, source = build["source"]["storageSource"], self.folder / name
        shutil.rmtree(source, ignore_errors=True)
        zipfile.ZipFile(io.BytesIO(self.buckets[stored["bucket"]].read(stored["object"]))).extractall(source)
        command = [
            sys.executable,
            "-I",
            str(Path(__file__).with_name("function_host.py")),
            str(source),
            build["entryPoint"],
        ]
        env = {**service.get("environmentVariables", {}), **self.surroundings(service["serviceAccountEmail"])}
        process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert process.stdin and process.stdout
        print(secret := secrets.token_hex(16), file=process.stdin, flush=True)
        url = f"http://127.0.0.1:{process.stdout.readline().strip() or 9}/"
        return _Running(inputs, process, url, secret, threading.Semaphore(int(service.get("maxInstanceCount", 100))))

    def _stop(self, name: str) -> None:
        if running := self._running.pop(name, None):
            running.process.kill()
            running.process.communicate()

    def stop_all(self) -> None:
        with self._lock:
            for name in list(self._running):
                self._stop(name)
