import os
from pathlib import Path
from typing import Annotated

import typer

from tpustack.cli.common import examples
from tpustack.review import workflows
from tpustack.spec.names import slug
from tpustack.spec.problems import BadInput
from tpustack.workspace import pulumi_cli

PROGRAM = '''\
"""The Pulumi program. What it declares is in the stack's file, Pulumi.<stack>.yaml."""

from tpustack.components.program import main

main()
'''


GITHUB_HELP = "Also write the workflows that review pull requests; in an existing project, only those."
SOURCE_HELP = (
    "Where the workflows get tpustack: a `git+https://...@COMMIT` or a wheel. By default, where this one came from."
)


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    github: Annotated[bool, typer.Option("--github", help=GITHUB_HELP)] = False,
    source: Annotated[str | None, typer.Option(help=SOURCE_HELP)] = None,
) -> None:
    """Start a project, with a `dev` stack that needs no cloud account."""
    if source and not github:
        raise BadInput("--source is only for the workflows. Add --github, or leave it out.")
    files = {} if github and (folder / "Pulumi.yaml").exists() else _project_files(folder)
    for_github = workflows.files(folder.resolve(), source) if github else {}
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(content)
    if files:
        print(f"Wrote {', '.join(files)} in {folder}. Next, run `tpustack demo` there.")
    if github:
        workflows.write(for_github)
        print(f"Wrote {', '.join(map(os.path.relpath, for_github))}.")
        print("Merge them into the default branch, and each pull request gets a review.")


def _project_files(folder: Path) -> dict[str, str]:
    files = {
        "Pulumi.yaml": pulumi_cli.PROJECT_FILE.format(name=f'"{slug(folder.resolve().name, 60)}"'),
        "Pulumi.dev.yaml": examples()["dev"].read_text() + pulumi_cli.EMPTY_PASSPHRASE,
        "__main__.py": PROGRAM,
    }
    if taken := [name for name in files if (folder / name).exists()]:
        raise BadInput(f"{folder} already has {', '.join(taken)}. Choose another folder; nothing was written.")
    return files
