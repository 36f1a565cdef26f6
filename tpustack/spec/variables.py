"""The job's variables as the stack file uses them, and tokens that were written into it."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

from tpustack.record import job_variables
from tpustack.spec import sweep, tokens
from tpustack.spec.problems import Problem
from tpustack.spec.settings import Settings

_REFERENCE = re.compile(r"\$\{?([A-Za-z_]\w*)", re.ASCII)
_OF_A_SHELL = ("USER", "PWD", "VIRTUAL_ENV")


def problems(settings: Settings) -> Iterator[Problem]:
    yield from _token_problems(settings)
    params = _one_runs_params(settings)
    of_params = job_variables.of_params(params)
    for setting, names in (("env", settings.env), ("secrets", settings.secrets)):
        for name in names:
            if job_variables.RESERVED.fullmatch(name) or name in of_params:
                advice = f"Use another name, or start `run` with: {_export(name, settings.env.get(name, '...'))}"
                yield Problem(f"{setting}.{name}", None, f"is set by tpustack. {advice}")
    known = {*_OF_A_SHELL, *settings.env, *settings.secrets, *of_params}
    for name, value in settings.env.items():
        if (named := _variable_in(value, known)) and not job_variables.RESERVED.fullmatch(name):
            yield Problem(f"env.{name}", None, f"names ${named}, but `env` is not expanded. {_instead(settings, name)}")
    for name in sorted(settings.env.keys() & settings.secrets.keys()):
        yield Problem(f"env.{name}", None, "is in secrets too. Keep one.")
    for setting, script in (("setup", settings.setup), ("run", settings.run)):
        for name in _REFERENCE.findall(script or ""):
            if name in of_params and (named := _variable_in(of_params[name], known)):
                message = f"uses ${name}, whose value names ${named}, but `params` is not expanded."
                yield Problem(setting, None, f"{message} Write ${named} in `{setting}` itself.")


def job_variable_in(text: str) -> str | None:
    """The first of tpustack's variables that the text names with a `$`."""
    return _variable_in(text, {name for name in _REFERENCE.findall(text) if name.startswith(job_variables.PARAM)})


def _one_runs_params(settings: Settings) -> dict[str, Any]:
    return sweep.apply(settings, {name: values[0] for name, values in sweep.listed(settings.sweep).items()}).params


def _variable_in(value: str, known: set[str]) -> str | None:
    named = _REFERENCE.findall(value)
    return next((name for name in named if name in known or job_variables.RESERVED.fullmatch(name)), None)


def _instead(settings: Settings, name: str) -> str:
    where = "`setup`" if settings.workload else "`run`"
    return f"Remove it, and start {where} with: {_export(name, settings.env[name])}"


def _export(name: str, value: str) -> str:
    if "$" not in value:
        return f"export {name}={shlex.quote(value)}"
    escaped = re.sub(r'(["`\\])', r"\\\1", value)
    return f'export {name}="{escaped}"'


def _token_problems(settings: Settings) -> Iterator[Problem]:
    instead = settings.rehearsal
    written = {
        "env": settings.env,
        "params": settings.params,
        "sweep": settings.sweep,
        "run": settings.run,
        "setup": settings.setup,
        "rehearsal": {"params": instead.params, "run": instead.run, "setup": instead.setup},
    }
    for key in dict.fromkeys(_keys_with_tokens(written, "")):
        variable = key.removeprefix("env.") if key.startswith("env.") else "NAME"
        use = "" if key.startswith("env.") else " The job can then read $NAME."
        message = (
            "holds a token or a password, which would be stored in the buckets and in Pulumi's state. "
            f"Move it to a line `{variable}=...` in the file .env, and run `tpustack secrets`.{use} "
            "If this file was ever shared or committed, revoke the token."
        )
        yield Problem(key, None, message)


def _keys_with_tokens(value: object, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _keys_with_tokens(item, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _keys_with_tokens(item, key)
    elif isinstance(value, str) and tokens.holds_one(f"{key}={value}"):
        yield key
