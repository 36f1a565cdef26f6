"""Reading `https://` inputs. This computer copies each to the bucket once, so no host pays for it through NAT."""

import tempfile
import urllib.parse
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import requests

from tpustack.cloud import transfer
from tpustack.cloud.api import ApiError
from tpustack.record import data_version
from tpustack.spec.problems import BadInput
from tpustack.workspace.progress import Progress, Say
from tpustack.workspace.transport import SessionResponse, SessionTransport


@dataclass(frozen=True)
class WebFile:
    url: str
    size: int | None  # None if the server does not say
    sha256: str | None
    version: str | None

    @property
    def name(self) -> str:
        path = urllib.parse.unquote(urllib.parse.urlsplit(self.url).path)
        name = path.rstrip("/").rpartition("/")[2]
        return "download" if name in ("", ".", "..") else name

    def open(self, say: Say) -> IO[bytes]:
        """Download and check the file. Its temporary copy is gone when it is closed."""
        shown = self.url.partition("?")[0]
        try:
            with tempfile.TemporaryDirectory() as scratch:
                target = Path(scratch, "download")
                progress = Progress(say, f"Fetching {self.name}", self.size)
                checksum = ("sha256", self.sha256) if self.sha256 else None
                transfer.fetch(lambda headers: _get(self.url, headers), target, self.size, checksum, progress)
                if self.version and find(self.url, None, with_version=True).version != self.version:
                    raise BadInput(f"{shown} changed while it was fetched. Run `pulumi up` again.")
                return target.open("rb")
        except transfer.Damaged as error:
            raise BadInput(f"{shown} is not the expected file: the {error}. Check its address and `sha256`.") from None
        except (ApiError, OSError, ValueError) as error:
            raise BadInput(f"{shown} could not be fetched: {error}. Run `pulumi up` again.") from None


def find(url: str, sha256: str | None, with_version: bool) -> WebFile:
    """Reads at most the start of the file. Raises ValueError."""
    try:  # not HEAD, which signed URLs refuse
        with _get(url, {}) as answer:
            size, kind = answer.length, answer.headers.get("Content-Type", "").lower()
            version = data_version.of_download(answer) if with_version else None
    except ApiError as error:
        raise ValueError(f"cannot be fetched: {error}. Check the address.") from None
    if kind.startswith("text/html") and not url.partition("?")[0].endswith((".html", ".htm")):
        raise ValueError("is a web page, not a file. Use the link that downloads the file itself.")
    return WebFile(url, size, sha256, version)


def _get(url: str, headers: dict[str, str]) -> SessionResponse:
    return SessionTransport(requests.Session())("GET", url, {"User-Agent": "tpustack", **headers})
