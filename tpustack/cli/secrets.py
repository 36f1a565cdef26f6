from pathlib import Path
from typing import Annotated

import typer

from tpustack.cli.common import StackOption, stack_file
from tpustack.deploy import dotenv_secrets
from tpustack.spec.loading import locate
from tpustack.workspace import connection


def secrets(
    file: Annotated[Path, typer.Argument(help="A file with lines like `HF_TOKEN=...`.")] = Path(".env"),
    stack: StackOption = None,
    all_secret: Annotated[bool, typer.Option("--all", help="Also store the values that do not look secret.")] = False,
) -> None:
    """Give a job the variables of a `.env` file: store the secret ones in Secret Manager, and edit the stack file."""
    located, found = locate(stack_file(stack)), dotenv_secrets.read(file, all_secret)
    # A name of its own for each stack, so that nobody's token replaces a colleague's.
    names = {variable: f"{located.names.base}-{variable}" for variable in found.secret}
    if names and not located.local:
        api = connection.connect(local=False, root=located.file.root).api
        for variable, value in found.secret.items():
            dotenv_secrets.store(api, located.project, names[variable], value)
            print(f"Stored {variable} in Secret Manager as {names[variable]}.")
    dotenv_secrets.add_to_stack_file(located.file, names, found.plain)
    if names:
        print(f"{located.file.path.name} now names these in `secrets`: {', '.join(names)}.")
        print("A rehearsal takes their values from your shell, so export them there.")
    if found.plain:
        print(f"These do not look secret, so their values are now in its `env`: {', '.join(found.plain)}.")
        print("If one of them is secret, run this command again with --all before you commit the file.")
    if found.unused:
        print(f"These are empty or set by tpustack, and were left out: {', '.join(found.unused)}.")
