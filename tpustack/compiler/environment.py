"""The packages that the machine would install for a JAX job, with libtpu among them."""

import fcntl
import shutil
from contextlib import ExitStack
from pathlib import Path

import uv

from tpustack.agent import frameworks
from tpustack.agent.environment import own_requirements
from tpustack.compiler.process import require
from tpustack.deploy import file_tree
from tpustack.record.plan import Job
from tpustack.workspace import folders
from tpustack.workspace.progress import Say

LOCK = "workloads/requirements/jax.txt"


def install(job: Job, work: Path, held: ExitStack, say: Say) -> Path:
    """Gives its Python. A user's requirements may point into `work`, so those are renewed each time, and `held`."""
    recipe, own = frameworks.recipe(job, "tpu"), own_requirements(work)
    arguments = [*recipe.arguments, *(part for lock in job.locks for part in ("-r", lock)), *own]
    lists = [work / name for name in (*job.locks, "requirements.txt", "pyproject.toml")]
    key = file_tree.digest([recipe.python, arguments, [path.read_bytes().hex() for path in lists if path.is_file()]])
    target = folders.cache() / "compile" / "environments" / key[:16]
    target.parent.mkdir(parents=True, exist_ok=True)
    python, complete, tool = target / "bin" / "python", target / "complete", uv.find_uv_bin()
    lock = held.enter_context(target.with_suffix(".lock").open("w"))
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        say("Waiting for another `check --compile` that uses the same packages")
        fcntl.flock(lock, fcntl.LOCK_EX)
    if is_new := not (complete.exists() and python.exists()):
        say(f"Installing JAX and the TPU compiler, about 1.3 GB, into {target}")
        shutil.rmtree(target, ignore_errors=True)
        create = [tool, "venv", "-q", "--no-project", "--python", recipe.python, str(target)]
        require(f"Getting Python {recipe.python}", create, work, None, say)
    if is_new or own:
        command = [tool, "pip", "install", "-q", "--python", str(python), *arguments]
        require("Installing the requirements", command, work, None, say)
        complete.touch()
    if not own:
        lock.close()
    return python
