"""Times batches of matrix products on the host's CPU and on one accelerator device. By hand:

MODEL_DIR=/tmp/matmul PARAMS='{"batch": 1000}' python -m workloads.matmul
"""

import json
from typing import Any

from ..trainer import devices
from ..trainer.job import Job, main
from . import measure, sides
from .params import parse


def run(job: Job) -> dict[str, Any]:
    params = parse(job.params, job.hardware)
    devices.start(job, "float32")
    host, accelerator = sides.of(job.hardware)
    cases, rows = params.cases(), []
    print(measure.HEADING)
    with (job.model_dir / "metrics.jsonl").open("w", buffering=1) as metrics:
        for step, (batch, size) in enumerate(cases, 1):
            rows.append(measure.compare(host, accelerator, batch, size, params))
            print(measure.line(rows[-1]))
            print(json.dumps({"step": step, "total_steps": len(cases), **rows[-1]}), file=metrics)
    result = measure.summary(rows, both_cpu=job.hardware.device_kind == "cpu")
    print(result["verdict"])
    return {"device": accelerator.name, **result}


if __name__ == "__main__":
    main(run)
