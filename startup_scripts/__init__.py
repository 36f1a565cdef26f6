"""The script that a machine runs as root at every boot."""

import functools
import shlex
from dataclasses import dataclass

import jinja2

DISK_DEVICE = "persistent-disk-1"  # the TPU API names the first data disk so; Compute Engine is told to


@dataclass(frozen=True)
class Boot:
    bucket: str
    agent_object: str
    agent_sha256: str
    disk: str | None = None  # "format" if it may be formatted when blank, "read-only" on a pod


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["quoted"] = shlex.quote
    return templates


def render(boot: Boot) -> str:
    return _templates().get_template("boot.sh.j2").render(boot=boot, device=DISK_DEVICE)


def render_unit() -> str:
    return _templates().get_template("tpustack.service.j2").render()
