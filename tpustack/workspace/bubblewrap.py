"""Getting bubblewrap, and the part of its sandbox that all rehearsed hosts have in common."""

import fcntl
import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tpustack.workspace import conda_forge, folders

VERSION = "0.11.1"  # any one on PATH is used instead
JOB_USER_ID = 1000
PYTHON = Path(os.path.realpath(sys.executable))
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys", "/nix/store", "/home/linuxbrew/.linuxbrew")
_SOURCES = "/usr/src"  # where a container often has the user's project
# The rest of /etc may hold passwords, and a rehearsal that root starts could read them all.
_OF_ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "os-release", "profile"),
    *("fonts", "localtime", "mime.types", "terminfo"),
    *("hosts", "nsswitch.conf", "protocols", "resolv.conf", "services"),
    *("ca-certificates", "crypto-policies", "pki/ca-trust", "pki/tls/cert.pem", "pki/tls/certs"),
    *("ssl/ca-bundle.pem", "ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf"),
)
_OF_PYTHON = ("bin", "include", "lib", "lib64", "ssl")  # its prefix may be a folder of the user's, such as ~/.local
_NAMESPACES = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--as-pid-1", "--new-session", "--cap-drop", "ALL")


class NoSandbox(Exception):
    """The message says why this computer cannot make one."""


def is_system(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in _SYSTEM) and not path.is_relative_to(_SOURCES)


def inside(path: Path) -> Path:
    """Where a host sees what it was lent. Its /tmp must hold nothing else, because it is emptied between runs."""
    is_temporary = any(path.is_relative_to(folder) for folder in ("/tmp", "/var/tmp", "/dev/shm"))
    return Path("/lent", *path.parts[1:]) if is_temporary else path


def lend(paths: list[Path]) -> list[str]:
    """Options that show these paths read-only, where they exist."""
    return [part for path in dict.fromkeys(paths) for part in ("--ro-bind-try", str(path), str(inside(path)))]


def command(root: Path | None) -> list[str]:
    """Starts a command line for a sandbox whose / is `root`, with the system and our Python. Raises NoSandbox."""
    python = [PYTHON.parent, *(Path(os.path.realpath(sys.base_prefix), name) for name in _OF_PYTHON)]
    return [
        str(_binary()),
        *_NAMESPACES,
        *("--uid", str(JOB_USER_ID), "--gid", str(JOB_USER_ID)),
        *(("--bind", str(root), "/") if root else ()),
        *("--proc", "/proc", "--dev", "/dev", "--chdir", "/"),
        *lend([*map(Path, _SYSTEM), *(Path("/etc", name) for name in _OF_ETC)]),
        *(("--tmpfs", _SOURCES) if Path(_SOURCES).is_dir() else ()),
        *lend([path for path in python if not is_system(path)]),
    ]


@functools.cache
def obstacle() -> str | None:
    """Why this computer cannot make a sandbox, if it cannot."""
    try:
        trial = [*command(None), str(inside(PYTHON)), "-I", "-S", "-c", ""]
    except NoSandbox as error:
        return str(error)
    done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return f"bubblewrap does not work here ({done.stderr.strip()})" if done.returncode else None


def _binary() -> Path:
    if sys.platform != "linux":
        raise NoSandbox("a sandbox needs Linux")
    if found := shutil.which("bwrap"):
        return Path(found)
    prefix = folders.cache() / f"bubblewrap-{VERSION}"
    with (folders.cache() / "bubblewrap.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            _install(prefix)
    return prefix / "bin" / "bwrap"


def _install(prefix: Path) -> None:
    print(f"Installing bubblewrap {VERSION} from conda-forge, for the rehearsal's sandbox...", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted installation left
    try:
        conda_forge.install([f"bubblewrap=={VERSION}"], prefix)
    except Exception as error:
        raise NoSandbox(f"bubblewrap is not on PATH, and could not be installed ({error})") from None
    (prefix / "complete").touch()
