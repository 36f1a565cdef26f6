"""`agent.pyz` serves this host's attempts. `agent.pyz unpack` and `agent.pyz exec CMD...` serve `tpustack exec`."""

from __future__ import annotations

import os
import sys

from tpustack.agent import contract
from tpustack.agent.host import Failure, Host
from tpustack.agent.prepare import staging
from tpustack.agent.service import Service
from tpustack.cloud import metadata
from tpustack.cloud.api import ApiError


def main() -> None:
    api, host, arguments = metadata.attached_api(tries=4), Host.discover(), sys.argv[1:]
    if not arguments:
        Service(api, host).run()
    elif arguments == ["unpack"]:
        staging.unpack(sys.stdin.buffer, host.work)
    else:
        try:
            env = contract.load(api)
            os.chdir(host.work)
            os.execvpe(arguments[1], arguments[1:], env)
        except (Failure, ApiError, OSError) as error:
            sys.exit(f"cannot run {arguments[1]}: {error}")
