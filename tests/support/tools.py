"""Programs from conda-forge that judge our output."""

import fcntl

from tpustack.workspace import conda_forge, folders


def conda(*packages):
    prefix = folders.cache() / "test-tools" / "+".join(packages).replace("=", "")
    prefix.parent.mkdir(exist_ok=True)
    with (prefix.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            conda_forge.install(list(packages), prefix)
            (prefix / "complete").touch()
    return prefix
