"""`agent.pyz` serves this host's attempt. `agent.pyz unpack` and `agent.pyz exec CMD...` serve `tpustack exec`."""

from __future__ import annotations

import os
import signal
import sys
import time

from tpustack.agent import contract, staging
from tpustack.agent.attempt import HostAttempt
from tpustack.agent.host import Failure, Host
from tpustack.cloud import metadata
from tpustack.cloud.api import Api, ApiError
from tpustack.cloud.storage import Store
from tpustack.record.buckets import Control


def find_attempt(api: Api) -> HostAttempt:
    """Every machine of a slot is made alike, so the ledger says which attempt this one serves.

    A host of a pod never assumes that it is worker 0. If its rank stays blank, it never reports, and is replaced.
    """
    while True:
        host = Host.discover()
        control = Control(Store(api, host.control))
        try:
            ledger, plan = control.ledger.get_or_none(), control.plan.get_or_none()
            held = ledger.holder(host.slot) if ledger else None
            request = plan.requests().get(held[0].id) if plan and held and held[1].open else None
            if held and request:
                request = request.on(request.machine_for(held[1].lease.candidate))
            if ledger and request and (host.ranked or request.machine.hosts == 1):
                return HostAttempt(api, host, ledger, request)
            if request:
                print("the metadata does not say which worker this host is yet", flush=True)
        except ApiError as error:
            print(f"cannot read gs://{host.control} yet: {error}", flush=True)
        time.sleep(host.beat)


def main() -> None:
    api, host, arguments = metadata.attached_api(tries=4), Host.discover(), sys.argv[1:]
    if not arguments:
        attempt = find_attempt(api)
        signal.signal(signal.SIGTERM, lambda number, frame: attempt.shut_down())
        attempt.carry_out()
    elif arguments == ["unpack"]:
        staging.unpack(sys.stdin.buffer, host.work)
    else:
        try:
            env = contract.load(api)
            os.chdir(host.work)
            os.execvpe(arguments[1], arguments[1:], env)
        except (Failure, ApiError, OSError) as error:
            sys.exit(f"cannot run {arguments[1]}: {error}")
