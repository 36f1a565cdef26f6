import shlex
import shutil
import sys
from pathlib import Path

from tpustack.cli.common import exit_for, stack_file
from tpustack.cli.printing import print_status
from tpustack.cli.up import up_and_wait
from tpustack.runs.client import DeployedStack
from tpustack.spec.loading import load
from tpustack.spec.problems import BadInput
from tpustack.workspace import rehearsal_process
from tpustack.workspace.connection import connect
from tpustack.workspace.pulumi_cli import Pulumi


def demo() -> None:
    """Run the real `pulumi up` on the local `dev` stack: MNIST on a rehearsed TPU, with no cloud account.

    Outside tpustack's own repository, first run `tpustack init` in an empty folder.
    """
    stack = load(stack_file("dev"))
    root = stack.file.root
    if not stack.local or not stack.has_job or stack.settings.pool:
        raise BadInput("The demo rents nothing, so Pulumi.dev.yaml needs `tpustack:target: local` and a job.")
    pulumi = Pulumi(root, isolated=True)
    pulumi.select("dev")
    deployed = DeployedStack(stack, connect(local=True, root=root))
    try:
        views = up_and_wait(pulumi, deployed, "dev")
    finally:
        rehearsal_process.release(root, wait=5)
    print_status(deployed.stack, views)
    ours = Path(sys.executable).with_name("tpustack")
    command = (
        "tpustack" if shutil.which("tpustack") else str(ours.relative_to(root) if ours.is_relative_to(root) else ours)
    )
    print(
        "\nTry next:\n"
        f'  eval "$({shlex.quote(command)} env)"       # puts pulumi and tpustack into this shell\n'
        "  tpustack logs\n"
        "  tpustack pull results                    # the trained model\n"
        "  tpustack rehearse --fault preempt@3s     # watch a run resume\n"
        "  pulumi destroy -s dev\n"
        "  tpustack new first --from mnist          # a stack for a real TPU"
    )
    raise exit_for(views)
