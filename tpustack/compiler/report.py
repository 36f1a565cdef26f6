"""What a compiled step means for a run: memory, time and cost."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tpustack.compiler.case import Measure
from tpustack.formatting import format_duration
from tpustack.spec import sweep
from tpustack.spec.catalog import chips
from tpustack.spec.catalog.chips import GIB
from tpustack.spec.problems import Problem
from tpustack.spec.run_spec import RunSpec

SMALL_STEP_SECONDS = 1e-3


@dataclass(frozen=True)
class Report:
    run: RunSpec
    measure: Measure
    utilisation: float  # percent
    cached: bool
    largest: int | None = None  # of a step that does not fit: the largest batch found to, or 0
    refused: int | None = None  # and the smallest found not to
    search_stopped: bool = False  # at the time limit

    @property
    def title(self) -> str:
        return title(self.run)

    @property
    def chip(self) -> chips.Chip:
        return chips.CHIPS[self.run.accelerator.family]

    def per_chip(self, size: int | None) -> int | None:
        return size and size * self.run.accelerator.devices // self.run.accelerator.chips

    @property
    def step_seconds(self) -> float | None:
        measure, accelerator = self.measure, self.run.accelerator
        if not (measure.fits and measure.flops and measure.devices):
            return None
        peak = self.chip.peak * accelerator.chips * measure.devices / accelerator.devices
        return measure.flops / (peak * self.utilisation / 100)

    @property
    def seconds(self) -> float | None:
        return self.step_seconds and self.measure.steps and self.step_seconds * self.measure.steps

    @property
    def cost(self) -> float | None:
        return self.seconds and self.seconds / 3600 * self.run.price

    def problem(self) -> Problem | None:
        measure, name = self.measure, self.title
        if measure.fits:
            return None
        if self.search_stopped and not self.largest:
            advice = f"Try a batch well below {self.refused:,}, or give the search for one more time with --time-limit."
            return Problem(measure.batch_name, measure.batch_size, f"does not fit the memory of {name}. {advice}")
        if self.largest is None:
            advice = "To search for the largest batch, return batch_size from compile_step."
            return Problem("accelerator", name, f"has too little memory for this step. {advice}")
        if not self.largest:
            advice = f"nor does {self.refused:,}. Use a smaller model, or a TPU with more memory on each chip."
            return Problem(measure.batch_name, measure.batch_size, f"does not fit the memory of {name}, and {advice}")
        found = f"The largest that does is {self.largest}."
        if self.refused and self.refused - self.largest > (measure.batch_multiple or self.run.accelerator.devices):
            found = f"The largest found to fit is {self.largest}, and {self.refused} does not."
        return Problem(measure.batch_name, measure.batch_size, f"does not fit the memory of {name}. {found}")

    def warnings(self) -> Iterator[str]:
        measure, settings, devices = self.measure, self.run.settings, self.run.accelerator.devices
        if self.seconds and self.seconds > settings.max_duration:
            limit = format_duration(settings.max_duration)
            yield f"At this rate maxDuration, {limit}, ends the run before its last step."
        if self.step_seconds and self.step_seconds < SMALL_STEP_SECONDS:
            yield "A step this small spends most of its time on overhead. Expect it to take far longer."
        if measure.devices and measure.devices < devices:
            yield f"The step uses only {measure.devices} of the {devices} devices."
        if (copied := (measure.outputs or 0) - (measure.donated or 0)) > (measure.memory or 0) / 10 and copied > 2**20:
            yield f"{_bytes(copied)} of outputs on each device are new buffers. Donate the state that they replace."

    def lines(self) -> Iterator[tuple[str, str]]:
        measure = self.measure
        memory, usable = self.per_chip(measure.memory), self.per_chip(measure.limit)
        room = f"{self.chip.memory / GIB:g} GiB a chip"
        if usable and usable < self.chip.memory:
            room += f", of which {_bytes(usable)} are usable"
        if measure.batch_size:
            yield "batch", f"{measure.batch_size:,} ({measure.batch_name})"
        if measure.fits:
            yield "memory", f"{_bytes(memory or 0)} of {room}"
        elif measure.by_arrays:
            yield "memory", f"its arrays alone take {_bytes(memory or 0)}, and there are {room}"
        else:
            yield "memory", f"needs {f'at least {_bytes(memory)}' if memory else 'more'}, and there are {room}"
        if measure.flops:
            share = measure.bfloat16_share
            half = "" if share is None else f"; {share:.0%} of the matrix work is bfloat16 or narrower"
            yield "work", f"{_flops(measure.flops)} a step{half}"
        if self.step_seconds:
            whole = f", so {_time(self.seconds)} for {measure.steps:,} steps" if self.seconds else ""
            yield "time", f"{_time(self.step_seconds)} a step{whole}, if it runs at {self.utilisation:g}% of the peak"
        if self.cost is not None:
            yield "cost", f"${self.cost:,.2f} for those steps, besides start-up, evaluation and checkpoints"
        if measure.assumed:
            yield "assumed", "; ".join(measure.assumed)
        yield from (("warning", each) for each in self.warnings())

    def as_json(self) -> dict[str, Any]:
        measure = self.measure
        return {
            "accelerator": self.run.accelerator.name,
            "values": self.run.values,
            "topology": chips.topology(self.run.accelerator)["topology_name"],
            "fits": measure.fits,
            "batchSize": measure.batch_size,
            "largestBatch": self.largest,
            "memoryPerChip": self.per_chip(measure.memory),
            "usablePerChip": self.per_chip(measure.limit),
            "capacityPerChip": self.chip.memory,
            "outputsPerChip": self.per_chip(measure.outputs),
            "donatedPerChip": self.per_chip(measure.donated),
            "flopsPerStep": measure.flops,
            "bfloat16Share": measure.bfloat16_share,
            "utilisation": self.utilisation,
            "secondsPerStep": self.step_seconds,
            "steps": measure.steps,
            "seconds": self.seconds,
            "cost": self.cost,
            "assumed": measure.assumed,
            "warnings": list(self.warnings()),
            "compiler": measure.compiler,
            "cached": self.cached,
        }


def sections(reports: list[Report]) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """A heading and its lines for each report. A sweep's runs that would read the same share one."""
    alike: dict[tuple[str, tuple[tuple[str, str], ...]], list[Report]] = {}
    for report in reports:
        alike.setdefault((report.run.accelerator.name, tuple(report.lines())), []).append(report)
    for (_, lines), (first, *others) in alike.items():
        verdict = "fits" if first.measure.fits else "does not fit"
        shared = [("and with", _values(each.run)) for each in others]
        yield f"The step {verdict} {first.title}, by {first.measure.compiler}.", [*shared, *lines]


def title(run: RunSpec) -> str:
    stage = f" for the stage {run.stage}" if run.stage else ""
    return run.accelerator.name + stage + (f" with {values}" if (values := _values(run)) else "")


def _values(run: RunSpec) -> str:
    return sweep.label({name: value for name, value in run.values.items() if name != sweep.ACCELERATOR})


def _bytes(count: int) -> str:
    return f"{count / GIB:,.2f} GiB" if count >= GIB / 10 else f"{count / 2**20:.1f} MiB"


def _flops(count: float) -> str:
    scale, prefix = next((each for each in ((1e15, "P"), (1e12, "T"), (1e9, "G")) if count >= each[0]), (1e6, "M"))
    return f"{count / scale:.3g} {prefix}FLOP"


def _time(seconds: float) -> str:
    if seconds >= 60:
        return format_duration(seconds)
    if seconds < 1e-5:
        return "under 0.01 ms"
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
