"""Sending, with Apprise itself."""

import base64
import logging
import subprocess
import sys
import types
from unittest import mock

import pytest
import requests

from tests.support.webhooks import chat
from tpustack.record.messages import Message
from tpustack.supervisor.notify import outbox, webhook

TOKEN = "T0ken" * 5
MESSAGE = Message("1", "ended", "exp: run a failed", outbox.as_text("| oops @everyone <!channel> <users/all>"), 0)


def send(url):
    api = types.SimpleNamespace(call=lambda *_: {"payload": {"data": base64.b64encode(f"{url}\r\n".encode())}})
    return webhook.send_all(api, "version", [MESSAGE])["1"]


@pytest.mark.parametrize(
    "form", ["json://{}/{}", "ntfy://{}/{}?mode=private", "mmost://{}/{}", "http://{}/hooks/{}?a=b"]
)
def test_a_server_of_ones_own_gets_the_message(form):
    with chat() as server:
        assert send(form.format(server.address, TOKEN)) == ""
    ((path, text),) = server.received
    assert TOKEN in path + text and "run a failed" in text and "oops" in text


@pytest.mark.parametrize(
    "url",
    [
        f"https://hooks.slack.com/services/T0000AAAA/B0000BBBB/{TOKEN}",
        f"https://discord.com/api/webhooks/123456789012345678/{TOKEN}",
        f"https://chat.googleapis.com/v1/spaces/AAAA/messages?key=KEY&token={TOKEN}",
        f"https://ntfy.sh/{TOKEN}",
    ],
)
def test_a_services_own_url_works_as_pasted_and_mentions_nobody(url):
    asked, deliver = [], requests.adapters.HTTPAdapter.send

    def to_loopback(adapter, request, **options):
        asked.append(request.url)
        request.url = f"http://{server.address}/"
        return deliver(adapter, request, **options | {"proxies": {}})

    with chat() as server, mock.patch.object(requests.adapters.HTTPAdapter, "send", to_loopback):
        assert send(url) == ""
    ((_, text),) = server.received
    assert asked[0].split("/")[2] == url.split("/")[2] and TOKEN in asked[0] + text
    assert "oops" in text and not any(each in text for each in ("@everyone", "<!channel>", "<users/all>"))


@pytest.mark.parametrize("form", ["json://{}/{}", "http://{}/{}", "http://127.0.0.1:9/{1}", "nonsense://{}/{}"])
@pytest.mark.parametrize("behaviour", [{"status": 403}, {"hangs": True}])
def test_a_failure_is_reported_without_the_url(form, behaviour, caplog, monkeypatch):
    monkeypatch.setattr(webhook, "SEND_SECONDS", 0.5)
    with chat(**behaviour) as server, caplog.at_level(logging.DEBUG):
        error = send(form.format(server.address, TOKEN))
    assert error and TOKEN not in error + caplog.text


def test_the_function_does_not_import_apprise_until_it_sends():
    code = "import sys, tpustack.supervisor.function; sys.exit('apprise' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
