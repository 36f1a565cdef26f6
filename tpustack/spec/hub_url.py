"""The parts of an `hf://` input: a model or a data set on the Hugging Face Hub."""

import re
import urllib.parse
from dataclasses import dataclass

_NAME = r"[A-Za-z0-9_][A-Za-z0-9._-]{0,95}"
_URL = re.compile(
    rf"hf://(?:(?P<kind>datasets|models)/)?(?P<repository>(?!datasets/|spaces/){_NAME}/{_NAME})"
    r"(?:@(?P<revision>refs/(?:pr|convert)/\w+|[^/@\s]+))?(?:/(?P<path>[^*]*))?"
)


@dataclass(frozen=True)
class HubUrl:
    kind: str  # model or dataset
    repository: str
    revision: str | None
    path: str

    @classmethod
    def parse(cls, url: str) -> "HubUrl":
        if not (match := _URL.fullmatch(url)) or ".." in url:
            raise ValueError(
                "is not a model or a data set. Write it like hf://OWNER/MODEL or hf://datasets/OWNER/NAME, "
                "optionally followed by @REVISION and /PATH. Wildcards are not expanded."
            )
        kind = "dataset" if match["kind"] == "datasets" else "model"
        revision = match["revision"] and urllib.parse.unquote(match["revision"])
        return cls(kind, match["repository"], revision, (match["path"] or "").strip("/"))

    @property
    def names_a_commit(self) -> bool:
        return bool(re.fullmatch(r"[0-9a-f]{40}", self.revision or ""))

    @property
    def page(self) -> str:
        return f"https://huggingface.co/{'datasets/' if self.kind == 'dataset' else ''}{self.repository}"
