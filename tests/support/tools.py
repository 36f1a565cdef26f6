"""Programs from conda-forge that judge our output."""

import asyncio
import fcntl

import rattler

from tpustack.workspace import folders


def conda(*packages):
    prefix = folders.cache() / "test-tools" / "+".join(packages).replace("=", "")
    prefix.parent.mkdir(exist_ok=True)

    async def install():
        cache = folders.cache() / "conda"
        gateway = rattler.Gateway(cache_dir=cache / "index")
        solved = await rattler.solve(
            ["conda-forge"], packages, gateway, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(solved, prefix, cache_dir=cache, show_progress=False)

    with (prefix.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            asyncio.run(install())
            (prefix / "complete").touch()
    return prefix
