"""An `https://` input is fetched once, by this computer, however many hosts and attempts read it."""

import contextlib
import hashlib
import http.server
import json
import threading

import pytest

from tpustack.cloud.storage import split_url
from tpustack.deploy.requests import prepare
from tpustack.deploy.uploads import upload
from tpustack.record.buckets import DATA
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile
from tpustack.spec.problems import BadInput

CONTENT = bytes(range(256)) * 8000
SUM = hashlib.sha256(CONTENT).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        start = int(self.headers.get("Range", "bytes=0-")[len("bytes=") : -1])
        site.starts.append(start)
        self.send_response(206 if start else 200)
        if site.says_size:
            self.send_header("Content-Length", str(len(site.content) - start))
        self.end_headers()
        end = 1000 if len(site.starts) == site.cuts_request else None
        with contextlib.suppress(ConnectionError):  # the client may want only the start
            self.wfile.write(site.content[start:end])

    def log_message(self, *details):
        pass


@pytest.fixture
def site():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.starts, server.says_size, server.cuts_request = CONTENT, [], True, None
        server.url = f"http://127.0.0.1:{server.server_port}/my%20rows.bin?signature=made-up"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def up(storage_server, store, tmp_path):
    """Returns the files that a host of the first run would copy."""

    def up(data, before_upload=lambda: None):
        config = {"target": "local", "accelerator": "cpu", "run": "echo $PARAMS", "sweep": {"seed": [1, 2]}}
        config |= {"bucket": {"existing": store.bucket}, "data": data}
        (tmp_path / "Pulumi.exp.yaml").write_text(json.dumps({"config": config}))
        launch = prepare(load(stackfile.read_stack(tmp_path, "exp")), storage_server, print)
        before_upload()
        upload(launch, storage_server, store.bucket, print)
        (address,) = {each.url for request in launch.requests for each in request.job.inputs}
        bucket, folder = split_url(address)
        assert bucket == store.bucket
        return {path: store.read(item.name)[0] for path, item in store.tree(folder).items()}

    return up


@pytest.mark.parametrize(("content", "says_size"), [(CONTENT, True), (CONTENT, False), (b"", True)], ids=range(3))
def test_the_hosts_read_a_copy_in_the_bucket_which_a_later_up_does_not_fetch_again(up, site, content, says_size):
    site.content, site.says_size = content, says_size
    data = {"url": site.url, "sha256": hashlib.sha256(content).hexdigest()}
    assert up(data) == {"my rows.bin": content}
    assert len(site.starts) <= 2  # a look at its headers, and the download
    site.starts.clear()
    assert up(data) == {"my rows.bin": content}
    assert len(site.starts) == 1


def test_a_download_that_is_cut_goes_on_where_it_was(up, site):
    site.cuts_request = 2
    assert up({"url": site.url, "sha256": SUM}) == {"my rows.bin": CONTENT}
    assert site.starts == [0, 0, 1000]


def test_a_wrong_checksum_is_refused_and_nothing_is_stored(up, site, store):
    with pytest.raises(BadInput, match=f"is not the expected file: the download has sha256 {SUM}") as refused:
        up({"url": site.url, "sha256": "0" * 64})
    assert "made-up" not in str(refused.value)
    assert store.objects(DATA) == []


def test_a_file_that_changes_after_the_preview_is_not_stored_as_the_old_one(up, site, store):
    with pytest.raises(BadInput, match="changed while it was fetched"):
        up(site.url, before_upload=lambda: setattr(site, "content", CONTENT[::-1]))
    assert store.objects(DATA) == []
