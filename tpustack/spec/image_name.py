"""The name of a container image, as Docker reads it."""

import ipaddress
import re
from typing import NamedTuple

from tpustack.spec.parsing.values import text

DOCKER_HUB = "docker.io"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(
    r"(?:(?P<registry>localhost|[a-zA-Z0-9][-a-zA-Z0-9]*(?:(?:\.[-a-zA-Z0-9]+)+(?::\d{1,5})?|:\d{1,5}))/)?"
    rf"(?P<path>{_PART}(?:/{_PART})*)(?::(?P<tag>\w[-\w.]{{0,127}}))?(?:@(?P<digest>sha256:[0-9a-f]{{64}}))?",
    re.ASCII,
)
_GCR_LOCATIONS = {"gcr.io": "us", "us.gcr.io": "us", "eu.gcr.io": "europe", "asia.gcr.io": "asia"}
_LONGEST = 500


class Repository(NamedTuple):
    """One of Artifact Registry."""

    project: str
    location: str
    name: str

    @property
    def full_name(self) -> str:
        return f"projects/{self.project}/locations/{self.location}/repositories/{self.name}"


class ImageName(NamedTuple):
    registry: str
    path: str
    version: str  # the digest if there is one, or else the tag

    @classmethod
    def parse(cls, given: str) -> "ImageName":
        if not (match := len(given) <= _LONGEST and _NAME.fullmatch(given)):
            raise ValueError(
                "is not an image's name. Write it as for `docker pull`, like python:3.12 or "
                "us-central1-docker.pkg.dev/PROJECT/REPOSITORY/NAME:TAG, with the path in lower case."
            )
        registry = (match["registry"] or DOCKER_HUB).lower().replace("index.docker.io", DOCKER_HUB)
        is_official = registry == DOCKER_HUB and "/" not in match["path"]
        path = f"library/{match['path']}" if is_official else match["path"]
        return cls(registry, path, match["digest"] or match["tag"] or "latest")

    @property
    def is_on_this_computer(self) -> bool:
        host = self.registry.partition(":")[0]
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"

    @property
    def repository(self) -> Repository | None:
        """Artifact Registry also serves the names of gcr.io. It writes the project example.com:lab with a slash."""
        is_domain_scoped = "." in self.path.partition("/")[0]
        parts = (self.path.replace("/", ":", 1) if is_domain_scoped else self.path).split("/")
        if (match := re.fullmatch(r"([-a-z0-9]+)-docker\.pkg\.dev", self.registry)) and len(parts) > 2:
            return Repository(parts[0], match[1], parts[1])
        if self.registry in _GCR_LOCATIONS and len(parts) > 1:
            return Repository(parts[0], _GCR_LOCATIONS[self.registry], self.registry)
        return None


def read(value: object) -> str:
    """SkyPilot writes `docker:` before a name. That is also an official image, whose tags have no slash or colon."""
    given = re.sub(r"^(docker|https?)://|^docker:(?=.*[/:])(?![^/:]*@)", "", text(value).strip())
    if re.search(r"(^|/)Dockerfile$|^[.~/]", given):
        raise ValueError("is a path, and tpustack builds no image. Build it, push it to a registry, and give its name.")
    ImageName.parse(given)
    return given
