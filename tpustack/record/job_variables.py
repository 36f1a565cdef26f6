"""The names of the variables that tpustack gives to a job."""

from __future__ import annotations

import collections
import json
import re
from typing import Any, Iterator

RESERVED = re.compile(
    r"DATA_DIR|DATA_URL(_.*)?|MODEL_DIR|CHECKPOINT_URL|STORAGE_BUCKET|RUN_URL|RUN_ID|PARAMS|TPU_NAME|ATTEMPT|REHEARSAL"
    r"|WORKER_ID|WORKER_COUNT|SLICE_ID|SLICE_COUNT|COORDINATOR_ADDRESS|DEVICE_KIND|DEVICE_COUNT|HOME|PATH|TPUSTACK_.*"
)
PARAM = "PARAM_"
LONGEST_NAME = 100  # the keys of nested maps add up, and Linux limits all variables together


def of_param(name: str) -> str:
    return PARAM + re.sub(r"[^A-Za-z0-9]", "_", name).upper()


def of_params(params: dict[str, Any]) -> dict[str, str]:
    """A variable for each value that is no list or map. Two names that would give one variable give none."""
    found = [(of_param(name), text) for name, text in _plain_values(params, "")]
    count = collections.Counter(variable for variable, _ in found)
    return {variable: text for variable, text in found if count[variable] == 1 and "\0" not in text}


def _plain_values(params: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in params.items():
        name = prefix + key
        if len(name) > LONGEST_NAME or isinstance(value, list):
            continue
        if isinstance(value, dict):
            yield from _plain_values(value, f"{name}.")
        else:
            yield name, value if isinstance(value, str) else json.dumps(value)
