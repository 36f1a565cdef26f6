"""The agent's calls that must not fail because of a short outage."""

from __future__ import annotations

import contextlib
import threading
import time
from typing import Callable, TypeVar

from tpustack.cloud import metadata
from tpustack.cloud.api import TRANSIENT, Api, ApiError, retry

T = TypeVar("T")


class PatientApi(Api):
    """Retries each call for `patience` seconds. A 401 or 403 is retried too, as new grants take minutes to apply."""

    def __init__(self, api: Api, patience: float, shutting_down: threading.Event) -> None:
        super().__init__(api.credentials, api.endpoint, api.tries)
        self.patience, self.shutting_down = patience, shutting_down

    def retry(self, call: Callable[[], T]) -> T:
        failed_at: list[float] = []

        def should_retry(error: ApiError, failures: int) -> bool:
            failed_at.append(time.time())
            if self.shutting_down.is_set():
                return error.status in TRANSIENT and failures < self.tries
            return error.status in (401, 403, *TRANSIENT) and failed_at[-1] < failed_at[0] + self.patience

        try:
            return retry(call, should_retry)
        except ApiError as error:
            if error.status != 403:
                raise
            raise ApiError(403, f"{error.message} {_what_to_grant(error.message)}") from None


def _what_to_grant(refusal: str) -> str:
    account = ""
    with contextlib.suppress(ApiError):
        account = metadata.value("service-accounts/default/email") or ""
    if "secretmanager" in refusal:
        needed = "roles/secretmanager.secretAccessor on that secret"
    else:
        needed = "roles/storage.objectViewer on a bucket that it reads, and roles/storage.objectUser on its results"
    return f"The job's account {account} needs {needed}. Run `pulumi up --refresh`, or ask the owner to grant that"
