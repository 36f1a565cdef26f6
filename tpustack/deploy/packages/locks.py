"""The versions in a project's `uv.lock` or `poetry.lock`."""

import urllib.parse
from dataclasses import dataclass, field
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from tpustack.deploy.packages.project import Project


@dataclass
class Lock:
    name: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    commits: dict[str, str] = field(default_factory=dict)


def read(project: Project, python: str) -> Lock:
    """Only versions and commits are taken, as a lock also records the addresses of its author's index."""
    lock = Lock(next((name for name in ("uv.lock", "poetry.lock") if name in project.code.by_name), ""))
    packages = project.toml(lock.name).get("package", [])
    for package in packages:
        name, source = str(canonicalize_name(package["name"])), package.get("source", {})
        if not _applies(package, python):
            continue
        if url := _git_url(source):
            lock.commits[name] = f"{name}{_extras_of(name, packages)} @ {url}"
        elif "version" in package and ("registry" in source or source.get("type", "legacy") == "legacy"):
            lock.versions[name] = package["version"].partition("+")[0]
    return lock


def _applies(package: dict[str, Any], python: str) -> bool:
    """A lock can hold a package at several versions, each for some platforms."""
    machine = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64", "os_name": "posix"}
    minor = ".".join(python.split(".")[:2])
    machine |= {"python_version": minor, "python_full_version": python}
    poetry = package.get("markers")
    markers = package.get("resolution-markers") or ([poetry] if isinstance(poetry, str) else [])
    return not markers or any("extra" in each or Marker(each).evaluate(machine) for each in markers)


def _git_url(source: dict[str, Any]) -> str | None:
    if "git" in source:
        parts = urllib.parse.urlsplit(source["git"])
        url, commit = parts._replace(query="", fragment="").geturl(), parts.fragment
        folder = urllib.parse.parse_qs(parts.query).get("subdirectory", [""])[0]
    elif source.get("type") == "git" and "://" in source["url"]:
        url, commit, folder = source["url"], source["resolved_reference"], source.get("subdirectory", "")
    else:
        return None
    return f"git+{url}@{commit}" + (f"#subdirectory={folder}" if folder else "")


def _extras_of(name: str, packages: list[dict[str, Any]]) -> str:
    """The commit overrides every requirement of the package, so it must name the extras that they name."""
    lists = [each["dependencies"] for each in packages if isinstance(each.get("dependencies"), list)]
    extras = {extra for needs in lists for need in needs if need["name"] == name for extra in need.get("extra", [])}
    return f"[{','.join(sorted(extras))}]" if extras else ""
