import shlex
from pathlib import Path

from tpustack.spec.parsing import stackfile
from tpustack.workspace import pulumi_cli


def env() -> None:
    """Make plain `pulumi` work in this shell: `eval "$(tpustack env)"`."""
    root = stackfile.find_root(Path.cwd())
    pulumi = pulumi_cli.Pulumi(root)
    if pulumi.keeps_state_here and "dev" in stackfile.stack_names(root) and not pulumi.selected():
        pulumi.quietly("stack", "select", "--create", "--stack", "dev")
    for name, value in pulumi_cli.environment(root).items():
        print(f"export {name}={shlex.quote(value)}")
