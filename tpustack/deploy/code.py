"""The job's code: the user's folder or repository, and a built-in's own files."""

import atexit
import gzip
import heapq
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tpustack.deploy import bundles, file_tree
from tpustack.deploy.file_tree import File
from tpustack.record.buckets import CODE
from tpustack.spec.builtins import BUILTINS
from tpustack.spec.experiment import Experiment
from tpustack.spec.problems import InvalidSetting
from tpustack.spec.settings import Git
from tpustack.workspace import folders
from tpustack.workspace.progress import Say, format_size

MOST_BYTES, MOST_FILES = 250_000_000, 20_000
PLOT_MARK = "Drawn by tpustack plot"
# Stack files, and the credentials that Google's sign-in action leaves in a workflow's checkout.
_NOT_CODE = re.compile(r"(.*/)?(Pulumi(\.[^/]*)?\.ya?ml|gha-creds-\w+\.json)")


@dataclass(frozen=True)
class Code:
    files: list[File]
    own: str | None  # a digest of the user's files. A built-in's are left out, so that an upgrade keeps a run's id.
    name: str | None  # in the results bucket
    folder: Path | None

    def pack(self, target: IO[bytes]) -> None:
        with gzip.GzipFile("", "wb", 6, target, mtime=0) as packed, tarfile.open(fileobj=packed, mode="w|") as tar:
            for file in self.files:
                member = tarfile.TarInfo(file.name)
                member.size, member.mode = file.size, 0o755 if _executable(file) else 0o644
                with file.open() as content:
                    tar.addfile(member, content)

    def framework(self) -> str | None:
        """The one framework that the code's requirements name, if it is just one."""
        listed = [file.path for file in self.files if file.name in ("requirements.txt", "pyproject.toml")]
        text = "\n".join(path.read_text("utf-8-sig", "replace") for path in listed)
        named = set(re.findall(r"""(?:^\s*|["'])(jax|tensorflow|torch)(?=[\s"'\[=<>~;]|$)""", text.lower(), re.M))
        return named.pop() if len(named) == 1 else None


def gather(experiment: Experiment, say: Say) -> Code:
    settings = experiment.settings
    key, shown = ("git", settings.git.url) if settings.git else ("workdir", settings.workdir)
    folder = _fetch(settings.git, experiment.file.root, say) if settings.git else experiment.workdir
    try:
        own = _own_files(folder, experiment, key, shown) if folder else []
        sums = file_tree.checksums(own, say, experiment.workdir)
    except OSError as error:
        raise InvalidSetting(key, shown, f"cannot be read: {error}. Fix that, or list it in .tpustackignore.") from None
    own_digest = file_tree.digest([(file.name, sums[file.name], _executable(file)) for file in own]) if folder else None
    ours = _builtin_files(settings.workload) if settings.workload else []
    if ours and any(file.name.startswith("workloads/") for file in own):
        raise InvalidSetting(key, shown, "has a folder `workloads`, which the built-in needs. Rename it, or ignore it.")
    name = f"{CODE}{file_tree.digest([own_digest, file_tree.checksums(ours, say)])}.tar.gz" if own or ours else None
    return Code(own + ours, own_digest, name, folder)


def local_files(experiment: Experiment) -> list[Path]:
    """The files of `workdir` that are the job's code. Raises InvalidSetting or OSError."""
    folder = experiment.workdir
    found = _own_files(folder, experiment, "workdir", experiment.settings.workdir) if folder else []
    return [file.path for file in found]


def _executable(file: File) -> bool:
    return bool(file.status.st_mode & 0o100)


def _own_files(folder: Path, experiment: Experiment, key: str, shown: object) -> list[File]:
    # What a repository tracks is wanted even where its .gitignore matches.
    ignore_files = file_tree.IGNORE_FILES[1:] if key == "git" else file_tree.IGNORE_FILES
    files = []
    for file in file_tree.walk(folder, ignore_files, [experiment.file.path, *experiment.local_inputs.values()]):
        if not (_NOT_CODE.fullmatch(file.name) or _is_our_plot(file)):
            files.append(file)
        if len(files) > MOST_FILES:
            break
    total = sum(file.size for file in files)
    if total > MOST_BYTES or len(files) > MOST_FILES:
        largest = ", ".join(
            f"{file.name} ({format_size(file.size)})" for file in heapq.nlargest(5, files, lambda f: f.size)
        )
        found = (
            f"over {MOST_FILES:,} files"
            if len(files) > MOST_FILES
            else f"{format_size(total)}, over {format_size(MOST_BYTES)}"
        )
        advice = "List what the job does not need in .tpustackignore, and give data as `data`."
        raise InvalidSetting(key, shown, f"holds {found}. The largest: {largest}. {advice}")
    return files


def _is_our_plot(file: File) -> bool:
    """Looking at a live run's curves must not make the next `pulumi up` end it."""
    if not file.name.lower().endswith((".png", ".svg")):
        return False
    with file.open() as content:
        return PLOT_MARK.encode() in content.read(2048)


def _builtin_files(workload: str) -> list[File]:
    folder = bundles.PACKAGE / "workloads"
    others = [folder / name for name in BUILTINS if name != workload]
    return [File(f"workloads/{file.name}", file.path, file.status) for file in file_tree.walk(folder, left_out=others)]


def _fetch(git: Git, root: Path, say: Say) -> Path:
    say(f"Fetching {git.url} at {git.ref}")
    clone = Path(tempfile.mkdtemp(prefix="git-", dir=folders.cache()))
    atexit.register(shutil.rmtree, clone, ignore_errors=True)
    nearby = root / Path(git.url).expanduser()
    url = str(nearby) if nearby.exists() else git.url

    def run(*arguments: str) -> subprocess.CompletedProcess[str]:
        env = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
        command = ["git", "-c", "core.autocrlf=false", *arguments]
        try:
            return subprocess.run(command, cwd=clone, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        except FileNotFoundError:
            raise InvalidSetting("git", git.url, "needs git on this computer. Install it, or use workdir.") from None

    run("init", "-q")
    run("remote", "add", "--", "origin", url)
    wanted = "FETCH_HEAD"
    if run("fetch", "-q", "--depth=1", "--", "origin", git.ref).returncode:
        # A server does not resolve a shortened commit id, so that takes the whole history.
        wanted = git.ref if re.fullmatch("[0-9a-f]{4,40}", git.ref) else ""
        if (reached := run("fetch", "-q", "origin") if wanted else run("ls-remote", "origin", "HEAD")).returncode:
            why = (reached.stderr.strip().splitlines() or ["git failed"])[0]
            raise InvalidSetting(
                "git.url", git.url, f"cannot be fetched: {why}. Check that `git clone` works with it here."
            )
    if not wanted or run("checkout", "-q", "--detach", wanted).returncode:
        raise InvalidSetting("git.ref", git.ref, f"is not a branch, tag or commit of {git.url}. See `git ls-remote`.")
    if (modules := run("submodule", "update", "-q", "--init", "--recursive", "--depth=1")).returncode:
        raise InvalidSetting("git.url", git.url, f"has a submodule that cannot be fetched: {modules.stderr.strip()}")
    folder = (clone / (git.subdir or "").strip("/")).resolve()
    if not folder.is_dir() or not folder.is_relative_to(clone.resolve()):
        raise InvalidSetting("git.subdir", git.subdir, f"is not a folder of {git.url} at {git.ref}. Correct it.")
    return folder
