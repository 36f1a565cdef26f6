"""A stack that could cost a great deal must say how much it may."""

from tpustack.formatting import format_duration
from tpustack.spec.experiment import Experiment
from tpustack.spec.problems import Problem, Problems

MOST_WITHOUT_MAX_COST = 1000  # USD


def check_worst_case(stack: Experiment) -> None:
    """Raises Problems. A rehearsal rents nothing."""
    if stack.local or stack.settings.max_cost or stack.worst_case_cost <= MOST_WITHOUT_MAX_COST:
        return
    if stack.stages:
        when = "if each stage uses all of its maxDuration"
    else:
        who = f"each of its {len(stack.runs):,} runs" if len(stack.runs) > 1 else "its run"
        when = f"if {who} uses all of maxDuration, which is {format_duration(stack.settings.max_duration)}"
    message = (
        f"is missing, and this stack costs ${stack.worst_case_cost:,.2f} {when}. Above ${MOST_WITHOUT_MAX_COST:,}, "
        "add the most that you want to spend, such as `tpustack:maxCost: 500`. Or lower maxDuration."
    )
    raise Problems(stack.file.path.name, [Problem("maxCost", None, message)])
