"""Poetry's own way to list dependencies, as standard requirements."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from packaging.utils import canonicalize_name

PUBLIC = "pypi"


def requirements(table: Mapping[str, Any], extras: set[str]) -> Iterator[str]:
    """Those of `[tool.poetry]`: the main dependencies, and the optional ones of the given extras."""
    chosen = {name.lower() for extra in extras for name in table.get("extras", {}).get(extra, [])}
    for name, options in _entries(table):
        if not options.get("optional") or name.lower() in chosen:
            yield _requirement(name, options)


def located(table: Mapping[str, Any], wanted: Collection[str]) -> Iterator[str]:
    """Beside a standard list of dependencies, Poetry's table only says where some of them come from."""
    for name, options in _entries(table):
        if canonicalize_name(name) in wanted and options.keys() & {"git", "url", "path"}:
            yield _requirement(name, options)


def indexes(table: Mapping[str, Any]) -> dict[str, str]:
    return {_index_name(each["name"]): each["url"] for each in table.get("source", []) if "url" in each}


def sources(table: Mapping[str, Any], wanted: Collection[str]) -> dict[str, str]:
    """The index of each wanted package that names one."""
    named = {str(canonicalize_name(name)): options.get("source", PUBLIC) for name, options in _entries(table)}
    return {name: _index_name(index) for name, index in named.items() if name in wanted and index.lower() != PUBLIC}


def index_options(table: Mapping[str, Any], lock: Mapping[str, Any]) -> list[str]:
    """For the sources that any package may come from. uv asks the public index only for what they all lack.

    As in Poetry, a primary source takes the public index's place, unless the project or its lock uses that too.
    """
    listed = table.get("source", [])
    general = [each for each in listed if "url" in each and each.get("priority") != "explicit"]
    options = [f"--index={_index_name(each['name'])}={each['url']}" for each in general]
    has_primary = any(
        each.get("priority", "primary") in ("primary", "default") and not each.get("secondary") for each in general
    )
    uses_public = any("url" not in each for each in listed) or any(
        "source" not in each for each in lock.get("package", [])
    )
    if has_primary and not uses_public:
        options[-1] = options[-1].replace("--index", "--default-index", 1)
    return options


def _index_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())


def _entries(table: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for name, given in table.get("dependencies", {}).items():
        for each in given if isinstance(given, list) else [given]:
            if name != "python":
                yield name, each if isinstance(each, dict) else {"version": each}


def specifier(constraint: str) -> str:
    """`^1.2` as `>=1.2,<2`. Alternatives have no standard form, so they become one range that holds them all."""
    alternatives = [_clauses(each) for each in re.split(r"\|\|?", constraint)]
    if len(alternatives) == 1:
        return ",".join(alternatives[0])
    lowest = [re.sub(r"^==(.*?)(\.\*)?$", r">=\1", each) for each in alternatives[0] if each.startswith((">", "=="))]
    return ",".join([*lowest, *(each for each in alternatives[-1] if each.startswith("<"))])


def _clauses(constraint: str) -> list[str]:
    found = []
    for operator, version in re.findall(r"(\^|~=|~|[<>!=]=?|)\s*(\d[\w.*+!-]*)", constraint):
        numbers = [int(each) for each in re.findall(r"(?:^|\.)(\d+)", version)]
        if operator in ("^", "~"):
            first_nonzero = next((place for place, each in enumerate(numbers) if each), len(numbers) - 1)
            place = first_nonzero if operator == "^" else min(1, len(numbers) - 1)
            limit = ".".join(map(str, [*numbers[:place], numbers[place] + 1]))
            found += [f">={version.removesuffix('.*')}", f"<{limit}"]
        else:
            found.append(f"{'==' if operator in ('', '=') else operator}{version}")
    return found


def _requirement(name: str, options: Mapping[str, Any]) -> str:
    extras = f"[{','.join(options['extras'])}]" if options.get("extras") else ""
    if "git" in options:
        url = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", options["git"].removeprefix("git+"))
        ref = next((f"@{options[key]}" for key in ("rev", "tag", "branch") if key in options), "")
        folder = f"#subdirectory={options['subdirectory']}" if "subdirectory" in options else ""
        line = f"{name}{extras} @ git+{url}{ref}{folder}"
    elif "url" in options:
        line = f"{name}{extras} @ {options['url']}"
    elif "path" in options:
        line = f"{name}{extras} @ file://{os.path.join('${PROJECT_ROOT}', options['path'])}"  # noqa: PTH118
    else:
        line = f"{name}{extras}{specifier(options.get('version', '*'))}"
    markers = [f"({options['markers']})"] if "markers" in options else []
    if "platform" in options:
        markers.append(f"sys_platform == '{options['platform']}'")
    for clause in filter(None, specifier(options.get("python", "*")).split(",")):
        operator, version = re.split(r"(?=\d)", clause, maxsplit=1)
        markers.append(
            f"{'python_version' if version.count('.') < 2 else 'python_full_version'} {operator} '{version}'"
        )
    return f"{line} ; {' and '.join(markers)}" if markers else line
