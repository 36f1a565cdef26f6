"""Installs what a TPU would install for each example, and imports it on the CPU. It downloads about 10 GB.

Name some examples to try only those: `python -m benchmarks.tpu_recipes torch maxtext`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import uv

from tpustack.cli.common import examples
from tpustack.deploy.requests import prepare
from tpustack.recipes import frameworks, install
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile

EXAMPLES = ("mnist", "mnist-tensorflow", "jax", "tensorflow", "torch", "huggingface", "tunix", "maxtext", "levanter")
IMPORTS = {"jax": "import jax, libtpu", "tensorflow": "import tensorflow", "torch": "import torch_xla, libtpu"}
ON_THE_CPU = {"JAX_PLATFORMS": "cpu", "PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1", "TPU_LOAD_LIBRARY": "0"}


def install_and_import(name: str, folder: Path) -> None:
    path = examples()[name]
    launch = prepare(load(stackfile.read_file(path, path.parent)), None, lambda _: None)
    job, tool, work, target = launch.requests[0].job, uv.find_uv_bin(), folder / "work", folder / "venv"
    assert job.framework
    launch.code.copy(work)
    recipe = frameworks.recipe(job, "tpu")

    def run(*command: str | Path) -> None:
        subprocess.run(command, cwd=work, env=os.environ | job.env | ON_THE_CPU, check=True, stdout=sys.stderr)

    run(tool, "venv", "-q", "--no-project", "--python", recipe.python, target)
    for step in install.steps(tool, job, recipe, job.environment, target, work):
        run(*step.command)
    install.link_libpython(target)
    run(target / "bin/python", "-c", IMPORTS[job.framework])


def main(names: list[str]) -> int:
    failed = False
    for name in names or EXAMPLES:
        with tempfile.TemporaryDirectory() as folder:
            try:
                install_and_import(name, Path(folder))
                print(f"{name}: installed and imported", flush=True)
            except subprocess.CalledProcessError as error:
                print(f"{name}: FAILED at `{Path(error.cmd[0]).name} {' '.join(error.cmd[1:3])}`", flush=True)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
