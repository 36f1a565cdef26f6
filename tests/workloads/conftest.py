"""Runs workloads as a machine does: real processes that know only the job contract."""

import http.server
import json
import os
import socket
import subprocess
import sys
import threading
import time
import urllib.parse
from pathlib import Path

import pytest
from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parents[2]
PATIENCE_SECONDS = 420

# These programs run for a few steps, so optimising them would take longer than it saves.
UNOPTIMISED = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
QUICK_COMPILE = {
    "tensorflow": UNOPTIMISED,
    "jax": f"{UNOPTIMISED} --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1",
}
os.environ.update(KERAS_BACKEND="jax", XLA_FLAGS=QUICK_COMPILE["jax"])
sys.modules.setdefault("tensorflow", None)  # or Keras spends seconds on importing it


class Run:
    """One attempt, on one host or several. Worker 0 writes to `model`."""

    def __init__(self, module, params, data, model, framework, devices, hosts, env):
        self.model, self.processes, self.logs = Path(model), [], []
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
        for worker in range(hosts):
            folder = self.model if worker == 0 else self.model.with_name(f"{self.model.name}-{worker}")
            folder.mkdir(parents=True, exist_ok=True)
            if worker and (saved := self.model / "checkpoint.safetensors").exists():
                (folder / saved.name).write_bytes(saved.read_bytes())
            contract = {
                "PARAMS": json.dumps(params),
                "DATA_DIR": str(data),
                "MODEL_DIR": str(folder),
                "KERAS_BACKEND": framework,
                "DEVICE_KIND": "cpu",
                "DEVICE_COUNT": str(devices),
                "WORKER_ID": str(worker),
                "WORKER_COUNT": str(hosts),
                "COORDINATOR_ADDRESS": coordinator,
            }
            self.logs.append(folder.with_name(f"{folder.name}.log"))
            with self.logs[-1].open("w") as log:
                full = {**os.environ, "XLA_FLAGS": QUICK_COMPILE[framework], **contract, **env}
                command = [sys.executable, "-m", module]
                self.processes.append(subprocess.Popen(command, cwd=ROOT, env=full, stdout=log, stderr=log))

    def finish(self, status=0):
        statuses = [process.wait(PATIENCE_SECONDS) for process in self.processes]
        assert statuses == [status] * len(self.processes), self.output
        return self

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert all(process.poll() is None for process in self.processes), self.output
            assert time.monotonic() < deadline, self.output
            time.sleep(0.01)
        return self

    def kill(self):
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.wait()
        return self

    @property
    def output(self):
        return "".join(log.read_text() for log in self.logs)

    @property
    def result(self):
        return json.loads((self.model / "result.json").read_text())

    @property
    def metrics(self):
        return [json.loads(line) for line in (self.model / "metrics.jsonl").read_text().splitlines()]

    @property
    def state(self):
        return load_file(self.model / "checkpoint.safetensors")


@pytest.fixture(autouse=True)
def forget_weightless_models():
    """Keras would otherwise draw their weights, hundreds of millions of them, in the next test that runs a step."""
    yield
    if keras := sys.modules.get("keras"):
        keras.backend.clear_session(free_memory=False)


@pytest.fixture(scope="session")
def launch():
    """launch(module, params, data, model, ...) starts a Run."""
    runs = []

    def start(module, params, data, model, framework="jax", devices=1, hosts=1, **env):
        runs.append(Run(module, params, data, model, framework, devices, hosts, env))
        return runs[-1]

    yield start
    for run in runs:
        run.kill()


@pytest.fixture(scope="session")
def samples():
    return ROOT / "examples/samples"


@pytest.fixture
def save_rows(tmp_path):
    """save_rows(name, rows) writes dicts as Parquet or JSONL, by the name's ending."""
    import pyarrow.parquet
    from xopen import xopen

    def save(name, rows, metadata=None):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        with xopen(path, "wb", threads=0) as file:
            if ".parquet" in name:
                table = pyarrow.Table.from_pylist(rows, metadata=metadata)
                pyarrow.parquet.write_table(table, file, row_group_size=1000)
            else:
                file.writelines(json.dumps(row).encode() + b"\n" for row in rows)
        return path

    return save


@pytest.fixture(scope="session")
def serve_bucket():
    """serve_bucket(objects) gives the address of as much of Cloud Storage as reading takes."""
    servers = []

    def serve(objects):
        class Storage(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                name = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path.partition("/o")[2][1:])
                items = [{"name": key, "size": str(len(content))} for key, content in objects.items()]
                described = next((item for item in items if item["name"] == name), {"items": items})
                status, body, headers = 200, json.dumps(described).encode(), {}
                if "alt=media" in self.path:
                    first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
                    body = objects[name][first : last + 1]
                    status = 206 if body else 416
                    headers["Content-Range"] = f"bytes {first}-{first + len(body) - 1}/{len(objects[name])}"
                self.send_response(status)
                for header in {**headers, "Content-Length": len(body)}.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        servers.append(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Storage))
        threading.Thread(target=servers[-1].serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()
