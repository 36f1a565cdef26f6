import shlex
from pathlib import Path

from tpustack.spec.loading import locate
from tpustack.spec.parsing import stackfile
from tpustack.spec.problems import BadInput
from tpustack.workspace import pulumi_cli


def env() -> None:
    """Make plain `pulumi` work in this shell: `eval "$(tpustack env)"`."""
    root = stackfile.find_root(Path.cwd())
    pulumi = pulumi_cli.Pulumi(root)
    if pulumi.keeps_state_here and "dev" in stackfile.stack_names(root) and not pulumi.selected():
        pulumi.quietly("stack", "select", "--create", "--stack", "dev")
    variables = pulumi_cli.environment(root)
    if pulumi_cli.deployed_here(root) or (not pulumi.keeps_state_here and _has_real_stack(root)):
        # `destroy` and `refresh` do not run the program, so Pulumi must fetch the provider that the state names.
        variables[pulumi_cli.NO_DOWNLOADS] = "false"
    for name, value in variables.items():
        print(f"export {name}={shlex.quote(value)}")


def _has_real_stack(root: Path) -> bool:
    for name in stackfile.stack_names(root):
        try:
            if not locate(stackfile.read_stack(root, name)).local:
                return True
        except BadInput:  # a file with a mistake may still have resources
            return True
    return False
