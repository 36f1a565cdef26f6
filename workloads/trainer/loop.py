"""The training loop. Starting and resuming are the same call."""

import contextlib
import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from . import checkpoint, step
from .devices import Devices
from .job import reporting_progress
from .metrics import MetricsLog
from .task import Arrays, Cadence, Task, Tensors

LOG_SECONDS = 30

Evaluate = Callable[[], Mapping[str, float]]


class _Dispatch(NamedTuple):
    first: int
    end: int
    batches: Arrays
    rates: np.ndarray


class Trainer:
    """Puts a task on the devices, from MODEL_DIR's checkpoint if there is one. Every host makes the same calls."""

    def __init__(self, devices: Devices, task: Task) -> None:
        self.job, self.host, self.task = devices.job, devices.host, task
        self.step, self.train_seconds = 0, 0.0
        if (self.job.model_dir / checkpoint.NAME).exists():
            saved = checkpoint.load(self.job.model_dir)
            checkpoint.check_compatible(saved, step.state_shapes(task), task.fixed, task.total_steps)
            self.step, self.train_seconds, state = saved.step, saved.train_seconds, saved.state
            print(f"Resuming from the checkpoint at step {self.step:,}")
        else:
            state = step.initial_state(task)
        self.stepper = devices.stepper(task, state)

    def fit(self, cadence: Cadence, evaluate: Evaluate | None = None) -> None:
        """Train to `total_steps`, save, and leave the weights in the model.

        `evaluate` is called every `evaluate_steps` and at the end, and what it gives is logged.
        """
        if self.step < self.task.total_steps:
            print(f"Compiling, then training from step {self.step:,} to {self.task.total_steps:,}")
            _Fit(self, cadence, evaluate).run()
        state = self.stepper.state()
        for name, variable in step.variables(self.task.model).items():
            variable.assign(state[name])

    def predict(self, function: Callable[[Tensors], Tensors], rows: Arrays, batch_size: int, draw: int = 0) -> Arrays:
        """Map rows to as many rows, with the current weights, on all the devices.

        Every host passes the same rows and gets all of the outputs. `function` is compiled once for each shape, so
        pass the same object again. Batches make their random draws as steps `draw`, `draw + 1` and so on would.
        """
        hardware = self.job.hardware
        count = len(next(iter(rows.values())))
        size = math.ceil(batch_size / hardware.device_count) * hardware.device_count
        share = size // hardware.worker_count
        outputs = []
        for number, start in enumerate(range(0, count, size), draw):
            indices = np.minimum(start + self.host * share + np.arange(share), count - 1)  # the last row fills the end
            outputs.append(self.stepper.apply(function, {name: rows[name][indices] for name in rows}, number))
        return {name: np.concatenate([output[name] for output in outputs])[:count] for name in outputs[0]}


class _Fit:
    """One call of `fit`. The devices work on a dispatch while the next is read and the last is logged."""

    def __init__(self, trainer: Trainer, cadence: Cadence, evaluate: Evaluate | None) -> None:
        self.trainer, self.job, self.task = trainer, trainer.job, trainer.task
        self.cadence, self.evaluate = cadence, evaluate
        self.log = MetricsLog(self.job.model_dir, trainer.step, self.task.total_steps) if self.job.is_chief else None
        self.sums: Counter[str] = Counter()
        self.logged_step = trainer.step
        self.logged_at = self.saved_at = time.monotonic()
        self.origin = time.monotonic() - trainer.train_seconds
        self.writing: Future[None] | None = None
        self.save_requested = self.save_agreed = False

    def run(self) -> None:
        try:
            with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as self.writer:
                self._train(reader)
                self._finish_writing()
        finally:
            if self.log:
                self.log.close()

    def _train(self, reader: ThreadPoolExecutor) -> None:
        start, dispatches = self.trainer.step, self._dispatches()
        upcoming = reader.submit(next, dispatches, None)
        running: tuple[_Dispatch, Tensors] | None = None
        while dispatch := upcoming.result():
            upcoming = reader.submit(next, dispatches, None)
            first, end, batches, rates = dispatch
            with reporting_progress("compiling") if first == start else contextlib.nullcontext():
                sums = self.trainer.stepper.train(batches, rates, first, end - first, self._requests_save())
            if running:
                self._collect(*running)
            running = dispatch, sums
            saves = self.save_agreed or self._due(end, self.cadence.checkpoint_steps)
            needs_weights = saves or self._due(end, self.cadence.evaluate_steps)
            # TensorFlow has finished by now, and logging a dispatch late would give it the next one's time.
            if needs_weights or self.job.hardware.framework == "tensorflow":
                self._collect(*running, saving=saves)
                running = None
            if saves:
                self._save()

    def _dispatches(self) -> Iterator[_Dispatch]:
        """Runs of steps, cut wherever something is due, and padded so that one compiled program serves them all."""
        task, cadence, first = self.task, self.cadence, self.trainer.step
        batches = task.batches(first, self.trainer.host, self.job.hardware.worker_count)
        periods = [every for every in (cadence.log_steps, cadence.evaluate_steps, cadence.checkpoint_steps) if every]
        while first < task.total_steps:
            next_due = [(first // period + 1) * period for period in periods]
            end = min(task.total_steps, first + task.steps_per_dispatch, *next_due)
            taken = list(itertools.islice(batches, end - first))
            if len(taken) < end - first:
                raise RuntimeError(f"The batches ran out at step {first + len(taken):,} of {task.total_steps:,}.")
            for _, same_shape in itertools.groupby(taken, lambda batch: [rows.shape for rows in batch.values()]):
                yield (dispatch := self._stacked(first, list(same_shape)))
                first = dispatch.end

    def _stacked(self, first: int, batches: list[Arrays]) -> _Dispatch:
        end = first + len(batches)
        spare = self.task.steps_per_dispatch - len(batches)
        padded = batches + batches[-1:] * spare
        stacked = {name: np.array([batch[name] for batch in padded]) for name in batches[0]}
        rates = np.array([*map(self.task.learning_rate, range(first, end))] + [0] * spare, np.float32)
        return _Dispatch(first, end, stacked, rates)

    def _requests_save(self) -> bool:
        """Worker 0's clock decides. The request travels through the step, so that all hosts act on it together."""
        if self.writing and self.writing.done():
            self._finish_writing()
        overdue = time.monotonic() - self.saved_at >= self.cadence.checkpoint_seconds
        requests = self.job.is_chief and overdue and not self.save_requested and not self.writing
        self.save_requested |= requests
        return requests

    def _collect(self, dispatch: _Dispatch, on_device: Tensors, saving: bool = False) -> None:
        sums = {name: float(value) for name, value in on_device.items()}
        self.save_agreed |= sums.pop("wants_save") > 0
        for name in ("loss", "gradient_norm"):
            if not math.isfinite(sums.get(name, 0)):
                raise checkpoint.diverged(f"the {name.replace('_', ' ')}", dispatch.end)
        self.sums.update(sums)
        now = time.monotonic()
        self.trainer.step, self.trainer.train_seconds = dispatch.end, now - self.origin
        evaluates = self._due(dispatch.end, self.cadence.evaluate_steps)
        log_due = self._due(dispatch.end, self.cadence.log_steps) or now - self.logged_at > LOG_SECONDS
        if saving or evaluates or log_due:
            steps = dispatch.end - self.logged_step
            values = {name: total / steps for name, total in self.sums.items()}
            values["learning_rate"] = self.task.learning_rate(dispatch.end - 1)
            values["steps_per_second"] = steps / max(now - self.logged_at, 1e-9)
            if evaluates and self.evaluate:
                values.update(self.evaluate())
            if self.log:
                self.log.write(dispatch.end, values)
            self.sums = Counter()
            self.logged_step = dispatch.end
            self.logged_at = time.monotonic()

    def _due(self, steps_done: int, every: int | None) -> bool:
        return steps_done == self.task.total_steps or bool(every and steps_done % every == 0)

    def _save(self) -> None:
        """Training waits only for the copy to host memory."""
        self.save_requested = self.save_agreed = False
        self.saved_at = time.monotonic()
        if self.job.is_chief:
            self._finish_writing()
            trainer = self.trainer
            saved = checkpoint.Checkpoint(trainer.step, trainer.train_seconds, self.task.fixed, trainer.stepper.state())
            self.writing = self.writer.submit(checkpoint.save, self.job.model_dir, saved, self.cadence.keep_checkpoints)

    def _finish_writing(self) -> None:
        if self.writing:
            self.writing.result()
            self.writing = None
