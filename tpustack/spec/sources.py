"""Where an input comes from."""

import re
import urllib.parse
from importlib import resources
from pathlib import Path

from tpustack.spec.hub_url import HubUrl
from tpustack.spec.parsing.values import text
from tpustack.spec.problems import suggest

LOCAL = "local"
SCHEMES = ("gs", "s3", "hf", "https", "stack", "stage", "sample")
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def examples_folder() -> Path:
    return Path(str(resources.files("tpustack"))) / "examples"


def samples() -> dict[str, Path]:
    return {path.name: path for path in sorted((examples_folder() / "samples").iterdir()) if path.is_dir()}


def parse_url(value: object) -> str:
    given = text(value).strip().strip("“”‘’")
    match = re.fullmatch(r"([A-Za-z][A-Za-z0-9+]*)://(.*)", given, re.S)
    if not match:
        if not given or re.match(r"(gs|s3|hf|https?|stage):", given, re.I):
            raise ValueError("is not a path or a URL. Write it like ./data or gs://bucket/folder.")
        return given
    scheme, rest = match[1].lower(), match[2]
    if scheme == "file":
        return urllib.parse.unquote(rest)
    if scheme == "http" and urllib.parse.urlsplit(given).hostname not in _LOOPBACK:
        raise ValueError("is not encrypted, so it could be changed on the way. Use https://.")
    if scheme not in (*SCHEMES, "http"):
        raise ValueError(f"has an unknown scheme. Use a local path, or one of {'://, '.join(SCHEMES)}://.")
    if not rest.strip("/"):
        raise ValueError("names nothing. Add a name after the slashes.")
    if scheme.startswith("http") and "@" in rest.split("/")[0]:
        raise ValueError("contains a password, which would be stored. Fetch the file in `setup`, with `secrets`.")
    if scheme in ("gs", "s3") and not re.fullmatch(r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9](/[^*]*)?", rest):
        raise ValueError("is not a bucket and a folder. Use a lower-case bucket name, and no wildcards.")
    if scheme == "hf":
        HubUrl.parse(f"hf://{rest}")
    if scheme == "sample" and rest not in samples():
        raise ValueError(f"is not a sample that ships with tpustack. {suggest(rest, samples())}")
    return f"{scheme}://{rest}"


def scheme_of(url: str) -> str:
    scheme, separator, _ = url.partition("://")
    return LOCAL if not separator else "https" if scheme == "http" else scheme


def stage_of(url: str) -> tuple[str, str]:
    """The stage that a `stage://` URL names, and the path within its results."""
    stage, _, within = url.removeprefix("stage://").strip("/").partition("/")
    return stage, within


def local_path(url: str, root: Path) -> Path | None:
    """The file or folder on this computer that a URL means, if any."""
    if scheme_of(url) == "sample":
        return samples()[url.removeprefix("sample://")]
    return root / Path(url).expanduser() if scheme_of(url) == LOCAL else None
