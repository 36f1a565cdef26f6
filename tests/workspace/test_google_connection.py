"""The connection of a `gcp` stack, against a loopback server that plays Google's sign-in service and an API."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tpustack.cloud.api import NO_ANSWER, ApiError
from tpustack.spec.problems import BadInput
from tpustack.workspace.connection import connect


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        if self.server.tokens:
            self.answer(200, {"access_token": self.server.tokens.pop(0), "expires_in": 3600})
        else:
            self.answer(400, {"error": "invalid_grant", "error_description": "Token has been expired or revoked."})

    def do_GET(self):
        self.server.calls.append((self.client_address, self.headers))
        if self.headers["Authorization"] != "Bearer valid":
            self.answer(401, {"error": {"message": "Request had invalid authentication credentials."}})
        elif self.path == "/denied":
            self.answer(403, {"error": {"message": "Permission 'tpu.nodes.get' denied"}})
        else:
            self.close_connection = self.path == "/cut"
            self.answer(200, {"name": "node"}, missing=10 * self.close_connection)

    def answer(self, status, body, missing=0):
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content) + missing))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def google(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        stored = {"type": "authorized_user", "quota_project_id": "long-gone"}
        stored |= dict.fromkeys(["client_id", "client_secret", "refresh_token"], "made-up")
        (tmp_path / "user.json").write_text(json.dumps(stored))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "user.json"))
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "some-project")
        monkeypatch.delenv("GOOGLE_CLOUD_QUOTA_PROJECT", raising=False)
        monkeypatch.setattr("google.oauth2.credentials._GOOGLE_OAUTH2_TOKEN_ENDPOINT", f"{address}/token")

        def connection():
            made = connect(local=False, root=tmp_path)
            assert made.credentials.token_uri == f"{address}/token"
            made.api.endpoint = address
            return made

        server.calls, server.tokens, server.connect = [], ["valid"] * 2, connection
        yield server
        server.shutdown()


def test_calls_share_one_connection_and_ask_for_the_stored_bytes(google):
    api = google.connect().api
    assert [api.call("GET", "tpu", "/node") for _ in range(5)] == [{"name": "node"}] * 5
    assert len({client for client, _ in google.calls}) == 1
    assert {headers["Accept-Encoding"] for _, headers in google.calls} == {"identity"}


def test_a_token_that_is_refused_is_replaced(google):
    google.tokens = ["stale", "valid"]
    assert google.connect().api.call("GET", "tpu", "/node") == {"name": "node"}


def test_revoked_credentials_say_how_to_sign_in(google):
    google.tokens = []
    connection = google.connect()
    for use in (connection.sign_in, lambda: connection.api.call("GET", "tpu", "/node")):
        with pytest.raises(BadInput, match=r"expired or revoked.*application-default login"):
            use()


@pytest.mark.parametrize(("path", "status", "words"), [("/denied", 403, "tpu.nodes.get"), ("/cut", NO_ANSWER, "short")])
def test_a_failed_call_keeps_its_status_and_its_message(google, monkeypatch, path, status, words):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with pytest.raises(ApiError, match=words) as refused:
        google.connect().api.call("GET", "tpu", path)
    assert refused.value.status == status


def test_the_quota_project_that_gcloud_stored_is_sent_only_if_asked_for(google, monkeypatch):
    google.connect().api.call("GET", "tpu", "/node")
    monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "chosen")
    google.connect().api.call("GET", "tpu", "/node")
    assert [headers["x-goog-user-project"] for _, headers in google.calls] == [None, "chosen"]
