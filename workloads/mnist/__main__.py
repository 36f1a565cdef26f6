"""Trains a digit classifier. By hand:

DATA_DIR=examples/samples/mnist MODEL_DIR=/tmp/mnist PARAMS='{"epochs": 3}' python -m workloads.mnist
"""

import os
from typing import Any

from ..checks import invalid
from ..trainer import devices
from ..trainer.job import Job, main
from . import data
from .params import parse


def run(job: Job) -> dict[str, Any]:
    params = parse(job.params, job.hardware)
    if any(name.startswith("DATA_URL") and url for name, url in os.environ.items()):
        raise invalid("data", None, "is streamed, but mnist keeps its data in memory. Remove `mode: stream`.")
    train, test = data.load(job.data_dir)
    started = devices.start(job)

    from .training import train_and_test  # Keras is loaded only now that its back end is chosen

    return train_and_test(started, params, train, test)


if __name__ == "__main__":
    main(run)
