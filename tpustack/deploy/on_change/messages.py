"""What a preview says about a changed job."""

from collections.abc import Mapping, Sequence

from tpustack.deploy.on_change.stake import Loss, Work
from tpustack.formatting import format_duration, plain_line
from tpustack.spec.settings import KEEP, RESTART, RESUME

MOST_RUNS, MOST_CHANGES = 5, 20
_CHOICES = {
    KEEP: "go on with the deployed job, and apply the other settings, such as limits",
    RESUME: "start the new job from the old run's files",
    RESTART: "start the new job from the beginning; the old results stay",
}


def refusal(file: str, losses: Sequence[Loss], changes: Sequence[str], chosen: str, why_not: Mapping[str, str]) -> str:
    """`why_not` has the choices that cannot be followed."""
    lines = ["The job has changed, and `pulumi up` would give up paid work, so it changes nothing."]
    lines += _indented(list(map(_loss, losses)), MOST_RUNS)
    lines += ["This has changed:", *_indented(changes, MOST_CHANGES)]
    if chosen in why_not:
        lines.append(f"`onChange: {chosen}` is not possible, because {why_not[chosen]}.")
    lines.append(f"Undo the change, or put one of these lines under `config` in {file}:")
    lines += (f"  tpustack:onChange: {name:<8} # {what}" for name, what in _CHOICES.items() if name not in why_not)
    return "\n".join(map(plain_line, lines))


def with_stages(changes: Mapping[str, Sequence[str]]) -> list[str]:
    return [f"{what}, in {', '.join(stages)}" if any(stages) else what for what, stages in changes.items()]


def kept(runs: Sequence[Work], changes: Sequence[str]) -> str:
    return plain_line(
        f"`onChange: keep` leaves the deployed job in place for {_named(runs)}. "
        f"These changes are not applied: {_some(changes, MOST_CHANGES)}."
    )


def resumed(runs: Sequence[Work], changes: Sequence[str]) -> str:
    return plain_line(
        f"The new job goes on from the files of {_named(runs)}. This has changed: {_some(changes, MOST_CHANGES)}."
    )


def done_again(runs: Sequence[Work], changes: Sequence[str]) -> str:
    return plain_line(
        f"Done again from the beginning: {_named(runs)}. This has changed: {_some(changes, MOST_CHANGES)}."
    )


def not_applied(choice: str) -> str:
    return (
        f"`onChange: {choice}` does not apply here, because it only answers a change that would be refused. "
        "To start from the files of an old run, give its id in `resumeFrom`."
    )


def _named(runs: Sequence[Work]) -> str:
    listed = _some([f"{each.id} ({each.run.state})" for each in runs], MOST_RUNS)
    named = f"run {listed}" if len(runs) == 1 else f"{len(runs):,} runs, {listed}"
    return f"the stage {stage}, {named}" if (stage := runs[0].request.stage) else named


def _loss(loss: Loss) -> str:
    run, stage = loss.work.run, loss.work.request.stage
    name = f"stage {stage}, run {run.id}" if stage else f"run {run.id}"
    step = f" at step {run.metrics['step']:,.0f}" if "step" in run.metrics else ""
    return f"{name}: {run.state}{step}, after {format_duration(loss.seconds)} of machine time and ${loss.dollars:,.2f}"


def _cut(items: Sequence[str], most: int) -> list[str]:
    return [*items[:most], f"and {len(items) - most:,} more"] if len(items) > most else list(items)


def _indented(items: Sequence[str], most: int) -> list[str]:
    return [f"  {each}" for each in _cut(items, most)]


def _some(items: Sequence[str], most: int) -> str:
    return ", ".join(_cut(items, most))
