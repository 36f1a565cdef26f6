"""The files that `tpustack init --github` writes: two workflows, and the tpustack that they install."""

import json
import re
import subprocess
import tempfile
import urllib.parse
from importlib import metadata, resources
from pathlib import Path

from tpustack.review import history
from tpustack.spec.problems import BadInput

NAMES = ("tpustack-review.yml", "tpustack-comment.yml")
PIN = ".github/tpustack"
_HEADER = "# The tpustack that reviews pull requests. Keep it the version that you deploy with.\n"
_ADVICE = "Give --source a `git+https://HOST/ORG/REPO@COMMIT`, or the path of a wheel."


def files(folder: Path, source: str | None) -> dict[Path, bytes]:
    """They go to the top of the repository. tpustack is on no package index, so it is never installed by name."""
    top = history.top_of(folder) or folder
    made = {top / ".github/workflows" / name: (resources.files(__package__) / name).read_bytes() for name in NAMES}
    for path, content in made.items():
        if path.exists() and path.read_bytes().splitlines() != content.splitlines():
            raise BadInput(f"{path} differs from tpustack's version. Remove it and try again. Nothing was written.")
    source = (source or _installed_from()).strip()
    if re.match(r"[\w+]+://|\w+@", source):
        requirement = f"tpustack @ {_public(source)}"
    else:
        name, content = _wheel(Path(source).expanduser())
        made[top / PIN / name], requirement = content, f"./{PIN}/{name}"
    return made | {top / PIN / "requirements.txt": f"{_HEADER}{requirement}\n".encode()}


def write(made: dict[Path, bytes]) -> None:
    for path, content in made.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    for earlier in {wheel for path in made for wheel in path.parent.glob("tpustack-*.whl")} - made.keys():
        earlier.unlink()


def _installed_from() -> str:
    """An address or a path, from what the installer recorded (PEP 610)."""
    origin = json.loads(metadata.distribution("tpustack").read_text("direct_url.json") or "{}")
    if not (url := origin.get("url")):
        raise BadInput(f"This tpustack does not record where it was installed from. {_ADVICE}")
    if url.startswith("file:"):
        return urllib.parse.unquote(urllib.parse.urlsplit(url).path)
    vcs = origin.get("vcs_info")
    return f"{vcs['vcs']}+{url}@{vcs['commit_id']}" if vcs else url


def _public(url: str) -> str:
    if not re.fullmatch(r"(git\+)?https://[\w.:-]+/[\w.~/@%+#=&-]+", url, re.ASCII):
        raise BadInput(f"A workflow cannot install tpustack from an address that needs a key or a password. {_ADVICE}")
    if not url.startswith("git+") and not re.search(r"\.(whl|zip|tar\.gz)(#.*)?$", url):
        return f"git+{url}"  # a repository's address, as people copy it
    return url


def _wheel(source: Path) -> tuple[str, bytes]:
    """A workflow cannot reach a folder on this computer, so the repository gets a wheel of it."""
    if re.fullmatch(r"tpustack-[\w.+-]+\.whl", source.name) and source.is_file():
        return source.name, source.read_bytes()
    if not source.exists():
        raise BadInput(f"tpustack should be installed from {source}, which is not there. {_ADVICE}")
    import uv

    with tempfile.TemporaryDirectory() as folder:
        command = [uv.find_uv_bin(), "build", "--quiet", "--wheel", "--out-dir", folder, str(source.resolve())]
        done = subprocess.run(command, capture_output=True, text=True)
        for wheel in Path(folder).glob("tpustack-*.whl"):
            return wheel.name, wheel.read_bytes()
    raise BadInput(f"{source} gave no wheel of tpustack. {_ADVICE} {done.stderr.strip()}".strip())
