"""What a host takes from the user's shell so that it can install packages: proxies, certificates and indexes.

Passwords stay behind. A real machine would not have them either, unless the stack names them under `secrets`.
"""

import os
import re
import urllib.parse
from pathlib import Path

from tpustack.rehearsal.host.sandbox import Sandbox

_PLAIN = re.compile(
    r"(?i:(https?|no|all)_proxy)|CUDA_VISIBLE_DEVICES|OPENBLAS_\w+|TZ|HF_HUB_(\w+_TIMEOUT|DISABLE_\w+|OFFLINE)"
    r"|UV_(CONCURRENT_\w+|HTTP_\w+|INDEX_STRATEGY|INSECURE_HOST|NATIVE_TLS|SYSTEM_CERTS|OFFLINE)"
    r"|UV_(NO_MANAGED_PYTHON|PYTHON_DOWNLOADS|PYTHON_PREFERENCE)"
    r"|PIP_(DEFAULT_TIMEOUT|DISABLE_PIP_VERSION_CHECK|NO_INDEX|PROXY|RETRIES|TIMEOUT|TRUSTED_HOST)"
)
_MAY_NAME_FILES = re.compile(
    r"SSL_CERT_(DIR|FILE)|\w+_CA_BUNDLE|GIT_SSL_CAINFO|PIP_CERT"
    r"|(UV|PIP)_(INDEX_URL|EXTRA_INDEX_URL|FIND_LINKS)|UV_(DEFAULT_INDEX|INDEX|PYTHON_INSTALL_MIRROR)"
)
_SETTINGS_FILES = {  # the variable that names one, and where else it may be
    "UV_CONFIG_FILE": ("~/.config/uv/uv.toml", "/etc/uv/uv.toml"),
    "PIP_CONFIG_FILE": ("/etc/pip.conf",),
}
_USER_AND_PASSWORD = re.compile(r"""(://|^)[^\s/"']+@""")
_QUERY = re.compile(r"""(://[^\s"'?]+)\?[^\s"']*""")
_LOCAL_PATH = re.compile(r"(?:^|(?<=[\s,=]))(file://)?(/[^\s,]+)")


def without_passwords(text: str) -> str:
    return _QUERY.sub(r"\1", _USER_AND_PASSWORD.sub(r"\1", text))


def pass_on(sandbox: Sandbox) -> dict[str, str]:
    """Returns the host's variables, and gives it the files that they name."""
    passed = {}
    for name, value in os.environ.items():
        if _PLAIN.fullmatch(name):
            passed[name] = without_passwords(value)
        elif _MAY_NAME_FILES.fullmatch(name):
            passed[name] = _with_lent_paths(without_passwords(value), sandbox)
    for name, usual in _SETTINGS_FILES.items():
        places = (Path(place).expanduser() for place in (os.environ.get(name, ""), *usual))
        if found := next(filter(Path.is_file, places), None):
            copy = f"etc/{Path(usual[0]).name}"
            (sandbox.root / copy).write_text(without_passwords(found.read_text("utf-8", "replace")), "utf-8")
            passed[name] = str(sandbox.own(copy))
    return passed


def _with_lent_paths(value: str, sandbox: Sandbox) -> str:
    def lent(match: re.Match[str]) -> str:
        is_url, text = match.groups()
        return sandbox.lend(Path(urllib.parse.unquote(text))).as_uri() if is_url else str(sandbox.lend(Path(text)))

    if value.startswith("/") and os.path.exists(value):  # noqa: PTH110 - it may hold spaces, or be too long for a path
        return str(sandbox.lend(Path(value)))
    return _LOCAL_PATH.sub(lent, value)
