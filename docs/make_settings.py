"""Prints docs/settings.md from the settings model and the tables: `make docs`."""

from collections.abc import Iterator

from tpustack.formatting import format_duration
from tpustack.spec.catalog import accelerators, prices, runtimes
from tpustack.spec.parsing.validation import section_in
from tpustack.spec.settings import Section, Settings

INTRODUCTION = """\
# Settings

<!-- Made by `make docs` from tpustack/spec/. -->

Settings go under `config:` in `Pulumi.<stack>.yaml`, as `tpustack:NAME`; those that start with `gcp:` stand as they
are. A setting is used or refused, never ignored. A stack with neither `workload` nor `run` declares only its project,
network, bucket and disk, for other stacks to name as `existing`.

Values are read from the file's own text, so `2.10` stays 2.10, and settings cannot come from `--config-file`. Quote
such values all the same: `pulumi config set`, and `pulumi stack init` on a new file, save 2.10 as 2.1. Letter case,
`snake_case` keys and typographic dashes are understood. Times are like `90s`, `1h30m` or `4d`, up to `300d`. Paths
start from the stack file's folder. The file may have 256 kB.

The outputs are `target`, `bucket` (its name), `runs` (the `id` and `url` of each), `hourlyCost` and `worstCaseCost`.
For a sweep those two are of all its runs. A stack that sets `ci` also has the output `ci`.

| Setting | Default | Meaning |
|---|---|---|"""
TIMES = ("maxDuration", "maxWait", "stallTimeout", "keepAlive")


def rows(section: type[Section], prefix: str = "") -> Iterator[str]:
    for field in section.model_fields.values():
        key, default = f"{prefix}{field.alias}", field.default
        shown = (
            format_duration(default) if key in TIMES else str(default).lower() if isinstance(default, int | str) else ""
        )
        shown = "`HEAD`" if default == "HEAD" else f"`{shown}`" if shown else "required" * field.is_required()
        yield f"| `{key}` | {shown} | {field.description} |"
        if (inner := section_in(field.annotation)) and key != "rehearsal.data":
            yield from rows(inner, f"{key}.NAME." if key == "data" else f"{key}.")


def tables() -> Iterator[str]:
    yield "\n## Accelerators\n"
    yield f"Prices are on-demand USD of {prices.DATE}. A region that is not listed counts at {prices.ELSEWHERE} times"
    yield "the lowest price, and a zone that is not listed gets a warning. `tpustack/spec/` names the sources.\n"
    yield "| TPU | One host (devices) | Pods | Runtime for JAX and PyTorch | Disks | Zones | A chip-hour |"
    yield "|---|---|---|---|---|---|---|"
    for family, generation in accelerators.GENERATIONS.items():
        shapes = [accelerators.parse(f"{family}-{size}") for size in generation.sizes]
        single = ", ".join(f"`{each.name}` ({each.devices})" for each in shapes if each.hosts == 1)
        pods = [each for each in shapes if each.hosts > 1]
        price = ", ".join(f"{cost:g} in {region}" for region, cost in prices.CHIP_HOUR[family].items())
        if family == "v2":
            price += f"; {prices.V2_POD_CHIP_HOUR['us-central1']:g} in a pod"
        cells = (single, f"`{pods[0].name}` ({pods[0].hosts} hosts) to `{pods[-1].name}`", f"`{generation.runtime}`")
        lists = (", ".join(generation.disk_types), ", ".join(generation.zones))
        yield f"| {' | '.join((family, *cells, *lists, price))} |"
    yield "\n| Compute Engine | Machine type | An hour in us-central1 |\n|---|---|---|"
    names = [f"{model}:{count}" for model, sizes in accelerators.GPU_MACHINES.items() for count in sizes]
    for each in map(accelerators.parse, [*names, "cpu"]):
        yield f"| `{each.name}` | {each.api_name} | {prices.hourly(each, 'us-central1', None):.2f} |"
    yield "\n## TensorFlow runtimes\n"
    yield "Built-ins need 2.16 or later. A release without its patch number means the one shown here.\n"
    yield "| `tfVersion` | `v3-8` | `v5e-8` | `v5e-16` |\n|---|---|---|---|"
    for version in {each.rpartition(".")[0]: each for each in runtimes.TENSORFLOWS}.values():
        yield f"| {version} | {' | '.join(runtime(name, version) for name in ('v3-8', 'v5e-8', 'v5e-16'))} |"


def runtime(accelerator: str, version: str) -> str:
    try:
        return f"`{runtimes.image(accelerators.parse(accelerator), version)}`"
    except ValueError:
        return "none"


if __name__ == "__main__":
    print(INTRODUCTION, *rows(Settings), *tables(), sep="\n")
