"""JAX's compile time after a preemption: `.venv/bin/python -m benchmarks.compile_cache`."""

import re
import tempfile
from pathlib import Path

from benchmarks.figures import report
from tests.support.project import Project, eventually, make_template

JOB = """\
import time
import jax, jax.numpy as jnp

def loss(layers, x):
    for query, key, value in layers:
        x = x + jax.nn.softmax((x @ query) @ (x @ key).T) @ jax.nn.gelu(x @ value)
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
    return (x**2).mean()

square = jax.ShapeDtypeStruct((64, 64), jnp.float32)
lowered = jax.jit(jax.grad(loss)).lower([(square,) * 3] * 48, square)
started = time.process_time()
lowered.compile()
print("compiled in", time.process_time() - started, flush=True)
time.sleep(600)
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Project(make_template(Path(folder))) as project:
        project.file("src/job.py", JOB)
        project.submit(workdir="src", run="python job.py", framework="jax", disk=None)
        seconds = []
        for attempt in (1, 2):
            seconds.append(float(eventually(lambda n=attempt: re.search(r"compiled in (\S+)\n", project.log(n)))[1]))
            project.conditions(strike="preempt")
    first, second = seconds
    report(f"the second attempt's {second:.2f} s over the first's {first:.2f} s, in processor time", second / first)


if __name__ == "__main__":
    main()
