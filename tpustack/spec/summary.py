"""A stack in a few lines, for `check` and `pulumi preview`."""

from collections.abc import Iterator

from tpustack.formatting import format_duration
from tpustack.record.candidate import FLEX_START, ON_DEMAND, SPOT
from tpustack.record.search import MINIMIZE
from tpustack.spec import search, trc
from tpustack.spec.catalog import prices
from tpustack.spec.experiment import Experiment
from tpustack.spec.ranges import Range
from tpustack.spec.run_spec import RunSpec
from tpustack.spec.sections import Search


def _named(run: RunSpec) -> str:
    accelerator = run.accelerator
    return accelerator.name + (f" in {accelerator.slices} slices" if accelerator.slices > 1 else "")


def cost_line(stack: Experiment) -> str:
    settings = stack.settings
    names = " or ".join(dict.fromkeys(map(_named, stack.machines)))
    egress = f" Copies between regions may cost up to ${settings.max_egress:,.2f}" if stack.other_regions else ""
    if settings.trc and all(run.is_free for run in stack.machines):
        listed = max(run.list_price for run in stack.machines)
        return (
            f"{names} costs $0.00 an hour inside the TPU Research Cloud grant, and not ${listed:,.2f} "
            f"(on-demand prices of {prices.DATE}). Runs stop before {trc.shown(settings.trc.expires)}. "
            f"{trc.STILL_BILLED}{egress and f'{egress}.'}"
        )
    at_list_price = [run for run in stack.machines if run.settings.hourly_price is None]
    kind = "list" if any(run.provisioning == FLEX_START for run in at_list_price) else "on-demand"
    source = f"{kind} prices of {prices.DATE}" if at_list_price else "your hourlyPrice"
    spot = "; spot usually costs less, but may rise" if any(run.provisioning == SPOT for run in at_list_price) else ""
    if any(run.has_assumed_price for run in stack.machines):
        source += ", with a high guess where a region's is not known"
    has_several = settings.sweep or settings.pool
    subject = f"{stack.at_once} machine(s) at once ({names}) cost up to" if has_several else f"{names} costs"
    subject += " up to" if stack.has_choices and not has_several else ""
    subject = f"The {len(stack.stages)} stages cost up to" if stack.stages else subject
    return (
        f"{subject} ${stack.hourly_cost:,.2f} an hour, and at most ${stack.worst_case_cost:,.2f} "
        f"{'a month ' if settings.pool else ''}"
        f"under this stack's limits ({source}{spot}).{egress and f'{egress} of that.'}{_expected(stack)}"
    )


def _expected(stack: Experiment) -> str:
    rules = [rule for part in stack.parts if (rule := part.settings.search and part.settings.search.stop_early)]
    if not rules:
        return ""
    steps = " or ".join(dict.fromkeys(f"{search.assumed_steps(rule):,}" for rule in rules))
    return (
        f" With stopEarly, the expected cost is about ${stack.expected_cost:,.2f} if a whole run has {steps} steps "
        "and takes all of maxDuration."
    )


def _disk_month(stack: Experiment) -> float:
    size = (stack.settings.disk and stack.settings.disk.size_gb) or 0
    return size * prices.DISK_GB_MONTH.get(stack.disk_type, max(prices.DISK_GB_MONTH.values()))


def kept_disk(stack: Experiment) -> str:
    return (
        f"The disk {stack.names.disk} was kept, because it may hold files that are nowhere else. It costs about "
        f"${_disk_month(stack):,.2f} a month. To delete it: gcloud compute disks delete {stack.names.disk} "
        f"--zone {stack.zone} --project {stack.project}"
    )


def ongoing_costs(stack: Experiment) -> Iterator[tuple[str, str]]:
    """What is still billed after the machines are gone."""
    settings = stack.settings
    kept = "kept" if settings.bucket.keep else "erased"
    yield "bucket", f"gs://{stack.bucket}: ${prices.STORAGE_GB_MONTH:.2f} a GB a month, {kept} at `destroy`"
    if (disk := settings.disk) and disk.size_gb:
        until = "even after `destroy`" if disk.keep else "until `destroy`"
        until += ", or after it if the job leaves files there" if disk.keep is None else ""
        yield "disk", f"{disk.size_gb} GB {stack.disk_type}: about ${_disk_month(stack):,.2f} a month, {until}"
    if stack.has_job:
        is_large = len(stack.runs) > 1 or stack.has_choices or settings.pool
        function = prices.SWEEP_SUPERVISOR_MONTH if is_large else prices.SUPERVISOR_MONTH
        monthly = function + prices.SCHEDULER_JOB_MONTH * (2 * stack.at_once + 1)
        yield "idle", f"the supervisor: up to about ${monthly:,.2f} a month, until `destroy`"


def ongoing_line(stack: Experiment) -> str:
    costs = "; ".join(f"the disk, {line}" if label == "disk" else line for label, line in ongoing_costs(stack))
    return f"Also billed after a run (prices of {prices.DATE}): {costs}."


def lines(stack: Experiment) -> Iterator[tuple[str, str]]:
    settings = stack.settings
    yield "target", "local (a rehearsal)" if stack.local else f"gcp, project {stack.project}"
    if stack.stages:
        yield "stages", f"{len(stack.stages)}, in this order"
        yield from ((f"  {number}", _stage(stage)) for number, stage in enumerate(stack.stages, 1))
        yield from [("limits", f"${settings.max_cost:,.2f} in all")] if settings.max_cost else ()
        yield "cost", cost_line(stack)
    elif stack.has_job:
        if stack.has_choices:
            yield "machine", f"{len(stack.machines)} candidate(s), tried in this order"
            yield from ((f"  {number}", _candidate(run)) for number, run in enumerate(stack.machines, 1))
        else:
            yield "machine", "; ".join(map(_machine, stack.machines))
        yield "runtime", ", ".join(dict.fromkeys(run.image for run in stack.machines))
        framework = " ".join(filter(None, (stack.framework, settings.tf_version)))
        job = "what `tpustack submit` sends" if settings.pool else settings.workload or "your own code"
        yield "job", job + (f", on {framework}" if framework else "")
        yield from _of_pool(stack) if settings.pool else ()
        if settings.sweep:
            yield "sweep", f"{len(stack.runs):,} runs ({_swept(stack)}), {stack.at_once} at a time"
        if settings.search:
            yield "search", _search(settings.search)
        each = " a run" if settings.sweep or settings.pool else ""
        budget = f", ${settings.max_cost:,.2f}{' in all' if each else ''}" if settings.max_cost else ""
        time = f"{format_duration(settings.max_duration)} of machine time{each}"
        yield "limits", f"{time}{budget}, {format_duration(settings.max_wait)} of waiting"
        yield "cost", cost_line(stack)
    if stack.has_job and not settings.network.external_ips:
        counted = "the budget" if settings.budget else "maxCost" if settings.max_cost else ""
        limit = f"which counts against {counted}" if counted else "with no limit unless you set maxCost"
        yield "internet", f"${prices.NAT_GB} a GB that a host downloads or uploads through NAT, {limit}"
    yield from ongoing_costs(stack)


def _swept(stack: Experiment) -> str:
    settings = stack.settings
    parts = [
        f"{name} {values}" if isinstance(values, Range) else f"{len(values)} {name}"
        for name, values in settings.sweep.items()
    ]
    return f"drawn from {'; '.join(parts)}" if settings.search and settings.search.trials else " x ".join(parts)


def _search(wanted: Search) -> str:
    aim = f"for the {'lowest' if wanted.goal == MINIMIZE else 'highest'} {wanted.metric}"
    if not (rule := wanted.stop_early):
        return f"{aim}; every run goes to its end"
    rungs = ", ".join(f"{rule.first_step * rule.factor**number:,}" for number in range(3))
    return f"{aim}; about 1 run in {rule.factor} goes on at steps {rungs} and so on"


def _of_pool(stack: Experiment) -> Iterator[tuple[str, str]]:
    limits = stack.limits
    amounts = [f"${limits.monthly:,.2f} a month"] if limits.monthly else []
    amounts += [f"${limits.monthly_per_owner:,.2f} a month for each owner"] if limits.monthly_per_owner else []
    idle = f"each waits {format_duration(limits.keep_alive)} for the next job" if limits.keep_alive else ""
    yield "pool", f"up to {stack.at_once} machine(s) at once, and {idle or 'none while it has no job'}"
    yield "budget", ", and ".join(amounts) or "none; set one with `budget: {monthly: USD}`"


def _stage(stage: Experiment) -> str:
    own, first, *others = dict(lines(stage)), *stage.machines
    machine = _machine(first) + (f", or one of {len(others)} other candidate(s)" if others else "")
    limit = f"at most {format_duration(stage.settings.max_duration)}{' a run' if 'sweep' in own else ''}"
    return f"{stage.stage}: " + "; ".join(
        filter(None, [own["job"], own.get("sweep"), own.get("search"), machine, limit])
    )


def _candidate(run: RunSpec) -> str:
    return f"{_machine(run)}, counted as ${run.price:,.2f} an hour" + (" (assumed)" if run.has_assumed_price else "")


def _machine(run: RunSpec) -> str:
    accelerator = run.accelerator
    ways = [] if run.provisioning == ON_DEMAND else [run.provisioning]
    if run.queued:
        ways.append("queued")
    bought = ", ".join(ways) or "on demand"
    slices = f"{accelerator.slices} slices, " if accelerator.slices > 1 else ""
    shape = f"{slices}{accelerator.hosts} host(s), {accelerator.devices} device(s)"
    return f"{accelerator.name} ({run.machine_type}) in {run.zone}: {shape}, {bought}"
