"""Sends a message to a webhook. Its URL is a secret, so nothing here puts it in an error or a log."""

from __future__ import annotations

import base64
import logging
import threading
from typing import Any

from tpustack.cloud.api import Api, ApiError
from tpustack.record.messages import Message

SEND_SECONDS = 8
NOT_A_URL = "is not a webhook's URL, nor one of Apprise's. Copy it again from the service"


def read_url(api: Api, version: str) -> str:
    """Raises ApiError."""
    payload = api.call("GET", "secretmanager", f"/v1/{version}:access")["payload"]["data"]
    return base64.b64decode(payload).decode("utf-8-sig", errors="replace").strip()


def is_usable(url: str) -> bool:
    return _service(url) is not None or _is_plain(url)


def send_all(api: Api, version: str, messages: list[Message]) -> dict[str, str]:
    """By its id, why each message was not sent, or an empty text. The webhook gets SEND_SECONDS for all."""
    _service("json://localhost")  # loads Apprise, which takes seconds with a small function's share of a CPU
    errors = {message.id: f"the webhook did not answer within {SEND_SECONDS} seconds" for message in messages}
    given_up = threading.Event()

    def work() -> None:
        try:
            url = read_url(api, version)
        except ApiError as error:
            errors.update(dict.fromkeys(errors, f"the webhook's secret cannot be read: {error}"))
            return
        error_text = ""
        for message in messages:  # in order, so one failure holds back the rest
            if not given_up.is_set():
                errors[message.id] = error_text = error_text or _send(url, message)

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    worker.join(SEND_SECONDS)
    given_up.set()
    return dict(errors)


def _send(url: str, message: Message) -> str:
    try:
        if service := _service(url):
            is_sent = service.notify(message.body, message.title, body_format="text")
            return "" if is_sent else "the webhook refused it, or did not answer"
        return _post(url, f"{message.title}\n{message.body}") if _is_plain(url) else f"its secret {NOT_A_URL}"
    except Exception as error:  # its text may hold the URL
        return f"the webhook cannot be reached ({type(error).__name__})"


def _service(url: str) -> Any:
    import apprise  # only a tick that has something to send pays for this

    for name in ("apprise", "urllib3"):  # they log URLs
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    service = apprise.Apprise(asset=apprise.AppriseAsset(app_id="tpustack", async_mode=False))
    return service if service.add(url) else None


def _is_plain(url: str) -> bool:
    return url.startswith(("https://", "http://")) and len(url.split()) == 1 and bool(url.split("/")[2])


def _post(url: str, text: str) -> str:
    """For an address that Apprise does not know. Servers that people host themselves take Slack's form."""
    import requests

    answer = requests.post(url, json={"text": text}, timeout=SEND_SECONDS / 2, allow_redirects=False)
    return "" if answer.status_code < 300 else f"the webhook refused it with status {answer.status_code}"
