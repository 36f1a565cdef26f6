"""Counts the bytes that this host exchanges with the internet, for which Cloud NAT is billed.

The kernel counts them, in two chains of iptables that change no packet. Traffic within the network and with Google's
APIs, which include the buckets, does not go through NAT and is left out.
"""

from __future__ import annotations

import ipaddress
import json
import re
import subprocess
import threading
from ipaddress import IPv4Address, IPv4Network
from typing import Callable, Iterable

from tpustack.cloud.api import Api, ApiError, read, send

CHAINS = (("tpustack-in", "PREROUTING", "-s"), ("tpustack-out", "POSTROUTING", "-d"))
RANGES_HOST = "https://www.gstatic.com"
INTERNAL = (
    "10.0.0.0/8",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "100.64.0.0/10",
    "198.18.0.0/15",
    "224.0.0.0/3",
    "35.235.240.0/20",  # IAP, which carries SSH and tunnels
)
FAILURES_BEFORE_WARNING = 3
_COUNTER = re.compile(r"^\[\d+:(\d+)\] -A tpustack-(?:in|out) *$", re.MULTILINE)


class NatMeter:
    """For one attempt. The chains stay until the host is gone, and serve its later attempts too."""

    def __init__(self, api: Api, warn: Callable[[str], None]) -> None:
        self._api, self._warn, self._lock = api, warn, threading.Lock()
        self.bytes = 0
        self._last_count: int | None = None
        self._failures = 0

    def sample(self) -> None:
        with self._lock:
            try:
                self._read_counters()
            except (ApiError, OSError, subprocess.SubprocessError, ValueError, KeyError) as error:
                self._failures += 1
                if self._failures == FAILURES_BEFORE_WARNING:
                    self._warn(f"The traffic through NAT cannot be counted, so maxCost may not cover it: {error}")

    def _read_counters(self) -> None:
        saved = _as_root(["iptables-save", "--counters", "--table", "mangle"])
        count = sum(map(int, _COUNTER.findall(saved)))
        if f":{CHAINS[0][0]} " not in saved:  # at first, or after the job has cleared the table
            _as_root(["iptables-restore", "--wait", "--noflush"], rules(self._api_ranges()))
        elif self._last_count is not None:
            self.bytes += max(count - self._last_count, 0)
        self._last_count = count

    def _api_ranges(self) -> list[IPv4Network]:
        """As Google's documentation defines them: all its addresses, without those that its customers can rent."""
        return without(self._published("goog"), self._published("cloud"))

    def _published(self, name: str) -> list[IPv4Network]:
        with send("GET", f"{self._api.endpoint or RANGES_HOST}/ipranges/{name}.json", {}) as answer:
            prefixes = json.loads(read(answer))["prefixes"]
        return [IPv4Network(each["ipv4Prefix"]) for each in prefixes if "ipv4Prefix" in each]


def rules(api_ranges: Iterable[IPv4Network]) -> str:
    """The last rule of each chain has no target, so it only counts."""
    free = [*INTERNAL, *map(str, api_ranges)]
    lines = ["*mangle", *(f":{chain} - [0:0]" for chain, _, _ in CHAINS)]
    for chain, hook, far_end in CHAINS:
        lines += (f"-A {chain} {far_end} {network} -j RETURN" for network in free)
        lines += (f"-A {chain}", f"-I {hook} -j {chain}")
    return "\n".join([*lines, "COMMIT", ""])


def without(networks: Iterable[IPv4Network], holes: Iterable[IPv4Network]) -> list[IPv4Network]:
    in_order = list(ipaddress.collapse_addresses(holes))
    left: list[IPv4Network] = []
    for network in ipaddress.collapse_addresses(networks):
        start, end = int(network[0]), int(network[-1])
        for hole in filter(network.overlaps, in_order):
            left += _from_to(start, int(hole[0]) - 1)
            start = int(hole[-1]) + 1
        left += _from_to(start, end)
    return left


def _from_to(first: int, last: int) -> Iterable[IPv4Network]:
    return ipaddress.summarize_address_range(IPv4Address(first), IPv4Address(last)) if first <= last else ()


def _as_root(command: list[str], text: str = "") -> str:
    done = subprocess.run(["sudo", *command], input=text, capture_output=True, text=True, timeout=30)
    if done.returncode:
        raise OSError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout
