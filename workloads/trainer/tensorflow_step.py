"""The training step on TensorFlow, on one host: TPUStrategy on a TPU, MirroredStrategy on several other devices.

Keras's own `fit()` clips each replica's gradients before adding them up, and gives every replica the same dropout.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from . import step
from .job import Job
from .task import Arrays, Task, Tensor, Tensors


class TensorFlowDevices:
    def __init__(self, job: Job) -> None:
        self.job, self.host = job, 0
        kind = job.hardware.device_kind
        if kind == "tpu":
            resolver = tf.distribute.cluster_resolver.TPUClusterResolver("local")
            tf.config.experimental_connect_to_cluster(resolver)
            tf.tpu.experimental.initialize_tpu_system(resolver)
        elif kind == "cpu":
            parts = [tf.config.LogicalDeviceConfiguration()] * job.hardware.device_count
            tf.config.set_visible_devices([], "GPU")
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
            # With oneDNN, TensorFlow 2.19's remapper fuses attention's product, scale and bias, and connects the bias
            # to output 0 of the node that supplies it. In a loop that is the exit branch, so decoding waits for ever.
            tf.config.optimizer.set_experimental_options({"remapping": False})
        found = [device.name for device in tf.config.list_logical_devices(kind.upper())]
        job.require_devices(kind, len(found))
        if kind == "tpu":
            self.strategy = tf.distribute.TPUStrategy(resolver)
        elif len(found) > 1:
            reduction = tf.distribute.ReductionToOneDevice() if kind == "cpu" else None
            self.strategy = tf.distribute.MirroredStrategy(found, reduction)
        else:
            self.strategy = tf.distribute.get_strategy()

    def stepper(self, task: Task, state: Arrays) -> "TensorFlowStepper":
        return TensorFlowStepper(task, state, self.strategy)


class TensorFlowStepper:
    def __init__(self, task: Task, state: Arrays, strategy: Any) -> None:
        self.task, self.strategy = task, strategy
        self.replicas = strategy.num_replicas_in_sync
        with strategy.scope():
            self.current = {name: tf.Variable(value, trainable=False) for name, value in state.items()}
        # TPUStrategy always compiles, and XLA cannot span the devices of a MirroredStrategy.
        self.one_step = self._compiled_if_alone(self._one_step)
        self.dispatch = tf.function(self._steps)
        self.compiled = functools.cache(self._compile)

    def train(self, batches: Arrays, rates: np.ndarray, first: int, count: int, wants_save: bool) -> Tensors:
        return self.dispatch(batches, rates, tf.constant(first), tf.constant(count)) | {"wants_save": wants_save}

    def apply(self, function: Callable[[Tensors], Tensors], batch: Arrays, number: int) -> Arrays:
        return {name: value.numpy() for name, value in self.compiled(function)(batch, tf.constant(number)).items()}

    def state(self) -> Arrays:
        return {name: variable.numpy() for name, variable in self.current.items()}

    def _steps(self, batches: Tensors, rates: Tensor, first: Tensor, count: Tensor) -> Tensors:
        @tf.function(autograph=False)  # traced once, called twice
        def take(index: Tensor) -> Tensors:
            parts = self._split({name: rows[index] for name, rows in batches.items()})
            metrics = self.strategy.run(self.one_step, (*parts, first + index, rates[index]))
            return {name: self.strategy.experimental_local_results(value)[0] for name, value in metrics.items()}

        def add(index: Tensor, sums: Tensors) -> tuple[Tensor, Tensors]:
            return index + 1, tf.nest.map_structure(tf.add, sums, take(index))

        if self.task.steps_per_dispatch == 1:
            return take(tf.constant(0))
        zeros = dict.fromkeys(take.get_concrete_function(tf.constant(0)).structured_outputs, 0.0)
        return tf.while_loop(lambda index, _: index < count, add, (0, zeros), parallel_iterations=1)[1]

    def _one_step(self, batch: Tensors, rows: Tensor, number: Tensor, rate: Tensor) -> Tensors:
        state = self._read()
        weights = step.weights_of(state)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            metrics = step.losses(self.task, weights, batch, number, rows, self._total)
        gradients = tape.gradient(metrics["loss"], weights, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        gradients, metrics = self._total((tf.nest.map_structure(tf.convert_to_tensor, gradients), metrics))
        state, more = step.update(self.task, state, gradients, number, rate)
        for name, value in state.items():
            self.current[name].assign(value)  # each replica writes its own copy
        return metrics | more

    def _compile(self, function: Callable[[Tensors], Tensors]) -> Any:
        @self._compiled_if_alone
        def on_device(batch: Tensors, rows: Tensor, number: Tensor) -> Tensors:
            return step.call(self.task, step.weights_of(self._read()), number, rows, lambda: function(batch))

        @tf.function(autograph=False)
        def on_all(batch: Tensors, number: Tensor) -> Tensors:
            outputs = self.strategy.run(on_device, (*self._split(batch), number))
            return {name: tf.concat(self.strategy.experimental_local_results(outputs[name]), 0) for name in outputs}

        return on_all

    def _compiled_if_alone(self, function: Callable[..., Tensors]) -> Callable[..., Tensors]:
        function = tf.autograph.experimental.do_not_convert(function)
        return tf.function(function, jit_compile=True, autograph=False) if self.replicas == 1 else function

    def _read(self) -> Tensors:
        return {name: variable.read_value() for name, variable in self.current.items()}

    def _total(self, value: Any) -> Any:
        return tf.distribute.get_replica_context().all_reduce("SUM", value) if self.replicas > 1 else value

    def _split(self, batch: Tensors) -> tuple[Any, Any]:
        """Each replica's rows, and their places in the batch."""
        size = next(iter(batch.values())).shape[0]
        share = size // self.replicas

        def spread(rows: Tensor) -> Any:
            if self.replicas == 1:
                return rows
            return self.strategy.experimental_distribute_values_from_function(
                lambda context: rows[context.replica_id_in_sync_group * share :][:share]
            )

        return {name: spread(rows) for name, rows in batch.items()}, spread(tf.range(size))
