"""The bytes that the rehearsed Cloud Storage sends to another region, which Google would bill."""

import threading
from collections.abc import Callable
from typing import Any

from tpustack.spec.catalog import prices


class Traffic:
    def __init__(self, describe_bucket: Callable[[str], dict[str, Any]]) -> None:
        self._describe, self._lock = describe_bucket, threading.Lock()
        self._sent: dict[tuple[str, str, str], tuple[int, float]] = {}

    def region_of(self, bucket: str) -> str:
        return str(self._describe(bucket)["location"].lower())

    def send(self, how: str, bucket: str, name: str, region: str, size: int) -> None:
        """`how` is "copy" between buckets, or "read" by a host."""
        if (source := self.region_of(bucket)) != region:
            with self._lock:
                count, dollars = self._sent.get(key := (how, f"{bucket}/{name}", region), (0, 0.0))
                self._sent[key] = count + size, dollars + size / 2**30 * prices.egress_per_gb(source, region)

    def shown(self) -> list[dict[str, Any]]:
        with self._lock:
            return [
                {"how": how, "object": name, "to": region, "bytes": count, "dollars": dollars}
                for (how, name, region), (count, dollars) in self._sent.items()
            ]
