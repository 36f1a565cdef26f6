"""An operation on a machine, as the TPU API and Compute Engine each show it."""

from datetime import UTC, datetime
from typing import Any

Body = dict[str, Any]


def shown(operation: Body) -> Body:
    return _of_compute(operation) if "/zones/" in operation["name"] else _of_tpu(operation)


def _times(operation: Body, name_of_start: str) -> Body:
    moments = {name_of_start: operation["began"], "endTime": operation.get("ended")}
    return {name: datetime.fromtimestamp(at, UTC).isoformat() for name, at in moments.items() if at is not None}


def _of_tpu(operation: Body) -> Body:
    metadata = {"target": operation["target"], "verb": operation["verb"], **_times(operation, "createTime")}
    return {key: operation[key] for key in ("name", "done", "error") if key in operation} | {"metadata": metadata}


def _of_compute(operation: Body) -> Body:
    found = {
        "name": operation["name"].rpartition("/")[2],
        "status": "DONE" if operation["done"] else "RUNNING",
        "operationType": "insert" if operation["verb"] == "create" else operation["verb"],
        "targetLink": f"https://www.googleapis.com/compute/v1/{operation['target']}",
        **_times(operation, "insertTime"),
    }
    if error := operation.get("error"):
        errors = [{"code": error["code"], "message": error["message"]}]
        found |= {"error": {"errors": errors}, "httpErrorStatusCode": error.get("status", 403)}
    return found
