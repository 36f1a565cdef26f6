import dataclasses
import json

import typer

from tpustack.cli.common import BAD_INPUT, JsonOption, StackOption, say, stack_file
from tpustack.cli.printing import aligned, rehearsal_label
from tpustack.doctor import Diagnosis, examine
from tpustack.doctor.running import Running
from tpustack.formatting import format_duration
from tpustack.spec.loading import load, locate
from tpustack.spec.problems import Problems


def doctor(stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Check credentials, billing, APIs, permissions, quota and policies, and list the machines that tpustack created.

    It changes nothing, and exits with 0 only if every check was made and passed.
    """
    file = stack_file(stack)
    try:
        experiment, valid = load(file, lenient=True), True
    except Problems:  # a mistake in its settings must not hide a machine
        experiment, valid = locate(file), False
    found = examine(experiment, say, valid)
    if as_json:
        print(json.dumps({"ok": found.ok, "project": experiment.project, **dataclasses.asdict(found)}, indent=2))
    else:
        print(f"\n{file.path.name} in {experiment.project}{rehearsal_label(experiment)}")
        print_diagnosis(found)
    raise typer.Exit(0 if found.ok else BAD_INPUT)


def print_diagnosis(found: Diagnosis) -> None:
    for finding in found.findings:
        print(f"  {finding.check:<12} {finding.state:<8} {' '.join(finding.message.split())}")
        for command in finding.fix:
            print(f"{'':<24}{command}")
    if not found.machines:
        return
    rows = [("machine", "zone", "type", "state", "owner", "age", "an hour", "so far"), *map(_row, found.machines)]
    print("", *(f"  {line}" for line in aligned(rows)), sep="\n")
    if any(each.supervised for each in found.machines):
        print("\nThe supervisor replaces a machine that is deleted. Its owner can end the run with `tpustack stop`.")


def _row(machine: Running) -> tuple[str, ...]:
    age = "-" if machine.seconds is None else format_duration(machine.seconds)
    money = ("-" if each is None else f"${each:,.2f}" for each in (machine.hourly, machine.cost))
    return machine.name, machine.zone, machine.accelerator, machine.state, machine.owner or "unknown", age, *money
