"""Which changes behind an address, or to files that are not uploaded, make a new run. The fixed ids are 3152391's."""

import functools
import http.server
import json
import os
import threading
import types

import pytest

from tests.support.buckets import new_bucket
from tpustack.agent.host import Failure
from tpustack.agent.prepare import staging
from tpustack.deploy.requests import prepare
from tpustack.deploy.uploads import upload
from tpustack.record import data_version
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile

WITH_WITHHELD_FILES = "exp-b2387986c0"


def write_project(root, outside):
    files = {"code/a/b.py": "1", "code/a.py": "2", "code/.env": "A=1", "rows/a.txt": "3", "rows/token.txt": "4"}
    for path, text in ({root / name: text for name, text in files.items()} | {outside / "c.py": "5"}).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (root / "code/a-link").symlink_to(outside)


def load_stack(root, **settings):
    config = {"target": "local", "accelerator": "cpu", "run": "true", "allowEgress": True, **settings}
    (root / "Pulumi.exp.yaml").write_text(json.dumps({"config": config}))
    return load(stackfile.read_stack(root, "exp"))


@pytest.fixture
def up(storage_server, store, tmp_path):
    def up(**settings):
        launch = prepare(load_stack(tmp_path, bucket={"existing": store.bucket}, **settings), storage_server, print)
        upload(launch, storage_server, store.bucket, print)
        return launch.requests[0]

    return up


@pytest.fixture
def stage(storage_server, tmp_path_factory):
    """What an attempt does with a request's inputs."""

    def stage(request):
        folder = tmp_path_factory.mktemp("host")
        host = types.SimpleNamespace(data=folder / "data", storage=folder, has_disk=True, worker=0)
        staging.stage_data(storage_server.api, request.job.inputs, {}, host, "r", lambda done, total: None, print)
        return {path.name: path.read_bytes() for path in host.data.rglob("*")}

    return stage


def test_a_job_keeps_its_id_without_its_credentials_and_whatever_becomes_of_them(up, store, tmp_path, tmp_path_factory):
    write_project(tmp_path, outside := tmp_path_factory.mktemp("outside"))
    first = up(workdir="code", data="rows")
    assert first.id == WITH_WITHHELD_FILES
    assert [name.rpartition("/")[2] for name in store.tree("data")] == ["a.txt"]
    (tmp_path / "code/.env").write_text("A=rotated")
    (tmp_path / "rows/token.txt").unlink()
    (outside / "c.py").unlink()
    assert up(workdir="code", data="rows") == first
    (tmp_path / "code/a.py").write_text("edited")
    assert up(workdir="code", data="rows").id != first.id


@pytest.mark.parametrize("mode", ["copy", "stream"])
def test_other_objects_in_a_bucket_are_another_job_and_end_the_old_one(up, stage, storage_server, tmp_path, mode):
    corpus = new_bucket(storage_server)
    corpus.write("rows/a", b"one")
    data = {"url": f"gs://{corpus.bucket}/rows", "mode": mode}
    first = up(data=data)
    assert first.id == prepare(load_stack(tmp_path, data=data), None, print).requests[0].id  # by its address alone
    corpus.write("rows/a", b"two")
    second = up(data=data)
    assert first.id != second.id == up(data=data).id
    with pytest.raises(Failure, match="has changed since this run was deployed") as failure:
        stage(first)
    assert not failure.value.retryable
    corpus.write("rows/a", b"one")
    assert up(data=data) == first
    assert stage(first) == ({"a": b"one"} if mode == "copy" else {})


@pytest.mark.parametrize("size", [10, data_version.SAMPLE_BYTES + 10])
def test_another_file_behind_a_web_address_is_another_job_and_the_old_one_keeps_its_own(up, stage, tmp_path, size):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url, file = f"http://127.0.0.1:{server.server_port}/rows.txt?signature=made-up", tmp_path / "rows.txt"
        file.write_bytes(bytes(size))
        first, streamed = up(data=url), up(data={"url": url, "mode": "stream"})
        assert first.id == prepare(load_stack(tmp_path, data=url), None, print).requests[0].id
        assert stage(first) == {"rows.txt": bytes(size)}
        file.write_bytes(bytes(size - 1) + b"x")
        os.utime(file, (1, 1))
        assert up(data=url).id != first.id
        assert stage(first) == {"rows.txt": bytes(size)}
        with pytest.raises(Failure, match=r"rows\.txt has changed"):
            stage(streamed)
        server.shutdown()
