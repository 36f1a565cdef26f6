"""Why Google Cloud made no machine, from its own texts.

Missing capacity, missing quota and a preemption share their codes, so the words must tell them apart.
"""

from __future__ import annotations

import re
from typing import Any

from tpustack.record.lease import NO_CAPACITY, NO_QUOTA, NOT_ALLOWED, NOT_OFFERED, TEMPORARY, Refusal

_PERMANENT_STATUSES = {400, 403, 404, 412}  # Compute Engine refuses for an organisation policy with 412
_PERMANENT_CODES = {3, 5, 7, 9}  # google.rpc's INVALID_ARGUMENT, NOT_FOUND, PERMISSION_DENIED, FAILED_PRECONDITION
_PERMANENT_CAUSES = (NOT_OFFERED, NOT_ALLOWED)  # a quota may only be in use
_QUOTA_LIMIT = re.compile(r"Limit:? (\d+)")

# The first that matches counts. Some quotas have "Preemptible" in their names, so "preempt" alone would not do.
_CAUSES = [
    (TEMPORARY, r"state PREEMPTED|due to preemption|UNSUPPORTED_OPERATION"),
    (TEMPORARY, r"per minute|rate.?limit|rate.?exceeded|not.?ready|being used"),
    (NO_CAPACITY, r"capacity|stockout|resource_pool_exhausted|(enough|available) resources"),
    (NO_CAPACITY, r"reservation not found"),  # a zone without spot capacity can answer that
    (NO_QUOTA, r"quota|reached \w+ limit"),  # Compute Engine's quotas reach a TPU's create as "limits"
    (NOT_OFFERED, r"not found in zone|does not exist in zone|is not supported|not allowed to use the machine type"),
    (NOT_ALLOWED, r"billing|constraints?/"),
]


def from_status(message: str, http_status: int | None) -> Refusal:
    return _classified(message, http_status in _PERMANENT_STATUSES)


def from_rpc_error(error: dict[str, Any]) -> Refusal:
    return _classified(error.get("message", "no reason given"), error.get("code") in _PERMANENT_CODES)


def is_permanent(refusal: Refusal, chips: int) -> bool:
    """A quota lasts only if it is too small for the machine, even with nothing else in it.

    The quota of an accelerator counts chips, or cores of which a chip has at least one.
    """
    limit = _QUOTA_LIMIT.search(refusal.message)
    if refusal.cause != NO_QUOTA or limit is None:
        return refusal.permanent
    needed = chips if re.search("TPU|GPU", refusal.message) else 1
    return int(limit[1]) < max(needed, 1)


def _classified(message: str, permanent_code: bool) -> Refusal:
    by_code = NOT_ALLOWED if permanent_code else TEMPORARY
    cause = next((cause for cause, pattern in _CAUSES if re.search(pattern, message, re.I)), by_code)
    return Refusal(message, cause in _PERMANENT_CAUSES, cause)
