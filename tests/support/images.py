"""Container images that are made of this computer's own programs, and a registry on loopback that serves them."""

import base64
import contextlib
import functools
import hashlib
import http.server
import io
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import threading
from pathlib import Path
from unittest import mock

import pytest

from tpustack.agent.host import home
from tpustack.agent.runtime import docker
from tpustack.agent.runtime.container import Container
from tpustack.deploy.images.registry import PLATFORM, Description, Registry
from tpustack.rehearsal.host.sandbox import OURS
from tpustack.rehearsal.host.with_containers import WithContainers
from tpustack.spec.image_name import ImageName
from tpustack.workspace import container_engine

CHECKOUT = Path(__file__).resolve().parents[2]
OCI = "application/vnd.oci.image"
_PYTHON_PACKAGES = ("collections", "encodings", "importlib", "json", "re")


def require_podman():
    without_root = ["newuidmap"] if os.geteuid() else []  # Debian's podman only recommends its package, uidmap
    if missing := [name for name in ("podman", "runc", "busybox", *without_root) if not shutil.which(name)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {' and '.join(missing)}")


def podman(*arguments):
    command = ["podman", "--cgroup-manager=cgroupfs", "--runtime=runc", *arguments]
    variables = os.environ | container_engine.variables()
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stdout


def containers_of(folder):
    """The containers, and the images made from them, of the hosts below that folder."""
    found = [*json.loads(podman("ps", "--all", "--format=json")), *json.loads(podman("images", "--format=json"))]
    return [each["Id"] for each in found if str(folder) in (each["Labels"] or {}).get("tpustack", "")]


def answering_for_any_image():
    """For the examples, whose registries a test must not reach."""
    return mock.patch.object(Registry, "describe", lambda *asked: Description(f"sha256:{'0' * 64}", [PLATFORM], 10**9))


def layer(files=(), programs=(), links=()):
    """`files` and `links` are by their path in the image. Programs come with their libraries."""
    libraries = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout if programs else ""
    copied = {str(path): Path(path) for path in (*programs, *re.findall(r"(/\S+) \(0x", libraries))}
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for name, source in {**copied, **dict(files)}.items():
            member = tarfile.TarInfo(name.lstrip("/"))
            data = source.read_bytes() if isinstance(source, Path) else source.encode()
            member.size, member.mode = len(data), 0o755
            tar.addfile(member, io.BytesIO(data))
        for name, target in dict(links).items():
            member = tarfile.TarInfo(name.lstrip("/"))
            member.type, member.linkname = tarfile.SYMTYPE, str(target)
            tar.addfile(member)
    return content.getvalue()


@functools.cache
def busybox():
    """It has no bash and no Python."""
    program = shutil.which("busybox")
    names = subprocess.run([program, "--list"], capture_output=True, text=True).stdout.split()
    links = {f"/bin/{name}": program for name in names if f"/bin/{name}" != program}
    return layer({"/etc/passwd": "root:x:0:0::/root:/bin/sh\n", "/etc/group": "root:x:0:\n"}, [program], links)


@functools.cache
def bash_and_python():
    """Of the standard library it has only a little."""
    python, library = os.path.realpath(sys.executable), Path(sysconfig.get_path("stdlib"))
    sources = [*library.glob("*.py"), *(path for name in _PYTHON_PACKAGES for path in library.glob(f"{name}/*.py"))]
    files = {str(path): path for path in sources} | {str(library / "lib-dynload/empty"): ""}
    return layer(files, [shutil.which("bash"), python], {"/usr/local/bin/python3": python})


class _Handler(http.server.BaseHTTPRequestHandler):
    """As Docker Hub does, it asks everybody for a token."""

    def do_GET(self):
        served, authorization = self.server, self.headers.get("Authorization", "")
        served.asked.append(self.path)
        served.authorizations.append(authorization)
        if self.path.startswith("/token"):
            is_known = authorization == f"Basic {base64.b64encode(served.login.encode()).decode()}"
            return self._answer(200, json.dumps({"token": "member" if is_known else "anybody"}).encode())
        name, _, version = re.fullmatch("/v2/(?:(.+)/(manifests|blobs)/([^/]+))?", self.path).groups()
        if authorization != "Bearer member" and (name in served.private or authorization != "Bearer anybody"):
            challenge = f'Bearer realm="http://{served.address}/token",service="tests"'
            return self._answer(401, b"{}", {"WWW-Authenticate": challenge})
        kind, content = served.blobs.get(served.tags.get((name, version), version), ("", b"{}"))
        is_accepted = not kind.endswith(("manifest.v1+json", "index.v1+json")) or kind in str(self.headers)
        return self._answer(served.status or (200 if kind and is_accepted else 404), content, {"Content-Type": kind})

    def _answer(self, status, content, headers=()):
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


class ImageServer(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.blobs, self.tags, self.asked, self.authorizations = {}, {}, [], []
        self.private, self.login, self.status = set(), "oauth2accesstoken:made-up", 0
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
        if any(path == "/v2/" for path in self.asked):  # only an engine asks that
            names = podman("images", "--noheading", "--format={{.ID}}", f"--filter=label=server={self.address}")
            if names:
                podman("rmi", "--ignore", *set(names.split()))

    def push(self, name, *layers, processors=("amd64",), size=None, **config):
        """Returns the image's full name. `size` is what its manifest claims."""
        stored = [self._store(f"{OCI}.layer.v1.tar", each) for each in layers or [layer()]]
        contents = {"type": "layers", "diff_ids": [each["digest"] for each in stored]}
        stored = [each | {"size": size or each["size"]} for each in stored]
        config |= {"Labels": {"server": self.address}}  # so that no two tests share an image
        manifests = []
        for processor in processors:
            platform = {"os": "linux", "architecture": processor}
            described = self._store(f"{OCI}.config.v1+json", {**platform, "config": config, "rootfs": contents})
            manifests.append(self._list("manifest", config=described, layers=stored) | {"platform": platform})
        top = manifests[0] if len(manifests) == 1 else self._list("index", manifests=manifests)
        path, _, tag = name.partition(":")
        self.tags[path, tag or "latest"] = top["digest"]
        return f"{self.address}/{name}"

    def pinned(self, name):
        parsed = ImageName.parse(name)
        return f"{self.address}/{parsed.path}@{self.tags[parsed.path, parsed.version]}"

    def _list(self, kind, **parts):
        return self._store(f"{OCI}.{kind}.v1+json", {"schemaVersion": 2, "mediaType": f"{OCI}.{kind}.v1+json", **parts})

    def _store(self, kind, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        self.blobs[digest] = kind, content
        return {"mediaType": kind, "digest": digest, "size": len(content)}


@contextlib.contextmanager
def containers_with_our_python():
    """Makes this process the agent of a rehearsed host. Gives its HOME, and a function that starts a container."""
    lent = [
        Path("/usr"),
        Path("/lib"),
        Path("/lib64"),
        Path(sys.base_prefix),
        CHECKOUT,
        *((CHECKOUT / ".venv" / name).resolve() for name in ("jobs", "writers")),
    ]
    with tempfile.TemporaryDirectory() as root, ImageServer() as server:
        yield from as_agent(Path(root), server.push("system", busybox()), lent)


def as_agent(root, image, lent):
    for folder in (f"{OURS}/bin", "home/tpustack", "scratch"):
        (root / folder).mkdir(parents=True)
    place = WithContainers(root)
    for path in lent:
        place.lend(path)
    variables = {"TPUSTACK_ROOT": place.furnish(root / "scratch")["TPUSTACK_ROOT"]}
    with mock.patch.dict(os.environ, variables, PATH=f"{root / OURS / 'bin'}:{os.environ['PATH']}"):
        pulled = docker.call("pull", image)
        assert not pulled.returncode, pulled.stderr
        try:
            yield home(), lambda: Container.start(image, has_gpus=False)
        finally:
            docker.call("clean-up")
