"""What a machine in the project's inventory is, and what it costs."""

import contextlib

from tpustack.deploy.machine import PRICE_LABEL
from tpustack.machines.driver import Listed
from tpustack.spec.catalog import accelerators, prices
from tpustack.spec.catalog.accelerators import TPU, Accelerator
from tpustack.spec.names import region_of


def stack_of(machine: Listed) -> str | None:
    return machine.labels.get("tpustack")


def accelerator_of(machine: Listed) -> Accelerator | None:
    """None where the catalogue lacks it."""
    if machine.tpu and (found := accelerators.of_machine_type(machine.type, machine.hosts)):
        return found
    with contextlib.suppress(ValueError):
        name = machine.type if machine.tpu else _gpu_name(machine) or accelerators.CPU
        return accelerators.parse(name).times(machine.slices)
    return None


def _gpu_name(machine: Listed) -> str | None:
    for model, machine_types in accelerators.GPU_MACHINES.items():
        counts = [count for gpu, count in machine.gpus.items() if model in gpu]
        if model != "t4":  # a T4's machine type is also used without one
            counts += [count for count, name in machine_types.items() if name == machine.type]
        if counts:
            return f"{model}:{counts[0]}"
    return None


def hourly_of(machine: Listed) -> float | None:
    """What its stack counts for it. A machine that does not say is priced from the catalogue."""
    cents, accelerator = machine.labels.get(PRICE_LABEL, ""), accelerator_of(machine)
    if cents.isdecimal():
        return int(cents) / 100
    if accelerator is None:
        return None
    return prices.hourly(accelerator, region_of(machine.zone), None if accelerator.kind == TPU else machine.type)
