"""Refusals of an upload, which Google's client raises differently for small files and for large ones."""

import functools
import gc
import io

import pytest

from tpustack.cloud.api import ApiError
from tpustack.deploy import uploads
from tpustack.deploy.data.inputs import Piece
from tpustack.rehearsal.provider import kinds
from tpustack.spec.problems import BadInput


@pytest.mark.parametrize("size", [10, uploads.CHUNK // 2 + 1])
def test_a_refused_upload_is_explained_and_a_second_copy_is_no_error(project, size):
    made = {"type": kinds.BUCKET, "inputs": {"name": "results", "location": "us-central1"}}
    project.cloud.api.call("POST", "", "/_rehearsal/resources/create", body=made)

    def send(name, md5=None):
        piece = Piece(name, size, md5, functools.partial(io.BytesIO, bytes(size)))
        uploads._send(project.cloud.storage().bucket("results"), piece, lambda count: None)

    send("data")
    first = project.cloud.store("results").stat("data")
    send("data")
    assert project.cloud.store("results").stat("data") == first
    with pytest.raises(BadInput, match="changed while it was uploaded"):
        send("changed", md5="A" * 22 + "==")
    for status in (403, 412):
        project.conditions(outages=[{"pattern": "POST /upload", "status": status}])
        with pytest.raises(ApiError, match=f"refused could not be uploaded.*{status}"):
            send("refused")
    project.conditions(outages=[])
    gc.collect()  # a writer that was left open would now upload its buffer
    assert project.cloud.store("results").stat("refused") is None
