"""Refuses requirements that this computer can reach and a machine cannot. Each function raises InvalidSetting."""

import contextlib
import os
import re
import subprocess
import tempfile
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path

from tpustack.cloud import parallel
from tpustack.cloud.api import TIMEOUT_SECONDS, ApiError, send
from tpustack.deploy.packages.project import PYPROJECT, REQUIREMENTS, Project
from tpustack.record import job_variables
from tpustack.record.plan import Job
from tpustack.spec import tokens
from tpustack.spec.problems import InvalidSetting

# The persistent disk is the only place outside the upload where a machine can have a package.
_ABSOLUTE = re.compile(r"(^(-[efirc]|--[a-z-]+)?[ =]*|@ *|file:(//(localhost)?)?)(/(?!/|mnt/disks/)|~/|[A-Z]:[\\/])")
_GIT_URL = re.compile(r"git\+(\w+://(?:[^/\s]*@)?[^@#?\s]+)")
_NEEDS_SIGN_IN = re.compile(r"could not read (Username|Password)|Authentication failed")
_LOCAL_INDEXES = ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
_WITH_A_TOKEN = (
    f"List it in {REQUIREMENTS} like `NAME @ git+https://USER:${{GIT_TOKEN}}@HOST/PATH`, and give GIT_TOKEN in "
    "`secrets`. You can also add it to the code as a submodule."
)


def check_files(project: Project, job: Job) -> None:
    """What the project's own files show."""
    for file, line in project.locations():
        if tokens.holds_one(line):
            advice = f"In {REQUIREMENTS}, write ${{NAME}} in its place, and give NAME in `secrets`."
            raise InvalidSetting(file, line, f"holds a token or a password, which would be uploaded. {advice}")
        if _ABSOLUTE.search(line):
            advice = "Move it into the uploaded folder, and name it like ./folder."
            raise InvalidSetting(file, line, f"names a path that only this computer has. {advice}")
        for name in re.findall(r"\$\{(\w+)\}", line):
            if name not in ("PROJECT_ROOT", *job.env, *job.secrets) and not job_variables.RESERVED.fullmatch(name):
                raise InvalidSetting(
                    file, line, f"needs {name}, which the machine lacks. Add it to `secrets` or `env`."
                )


def check_access(project: Project, job: Job, requirements: Iterable[str]) -> None:
    """Asks each repository and index without this computer's credentials. No answer is no refusal."""
    variables = [*job.env, *job.secrets]
    urls = sorted({url for line in requirements for url in _GIT_URL.findall(line) if "${" not in url})
    if not any(name.startswith(("GIT_CONFIG", "GIT_SSH", "GIT_ASKPASS")) for name in variables):
        for url, is_private in zip(urls, parallel.each(_is_private_repository, urls), strict=True):
            if is_private:
                message = f"needs credentials that the machine does not have. {_WITH_A_TOKEN}"
                raise InvalidSetting(_file_of(project), url, message)
    for name, url in project.indexes.items():
        prefix = f"UV_INDEX_{re.sub('[^A-Z0-9]', '_', name.upper())}_"
        if not any(each.startswith(prefix) for each in variables) and _is_private_index(url):
            advice = f"Give {prefix}USERNAME in `env`, and {prefix}PASSWORD in `secrets`."
            if name == url:
                advice = "Write it like https://USER:${INDEX_TOKEN}@HOST/PATH, and give INDEX_TOKEN in `secrets`."
            raise InvalidSetting(_file_of(project), url, f"needs credentials that the machine does not have. {advice}")


def check_origins(project: Project, job: Job, origins: Mapping[str, str]) -> None:
    """`origins` has each package's index. One that also serves pip is taken for a mirror of the public index."""
    only_here = " ".join([*(os.environ.get(name, "") for name in _LOCAL_INDEXES), _own_uv_settings()])
    for package, url in origins.items():
        if url != origins.get("pip") and _place(url) in only_here and not _reaches_the_machine(project, job, url):
            message = (
                f"needs {package} from {url}, which only this computer's settings for uv name, so the machine would "
                f"ask the public index for it. Add `--extra-index-url {url}` to {REQUIREMENTS}."
            )
            raise InvalidSetting(_file_of(project), None, message)


def check_unknown_origins(project: Project, job: Job, why: str) -> None:
    """Without a resolution, any package may be one from an index that only this computer adds."""
    for url in _added_indexes() if project.named else ():
        if not _reaches_the_machine(project, job, url):
            message = (
                f"could not be checked ({why}). This computer's settings for uv add the index {url}, and the machine "
                f"would ask the public index for its packages. Add `--extra-index-url {url}` to {REQUIREMENTS}, or "
                "remove that index from the settings."
            )
            raise InvalidSetting(_file_of(project), None, message)


def _own_uv_settings() -> str:
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "uv/uv.toml")
    return settings.read_text(errors="replace") if settings.is_file() else ""


def _added_indexes() -> list[str]:
    """Not the default one, which stands for the public index."""
    found = re.findall(r"\w+://\S+", " ".join(os.environ.get(name, "") for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL")))
    with contextlib.suppress(tomllib.TOMLDecodeError):
        settings = tomllib.loads(_own_uv_settings())
        found += settings.get("extra-index-url", [])
        found += (each["url"] for each in settings.get("index", []) if not each.keys() & {"default", "explicit"})
    return found


def _reaches_the_machine(project: Project, job: Job, url: str) -> bool:
    named = " ".join([*job.env.values(), *(line for _, line in project.locations()), "pypi.org/simple"])
    return _place(url) in named or any(name in job.secrets for name in _LOCAL_INDEXES)


def _place(url: str) -> str:
    return re.sub(r"^\w+://([^/]*@)?", "", url).rstrip("/")


def _file_of(project: Project) -> str:
    return " or ".join(name for name in (REQUIREMENTS, PYPROJECT) if name in project.code.by_name)


def _is_private_repository(url: str) -> bool:
    if not url.startswith("http"):
        return url.startswith("ssh")
    kept = {name: value for name, value in os.environ.items() if re.fullmatch(r"(?i)PATH|\w+_proxy|\w*SSL_\w+", name)}
    with tempfile.TemporaryDirectory() as home, contextlib.suppress(FileNotFoundError, subprocess.TimeoutExpired):
        env = {**kept, "HOME": home, "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
        command = ["git", "ls-remote", url, "HEAD"]
        done = subprocess.run(command, cwd=home, env=env, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        return bool(_NEEDS_SIGN_IN.search(done.stderr))
    return False


def _is_private_index(url: str) -> bool:
    """Public indexes also answer 403, for a package that they lack."""
    if not url.startswith("http") or "@" in url or "${" in url:
        return False
    try:
        with send("GET", f"{url.rstrip('/')}/pip/", {"User-Agent": "tpustack"}):
            return False
    except ApiError as error:
        return error.status == 401
