"""Finds a webhook that cannot work before anything is rented, as nobody would hear of it later."""

import os

from tpustack.cloud.api import ApiError
from tpustack.spec.experiment import WEBHOOK_VARIABLE, Experiment
from tpustack.spec.problems import Problem, Problems
from tpustack.supervisor.notify import webhook
from tpustack.workspace.connection import Connection


def check_webhook(stack: Experiment, connection: Connection | None) -> None:
    """Raises Problems."""
    if message := _objection(stack, connection):
        raise Problems(stack.file.path.name, [Problem("notify.webhook", None, message)])


def _objection(stack: Experiment, connection: Connection | None) -> str:
    if not (stack.notify and stack.notify.webhook):
        return ""
    if stack.local:
        is_usable = webhook.is_usable(os.environ[WEBHOOK_VARIABLE].strip())
        return "" if is_usable else f"is {WEBHOOK_VARIABLE} in a rehearsal, and that {webhook.NOT_A_URL}."
    if connection is None:
        return ""
    try:
        url = webhook.read_url(connection.api, stack.notify.webhook)
    except ApiError as error:
        if error.status == 403 and "secretmanager.versions.access" in error.message:
            return ""  # the user may be allowed to grant it, but not to read it
        if error.status not in (400, 403, 404):
            raise
        create = f"gcloud secrets create NAME --data-file=- --project {stack.project}"
        return f"names no secret that you can see in Secret Manager. Create it, with the URL as its value: `{create}`."
    return "" if webhook.is_usable(url) else f"names a secret whose value {webhook.NOT_A_URL}."
