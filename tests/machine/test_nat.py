"""What a host exchanges with the internet is counted, and ends the run at maxCost."""

import os
import random
import shutil
import subprocess
import sys
import types
from ipaddress import IPv4Network

import pytest

from tests.support.project import eventually
from tpustack.agent.report import nat_meter

GIB = 2**30
# In a network namespace of its own, where every address is its own loopback's.
IN_NAMESPACE = """
import http.server, json, socket, subprocess, threading, types
from tpustack.agent.report.nat_meter import NatMeter

API, CUSTOMER, INTERNET, PEER = "192.0.2.1", "192.0.2.200", "203.0.113.1", "10.0.0.2"
subprocess.run("ip link set lo up", shell=True, check=True)
for address in (API, CUSTOMER, INTERNET, PEER):
    subprocess.run(f"ip address add {address}/32 dev lo", shell=True, check=True)

class Server(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        ranges = {"/ipranges/goog.json": "192.0.2.0/24", "/ipranges/cloud.json": "192.0.2.128/25"}
        prefixes = [{"ipv4Prefix": ranges.get(self.path)}, {"ipv6Prefix": "2001:db8::/32"}]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"prefixes": prefixes}).encode() if self.path in ranges else bytes(10**7))

server = http.server.HTTPServer(("", 80), Server)
threading.Thread(target=server.serve_forever, daemon=True).start()

def counted(address):
    meter = NatMeter(types.SimpleNamespace(endpoint="http://127.0.0.1"), print)
    meter.sample()
    with socket.create_connection((address, 80), source_address=("127.0.0.1", 0)) as connection:
        connection.sendall(b"GET /file HTTP/1.0\\r\\n\\r\\n")
        connection.makefile("rb").read()
    meter.sample()
    return round(meter.bytes / 1e6)

print([counted(each) for each in (INTERNET, API, PEER, CUSTOMER)])
"""


def with_sudo(folder, script):
    (folder / "sudo").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "sudo").chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def test_the_kernel_counts_the_internet_and_not_the_buckets_or_the_other_hosts(tmp_path):
    is_installed = all(map(shutil.which, ("iptables-save", "ip", "unshare")))
    if not is_installed or subprocess.run(["unshare", "-rn", "iptables-save"], capture_output=True).returncode:
        pytest.skip("needs iptables and a network namespace")
    env = os.environ | {"PATH": with_sudo(tmp_path, 'exec "$@"')}
    done = subprocess.run(["unshare", "-rn", sys.executable, "-c", IN_NAMESPACE], env=env, capture_output=True)
    assert done.stdout == b"[10, 0, 0, 10]\n", done.stderr.decode()


def test_exactly_the_addresses_of_the_holes_are_taken_out():
    generator = random.Random(0)

    def networks():
        count = generator.randrange(6)
        return [IPv4Network((generator.randrange(256), generator.randint(24, 32)), False) for _ in range(count)]

    def addresses(listed):
        return [address for network in listed for address in network]

    for _ in range(200):
        whole, holes = networks(), networks()
        assert addresses(nat_meter.without(whole, holes)) == sorted({*addresses(whole)} - {*addresses(holes)})


def test_a_host_that_cannot_count_says_so_once(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", with_sudo(tmp_path, "echo no such table >&2; exit 1"))
    warnings = []
    meter = nat_meter.NatMeter(types.SimpleNamespace(endpoint="http://127.0.0.1:9"), warnings.append)
    for _ in range(5):
        meter.sample()
    (warning,) = warnings
    assert "maxCost may not cover it: iptables-save failed: no such table" in warning


def test_a_hosts_count_reaches_the_runs_cost_also_while_the_machine_is_kept_alive(deployed):
    """A rehearsal counts no packets, so the job sets the counter as a download of 100 GiB would."""

    def downloaded(size):
        return f"printf '*mangle\\n[1:{size}] -A tpustack-in\\nCOMMIT\\n' | sudo iptables-restore --counters --noflush"

    run = f"until sudo iptables-save | grep tpustack-in >/dev/null; do sleep 0.2; done; {downloaded(100 * GIB)}"
    assert deployed.submit(run=run, hourlyPrice=0, keepAlive="5m").ends("succeeded").cost == pytest.approx(4.50)
    deployed.cli("ssh", "--", downloaded(100 * GIB))
    eventually(lambda: deployed.status.cost == pytest.approx(9.00))
