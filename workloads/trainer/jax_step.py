"""The training step on JAX: each device holds all the weights and a part of the batch."""

import functools
import ipaddress
import os
import socket
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from . import step
from .job import Job, reporting_progress
from .task import Arrays, Task, Tensor, Tensors

AXIS = "batch"
RENDEZVOUS_SECONDS = 25 * 60  # hosts install at their own pace, and worker 0 exports alone at the end

# The arguments of a dispatch: state, stacked batches, rates, first step, number of steps, each device's save request.
_SPECS = (P(), P(None, AXIS), P(), P(), P(), P(AXIS))


class JaxDevices:
    def __init__(self, job: Job) -> None:
        hardware = job.hardware
        if hardware.device_kind == "cpu":
            # CPU devices take turns on the cores, and by default XLA aborts when one keeps the others waiting for 40 s.
            timeout = f"--xla_cpu_collective_call_terminate_timeout_seconds={RENDEZVOUS_SECONDS}"
            os.environ["XLA_FLAGS"] = f"{timeout} {os.environ.get('XLA_FLAGS', '')}"
            jax.config.update("jax_platforms", "cpu")
            jax.config.update("jax_num_cpu_devices", hardware.device_count // hardware.worker_count)
        if hardware.worker_count > 1:
            with reporting_progress("waiting for the other hosts"):
                _join_pod(job)
        job.require_devices(jax.default_backend(), jax.device_count())
        self.job, self.host = job, jax.process_index()

    def stepper(self, task: Task, state: Arrays) -> "JaxStepper":
        return JaxStepper(task, state, _mesh(jax.devices()))


class JaxStepper:
    def __init__(self, task: Task, state: Arrays, mesh: Mesh) -> None:
        self.task, self.mesh = task, mesh
        self.current = self._place(state, P())
        self.dispatch = _dispatch(task, mesh)
        self.compiled = functools.cache(self._compile)

    def train(self, batches: Arrays, rates: np.ndarray, first: int, count: int, wants_save: bool) -> Tensors:
        save_requests = np.full(len(self.mesh.local_devices), wants_save, np.float32)
        inputs = (batches, rates, np.int32(first), np.int32(count), save_requests)
        self.current, sums = self.dispatch(self.current, *map(self._place, inputs, _SPECS[1:]))
        return sums

    def apply(self, function: Callable[[Tensors], Tensors], batch: Arrays, number: int) -> Arrays:
        weights = step.weights_of(self.current)
        return jax.device_get(self.compiled(function)(weights, self._place(batch, P(AXIS)), np.int32(number)))

    def state(self) -> Arrays:
        fetched = jax.device_get(self.current)
        if self.mesh.devices[0].platform == "cpu":  # these are views of buffers that the next step takes over
            return {name: np.array(value) for name, value in fetched.items()}
        return fetched

    def _compile(self, function: Callable[[Tensors], Tensors]) -> Any:
        def on_device(weights: Tensors, batch: Tensors, number: Tensor) -> Tensors:
            outputs = step.call(self.task, weights, number, _rows(batch), lambda: function(batch))
            return jax.lax.all_gather(outputs, AXIS, tiled=True)

        specs = (P(), P(AXIS), P())
        return jax.jit(jax.shard_map(on_device, mesh=self.mesh, in_specs=specs, out_specs=P(), check_vma=False))

    def _place(self, arrays: Any, spec: P) -> Any:
        return jax.make_array_from_process_local_data(NamedSharding(self.mesh, spec), arrays)


def trace(task: Task, devices: Sequence[Any], batch: Tensors) -> Any:
    """The step for one global batch, on devices that need not be attached. Only shapes and types are read."""
    mesh, count = _mesh(devices), task.steps_per_dispatch
    array = jax.ShapeDtypeStruct
    state = {name: array(shape, np.float32) for name, shape in step.state_shapes(task).items()}
    batches = {name: array((count, *value.shape), value.dtype) for name, value in batch.items()}
    rates = array((count,), np.float32)
    number = array((), np.int32)
    save_requests = array((mesh.size,), np.float32)
    return _dispatch(task, mesh).trace(state, batches, rates, number, number, save_requests)


def _dispatch(task: Task, mesh: Mesh) -> Any:
    def total(value: Any) -> Any:
        if mesh.size == 1:
            return value
        if mesh.devices[0].platform != "cpu":
            return jax.lax.psum(value, AXIS)
        flat, unflatten = ravel_pytree(value)  # gloo makes a round of the hosts for each array
        return unflatten(jax.lax.psum(flat, AXIS))

    @jax.jit  # so that finding the metrics' names below does not trace the model a second time
    def one_step(state: Tensors, batch: Tensors, number: Tensor, rate: Tensor) -> tuple[Tensors, Tensors]:
        def objective(weights: Tensors) -> tuple[Tensor, Tensors]:
            metrics = step.losses(task, weights, batch, number, _rows(batch), total)
            return metrics["loss"], metrics

        gradients, metrics = total(jax.grad(objective, has_aux=True)(step.weights_of(state)))
        state, more = step.update(task, state, gradients, number, rate)
        return state, metrics | more

    def steps(
        state: Tensors, batches: Tensors, rates: Tensor, first: Tensor, count: Tensor, save_request: Tensor
    ) -> Any:
        def take(index: Tensor, state: Tensors) -> tuple[Tensors, Tensors]:
            return one_step(state, {name: rows[index] for name, rows in batches.items()}, first + index, rates[index])

        def add(index: Tensor, carried: tuple[Tensors, Tensors]) -> tuple[Tensors, Tensors]:
            state, metrics = take(index, carried[0])
            return state, jax.tree.map(jnp.add, carried[1], metrics)

        if task.steps_per_dispatch == 1:
            state, sums = take(0, state)
        else:
            zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(take, jnp.int32(0), state)[1])
            state, sums = jax.lax.fori_loop(jnp.int32(0), count, add, (state, zeros))
        return state, sums | {"wants_save": total(save_request[0])}

    sharded = jax.shard_map(steps, mesh=mesh, in_specs=_SPECS, out_specs=P(), check_vma=False)
    return jax.jit(sharded, in_shardings=[NamedSharding(mesh, spec) for spec in _SPECS], donate_argnums=0)


def _rows(batch: Tensors) -> Tensor:
    size = len(next(iter(batch.values())))
    return jax.lax.axis_index(AXIS) * size + jnp.arange(size)


def _mesh(devices: Sequence[Any]) -> Mesh:
    """Host by host, so that each feeds consecutive rows."""
    return Mesh(np.array(sorted(devices, key=lambda device: (device.process_index, device.id))), (AXIS,))


def _join_pod(job: Job) -> None:
    print(f"Worker {job.worker_id} is waiting for all {job.hardware.worker_count} hosts at {job.coordinator}")
    jax.distributed.initialize(
        job.coordinator,
        job.hardware.worker_count,
        job.worker_id,
        coordinator_bind_address=job.coordinator,
        cluster_detection_method="deactivate",
        initialization_timeout=RENDEZVOUS_SECONDS,
        shutdown_timeout_seconds=RENDEZVOUS_SECONDS,
    )
    address = socket.gethostbyname(job.coordinator.rpartition(":")[0])
    if job.hardware.device_kind == "cpu" and ipaddress.ip_address(address).is_loopback:
        _bind_gloo(address)
    # Connect now: gloo allows only 30 s for that, and hosts may finish compiling further apart.
    multihost_utils.sync_global_devices("joined")


def _bind_gloo(address: str) -> None:
    """Gloo listens wherever the host name points, and JAX has no public setting to keep it on loopback."""
    from jax._src import distributed, xla_bridge
    from jax._src.lib import _jax

    gloo = _jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname=address)
    xla_bridge.register_backend_factory("cpu", lambda: xla_bridge.make_cpu_client(gloo), priority=0, fail_quietly=False)
