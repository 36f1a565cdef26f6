"""Which Python a job gets."""

import re
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from tpustack.deploy.packages import poetry
from tpustack.deploy.packages.project import PYPROJECT, Project
from tpustack.spec.problems import InvalidSetting

_BY_PREFERENCE = ("3.11", "3.12", "3.10", "3.13", "3.14", "3.9", "3.8")
_MOST_TRIED = 3


class Choice(NamedTuple):
    versions: list[str]  # in order: a later one is tried only if a package rules out those before it
    warnings: list[str]


def newest_patch(version: str) -> str:
    """A machine gets the newest patch of a release, and uv would otherwise resolve for the first."""
    return version if version.count(".") > 1 else f"{version}.99"


def choose(project: Project, fixed: str | None, default: str) -> Choice:
    """`fixed` is the stack's `python`, or a built-in's. It overrides `.python-version`."""
    required, warnings = _required(project), []
    lines = [line.strip() for line in project.code.text(".python-version").splitlines()]
    pinned = next((line for line in lines if line and not line.startswith("#")), "")
    match = re.fullmatch(r"(?:c?python[-@]?)?(3\.(?:[89]|[1-9]\d))(?:\.\d+)?", pinned)
    if pinned and not match:
        warnings.append(f".python-version is not used, as {pinned[:40]!r} is not a Python of 3.8 or later.")
    elif match and fixed and not f"{fixed}.".startswith(f"{match[1]}."):
        warnings.append(f".python-version asks for {pinned}, but this stack runs on Python {fixed}.")
    if chosen := fixed or (match and match[1]):
        if newest_patch(chosen) not in required and (exact := _patch_within(chosen, required)):
            chosen = exact
        elif newest_patch(chosen) not in required:
            warnings.append(f"{PYPROJECT} requires Python {required}, but the job gets {chosen}. Change one of them.")
        return Choice([chosen], warnings)
    releases = dict.fromkeys([default, *_BY_PREFERENCE])
    allowed = [each for each in releases if newest_patch(each) in required]
    allowed = allowed or [exact for each in releases if (exact := _patch_within(each, required))]
    if not allowed:
        warnings.append(f"{PYPROJECT} requires Python {required}, which is not available. The job gets {default}.")
    return Choice(allowed[:_MOST_TRIED] or [default], warnings)


def _patch_within(release: str, required: SpecifierSet) -> str | None:
    """For a requirement such as `==3.11.7` or `<=3.12`."""
    patches = [f"{release}.{patch}" for patch in range(30, -1, -1)] if release.count(".") == 1 else []
    return next((each for each in patches if each in required), None)


def _required(project: Project) -> SpecifierSet:
    for_poetry = poetry.specifier(project.poetry.get("dependencies", {}).get("python", "*"))
    text = project.standard.get("requires-python") or re.sub(r"^==(3\.\d+)$", r"==\1.*", for_poetry)
    try:
        return SpecifierSet(text)
    except InvalidSpecifier:
        raise InvalidSetting(PYPROJECT, None, f'has the requires-python {text!r}. Write it like ">=3.11".') from None
