"""What a machine or function learns from its surroundings: its identity, its addresses and its pace."""

from __future__ import annotations

import json
import os
import time
import urllib.parse

from tpustack.cloud.api import Api, ApiError, read, send


def value(path: str) -> str | None:
    """A value under `instance/` on the metadata server, or None where there is none."""
    host = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
    try:
        with send("GET", f"http://{host}/computeMetadata/v1/instance/{path}", {"Metadata-Flavor": "Google"}) as answer:
            return read(answer).decode()
    except ApiError as error:
        if error.status == 404:
            return None
        raise


class AttachedAccount:
    """The authorisation header of the service account that this process runs as."""

    def __init__(self) -> None:
        self._token = ""
        self._expires = 0.0

    def __call__(self) -> dict[str, str]:
        if time.time() > self._expires - 60:
            answer = value("service-accounts/default/token")
            if answer is None:
                raise ApiError(401, "no service account is attached")
            token = json.loads(answer)
            self._token, self._expires = token["access_token"], time.time() + token["expires_in"]
        return {"Authorization": f"Bearer {self._token}"}


def identity_token(audience: str) -> str | None:
    """Proves to a Cloud Run service which service account is calling."""
    return value(f"service-accounts/default/identity?{urllib.parse.urlencode({'audience': audience})}")


def attached_api(tries: int) -> Api:
    return Api(AttachedAccount(), os.environ.get("TPUSTACK_ENDPOINT"), tries)


def tick_seconds() -> float:
    """The time between the supervisor's ticks. Every other interval follows from it."""
    return float(os.environ.get("TPUSTACK_TICK_SECONDS", "60"))
