"""The Pulumi CLI, and the environment that it needs."""

import asyncio
import contextlib
import fcntl
import functools
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from tpustack.spec.parsing.stackfile import read_yaml
from tpustack.spec.problems import BadInput
from tpustack.workspace import folders

PULUMI = "3.125.0"  # the one on conda-forge; any later one on PATH will do
STAND_IN_VERSION, STAND_IN_TOKEN = "0.0.1-local", "tpustack-rehearsal"
NO_DOWNLOADS = "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION"
LENIENT = "TPUSTACK_LENIENT"  # lets a preview, and never an update, do without data that this computer lacks
# Pulumi adds this line to a stack file that lacks it. It only lets Pulumi recognise the empty passphrase.
EMPTY_PASSPHRASE = "encryptionsalt: v1:O2rTPIQe0Tw=:v1:OPStE9B7pF5Oy8C1:PKu/tnVeUwUVjVQhODg001RQ5eomYQ==\n"
_CHATTER = re.compile(r"^@ \w+\.+$| creating \(\d+s\)")

PROJECT_FILE = f"""\
name: {{name}}
runtime: python
main: __main__.py
description: Experiments on Cloud TPUs, one stack file each
config:
  pulumi:disable-default-providers: [gcp]
plugins:
  providers:
    # The stand-in for Google Cloud. Only a `target: local` stack asks for this version; `tpustack env` writes it.
    - name: gcp
      version: {STAND_IN_VERSION}
      path: .tpustack/plugin
"""


def pulumi_binary() -> Path:
    if found := shutil.which("pulumi"):
        return Path(found)
    prefix = folders.cache() / f"pulumi-{PULUMI}"
    with (folders.cache() / "pulumi.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "cli" / "pulumi").exists():
            print(f"Installing the Pulumi CLI {PULUMI} from conda-forge...", file=sys.stderr)
            asyncio.run(_install(prefix))
    return prefix / "cli" / "pulumi"


async def _install(prefix: Path) -> None:
    import rattler

    packages = folders.cache() / "conda"
    try:
        wanted = [f"pulumi-core=={PULUMI}", f"pulumi-sdk-python=={PULUMI}"]
        gateway = rattler.Gateway(cache_dir=packages / "index")
        solved = await rattler.solve(["conda-forge"], wanted, gateway, virtual_packages=rattler.VirtualPackage.detect())
        # The programs are static, and use our Python: conda's own Python is not needed.
        ours = [record for record in solved if record.name.normalized.startswith("pulumi")]
        await rattler.install(ours, prefix, cache_dir=packages, show_progress=False)
    except Exception as error:
        raise BadInput(f"The Pulumi CLI could not be installed ({error}). Put your own `pulumi` on PATH.") from None
    (prefix / "bin").rename(prefix / "cli")  # marks it complete


def chosen_backend(root: Path) -> str | None:
    """Where the user keeps Pulumi's state, unless it is in `.tpustack/`: by the shell's word, or else Pulumi.yaml's."""
    return _users_own("PULUMI_BACKEND_URL") or _project_backend(root)


def _users_own(variable: str) -> str | None:
    """What an earlier `tpustack env` set for another project is not the user's choice."""
    value = os.environ.get(variable)
    return value if value and "/.tpustack/" not in value else None


def _project_backend(root: Path) -> str | None:
    backend = read_yaml(root / "Pulumi.yaml").get("backend") if (root / "Pulumi.yaml").exists() else None
    if backend and not (isinstance(backend, dict) and isinstance(backend.get("url"), str) and backend["url"]):
        raise BadInput("Pulumi.yaml has a backend with no url. Write it like `backend: {url: gs://my-state}`.")
    return backend["url"] if backend else None


def environment(root: Path, isolated: bool = False) -> dict[str, str]:
    """What plain `pulumi` needs in this project. Unless `isolated`, the user's own Pulumi settings are kept."""
    state = folders.private(root) / "state"
    state.mkdir(exist_ok=True)
    _write_plugin(root)
    ours = {
        "PULUMI_BACKEND_URL": f"{state.as_uri()}?metadata=skip",  # its sidecar files are not written atomically
        "PULUMI_CONFIG_PASSPHRASE": "",  # tpustack puts no secret into Pulumi's state
        "PULUMI_HOME": str(folders.cache() / "pulumi-home"),
    }
    if not isolated:
        if _project_backend(root):
            ours["PULUMI_BACKEND_URL"] = ""  # Pulumi then reads it from the file, and it cannot stray to other projects
            _warn_of_stranded_stacks(state)
        ours |= {name: value for name in ours if (value := _users_own(name))}
        if "PULUMI_CONFIG_PASSPHRASE_FILE" in os.environ:
            del ours["PULUMI_CONFIG_PASSPHRASE"]
    first = [str(Path(sys.executable).parent), str(pulumi_binary().parent)]
    return ours | {
        "PATH": os.pathsep.join(dict.fromkeys([*first, *os.environ.get("PATH", "").split(os.pathsep)])),
        "PULUMI_PYTHON_CMD": sys.executable,
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        NO_DOWNLOADS: "true",  # or every rehearsal would fetch Google's provider; a `gcp` stack installs it itself
    }


@functools.cache
def _warn_of_stranded_stacks(state: Path) -> None:
    for file in sorted(state.glob(".pulumi/stacks/*/*.json")):
        if re.search(rb'"target":\s*"gcp"', file.read_bytes()):
            print(
                f"Pulumi.yaml names a backend, but the stack {file.stem} still has resources in {state}. Move it: "
                "see docs/teams.md.",
                file=sys.stderr,
            )


def _write_plugin(root: Path) -> None:
    """Kept off PATH, where Pulumi would prefer it to the real provider."""
    plugin = folders.private(root) / "plugin" / "pulumi-resource-gcp"
    script = (
        f"#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m tpustack.rehearsal.provider {shlex.quote(str(root))}\n"
    )
    if not plugin.exists() or plugin.read_text() != script:
        plugin.parent.mkdir(exist_ok=True)
        plugin.write_text(script)
        plugin.chmod(0o755)


class Pulumi:
    """The CLI, in one project."""

    def __init__(self, root: Path, isolated: bool = False) -> None:
        self.root = root
        scratch = folders.private(root) / "tmp"  # Pulumi leaves log files there
        scratch.mkdir(exist_ok=True)
        self.env = {**os.environ, **environment(root, isolated), "TMPDIR": str(scratch)}

    def quietly(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = ["pulumi", "--non-interactive", *arguments]
        return subprocess.run(command, cwd=self.root, env=self.env, capture_output=True, text=True)

    @property
    def keeps_state_here(self) -> bool:
        return "/.tpustack/" in self.env["PULUMI_BACKEND_URL"]

    def select(self, stack: str) -> None:
        done = self.quietly("stack", "select", "--create", "--stack", stack)
        if done.returncode:
            raise BadInput(f"Pulumi cannot open the stack {stack}: {done.stderr.strip()}")

    def stacks(self) -> dict[str, int]:
        """This project's stacks in the state, and how many resources each has."""
        done = self.quietly("stack", "ls", "--json")
        if done.returncode:
            raise BadInput(f"Pulumi cannot read its state: {done.stderr.strip()}")
        return {each["name"].rpartition("/")[2]: each.get("resourceCount", 0) for each in json.loads(done.stdout)}

    def selected(self) -> str | None:
        done = self.quietly("stack", "--show-name")
        return done.stdout.strip().rpartition("/")[2] if done.returncode == 0 else None

    def up(self, stack: str) -> int:
        """Run `pulumi up`. Its output goes to standard error."""
        command = ["pulumi", "up", "--yes", "--skip-preview", "--non-interactive", "--stack", stack]
        process = psutil.Popen(
            command, cwd=self.root, env=self.env, stdout=subprocess.PIPE, text=True, errors="replace"
        )
        try:
            for line in process.stdout:
                if not _CHATTER.search(line):
                    print(re.sub(r"^.{4}pulumi:pulumi:Stack \S+ running ", "    ", line), end="", file=sys.stderr)
            return process.wait()
        finally:
            if (
                process.poll() is None
            ):  # we were interrupted: let it release the stack's lock, then take its plugins too
                family = [process, *process.children(recursive=True)]
                process.send_signal(signal.SIGINT)
                for each in psutil.wait_procs(family, timeout=5)[1]:
                    with contextlib.suppress(psutil.Error):
                        each.kill()
