"""Pulumi components on pulumi-gcp. Each can be used alone; `Experiment` wires them all from a stack file."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tpustack.components.alerts import Alerts
    from tpustack.components.bucket import Bucket
    from tpustack.components.compute_vm import ComputeVm
    from tpustack.components.disk import Disk
    from tpustack.components.experiment import Experiment
    from tpustack.components.firewall import Firewall
    from tpustack.components.identity import Identity
    from tpustack.components.network import Network
    from tpustack.components.project import Project
    from tpustack.components.supervisor import Supervisor
    from tpustack.components.tpu_vm import TpuVm

__all__ = [
    "Alerts",
    "Bucket",
    "ComputeVm",
    "Disk",
    "Experiment",
    "Firewall",
    "Identity",
    "Network",
    "Project",
    "Supervisor",
    "TpuVm",
]


def __getattr__(name: str) -> Any:
    """Imported on first use: pulumi_gcp takes seconds to load, and the dynamic providers' process does not need it."""
    if name not in __all__:
        raise AttributeError(name)
    module = name.replace("Vm", "_vm").lower()
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
