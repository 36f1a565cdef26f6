"""The user's own podman or Docker, with which a rehearsal runs a job that has `image`."""

import os
import re
import shutil
import subprocess
import sys

from tpustack.spec.problems import BadInput

ENGINES = ("podman", "docker")
SECONDS = 60
_ITS_VARIABLES = re.compile(r"HOME|PATH|XDG_\w+|DBUS_\w+|DOCKER_\w+|CONTAINERS?_\w+|REGISTRY_AUTH_FILE|CLOUDSDK_\w+")
_INSTALL = "Install one, for example with `sudo apt install podman runc`. `tpustack check` needs neither."


def find() -> str:
    """Its path. Raises BadInput.

    Podman without root starts a lasting process at its first use, which must not belong to a rehearsed host.
    """
    needs = "To rehearse a job with `image`, this computer needs"
    if sys.platform != "linux":
        raise BadInput(
            f"{needs} Linux, with podman or Docker. Here, use `tpustack check`, or rehearse without `image`."
        )
    reasons = []
    for path in filter(None, map(shutil.which, ENGINES)):
        if not (reason := _obstacle(path)):
            return path
        reasons.append(f"{path} {reason}")
    raise BadInput(f"{needs} podman or Docker, and {'; '.join(reasons) or 'it has neither'}. {_INSTALL}")


def variables() -> dict[str, str]:
    """Those of this shell that lead the engine to its images and its logins.

    USER may name a member of a rehearsed pool. If it is empty, podman looks the real user up.
    """
    return {name: value for name, value in os.environ.items() if _ITS_VARIABLES.fullmatch(name)} | {"USER": ""}


def _obstacle(path: str) -> str | None:
    try:
        done = subprocess.run(
            [path, "version"],
            env=os.environ | variables(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"does not answer ({error})"
    if done.returncode:
        return f"does not work ({(done.stderr.strip().splitlines() or ['it gave no reason'])[-1].rstrip('.')})"
    if "Docker Desktop" in done.stdout or "rootlesskit" in done.stdout:
        return "is Docker Desktop or rootless Docker, where the job could not have your user and be watched"
    return None
