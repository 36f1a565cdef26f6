import contextlib
import sys
from typing import Annotated

import typer

from tpustack.cli.common import StackOption, find_deployed, say
from tpustack.cli.printing import rehearsal_label
from tpustack.deploy.purge.removal import Purge
from tpustack.spec.experiment import Experiment
from tpustack.spec.problems import BadInput
from tpustack.workspace import pulumi_state
from tpustack.workspace.pulumi_cli import Pulumi


def purge(
    stack: StackOption = None,
    yes: Annotated[bool, typer.Option("--yes", help="Delete without asking.")] = False,
) -> None:
    """Delete everything that a stack has except its results, when Pulumi's state is lost."""
    deployed = find_deployed(stack)
    experiment, state = deployed.stack, _state(deployed.stack)
    if state.inputs_of("Guard"):
        raise BadInput(f"Pulumi still has the state of {experiment.file.stack}. Use `pulumi destroy` instead.")
    cleaner = Purge(experiment, deployed.connection, say)
    found = cleaner.finder.find()
    place = f"{experiment.project}{rehearsal_label(experiment)}"
    if names := found.names():
        print(f"The stack {experiment.file.stack} has these in {place}:")
        print(*(f"  {kind:<16} {name}" for kind, name in names), sep="\n", flush=True)
        if not yes and not (sys.stdin.isatty() and typer.confirm("End any live run, and delete them?")):
            raise BadInput("Nothing was deleted. To delete them without a question, add --yes.")
        cleaner.remove(found)
    print(f"Nothing of {experiment.file.stack} is left in {place}, except any results in gs://{experiment.bucket}.")
    for disk in found.kept_disks:
        print(f"The disk {disk.name} was also kept, and is still billed.")
    if names and state.resources:
        print("Pulumi's state lists resources that are now gone. Run `pulumi refresh`.")


def _state(stack: Experiment) -> pulumi_state.State:
    with contextlib.suppress(BadInput):  # it is lost, so Pulumi may not know the stack at all
        return pulumi_state.read(stack.file.root, stack.file.stack, Pulumi(stack.file.root).env)
    return pulumi_state.State([])
