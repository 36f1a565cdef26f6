"""Finding a Pulumi CLI, or installing the pinned one into the cache."""

import fcntl
import platform
import shutil
import sys
from pathlib import Path

from tpustack.spec.problems import BadInput
from tpustack.workspace import conda_forge, folders

PULUMI = "3.125.0"  # the newest on conda-forge; any later one on PATH is used instead


def pulumi_binary() -> Path:
    if found := shutil.which("pulumi"):
        return Path(found)
    prefix = folders.cache() / f"pulumi-{PULUMI}"
    with (folders.cache() / "pulumi.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "cli" / "pulumi").exists():
            _install(prefix)
    return prefix / "cli" / "pulumi"


def _install(prefix: Path) -> None:
    on_conda_forge = (platform.system(), platform.machine()) == ("Linux", "x86_64")  # its only build with Python
    source = "conda-forge" if on_conda_forge else "Pulumi's own release"
    print(f"Installing the Pulumi CLI {PULUMI} from {source}...", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted installation left
    try:
        if on_conda_forge:
            # The programs are static, and use our Python: conda's own Python is not needed.
            conda_forge.install([f"pulumi-core=={PULUMI}", f"pulumi-sdk-python=={PULUMI}"], prefix, only="pulumi")
        else:
            _from_release(prefix)
    except Exception as error:
        raise BadInput(f"The Pulumi CLI could not be installed ({error}). Put your own `pulumi` on PATH.") from None
    (prefix / "bin").rename(prefix / "cli")  # marks it complete


def _from_release(prefix: Path) -> None:
    """Pulumi's installer chooses the archive for this system and processor, and leaves the shell's profile alone."""
    import semver
    from pulumi.automation import PulumiCommand

    PulumiCommand.install(str(prefix), semver.VersionInfo.parse(PULUMI))
