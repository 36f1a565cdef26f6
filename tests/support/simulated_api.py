"""How callers reach a World: the calls that it passes on or fails, Cloud Scheduler, and buckets in memory."""

import base64
import bisect
import dataclasses
import sys
import urllib.parse
import zlib

from tpustack.cloud.api import NO_ANSWER, Api, ApiError
from tpustack.cloud.storage import Conflict, Store, Stored
from tpustack.record import codec
from tpustack.rehearsal import web
from tpustack.supervisor import backstop
from tpustack.workspace.connection import Connection

LONGEST_REWRITE = 30  # seconds, after which Google answers with what it has copied
HANG = 40  # seconds: two tries of a call that is never answered


class Crash(BaseException):
    """The caller's process died."""


@dataclasses.dataclass
class SchedulerJob:
    url: str
    schedule: str = backstop.UNARMED
    state: str = "ENABLED"


@dataclasses.dataclass
class Outage:
    """Calls that hold `text` fail until then. A hang first uses up the caller's time."""

    text: str
    until: float
    hangs: bool = False


def refusing(text, status):
    def interfere(call):
        if text in call:
            raise ApiError(status, "refused for the test")

    return interfere


def _no_network(method, url, *details):
    raise AssertionError(f"the simulated cloud does not serve {method} {url}")


class Line(Api):
    """One caller's line to the world.

    `interfere` sees each call first, and may fail it, crash, or let time pass. `afterwards` sees each call that has
    changed something, and may lose its answer. Without a `role`, the caller owns the project.
    """

    def __init__(self, world, interfere=lambda call: None, afterwards=lambda call: None, role=None):
        super().__init__(dict, transport=_no_network)
        self.world, self.interfere, self.afterwards, self.role = world, interfere, afterwards, role

    def before(self, call):
        self.interfere(call)
        if outage := self.world.outage_of(call):
            if outage.hangs:
                self.world.wait(HANG, ticking=False)
            raise ApiError(NO_ANSWER if outage.hangs else 503, "the service is down")

    def call(self, method, service, path, query=None, body=None):
        call = f"{service} {method} {path}"
        self.before(call)
        given = urllib.parse.urlencode({key: value for key, value in (query or {}).items() if value is not None})
        target = f"{path}?{given}" if given else path
        self.world.calls.append((self.world.now, method, service, target, body))
        if service == "storage":  # only testPermissions comes this way
            return {"permissions": [query["permissions"]]}
        if service == "secretmanager":
            return {"payload": {"data": base64.b64encode(b"https://hooks.slack.com/services/T0/B0/token").decode()}}
        if service == "cloudscheduler":
            answer = self._scheduler(path.removeprefix("/v1/"), body)
        else:
            answer = self._machines(web.Request.to(method, target, body, principal=self.role))
        if method != "GET" and not path.endswith("listManagedInstances"):
            self.afterwards(call)
        return answer

    def _machines(self, request):
        try:
            return self.world.router(request)
        except web.HttpError as error:
            raise ApiError(error.status, str(error)) from None

    def _scheduler(self, name, body):
        jobs = self.world.scheduler
        if name.endswith(":run"):
            self.world.is_woken = self.world.hosts_wake
            return {}
        if body is None:
            return {"jobs": [{"name": each, "httpTarget": {"uri": job.url}, **vars(job)} for each, job in jobs.items()]}
        if name not in jobs:
            raise ApiError(404, "Job not found.")
        jobs[name].schedule = body["schedule"]
        jobs[name].url = body.get("httpTarget", {}).get("uri", jobs[name].url)
        return {}


def require(request, permission):
    """In a World, a request's principal is the list of its permissions."""
    if request.principal is not None and permission not in request.principal:
        raise web.HttpError(403, f"Permission '{permission}' denied.")


class MemoryConnection(Connection):
    def store(self, bucket):
        return MemoryStore(self.api, bucket)


def large(size, what):
    """Content that counts as that many bytes."""
    return f"large:{size}:{what}".encode()


def _bytes(content):
    """A host stores its heartbeat as a record, because most are replaced before anyone reads them."""
    return content if content is None or isinstance(content, bytes) else codec.dump(content)


def _stored(name, content, generation, holds=()):
    content = _bytes(content)
    size = int(content.split(b":")[1]) if content.startswith(b"large:") else len(content)
    return Stored(name, size, generation, None, crc32c=str(zlib.crc32(content)), held=generation in holds)


class Objects(dict):
    """A bucket's contents and generations by name. It keeps the names in order, so a listing reads only its own."""

    def __init__(self):
        self._names = []  # also those that have been deleted

    def __setitem__(self, name, value):
        if name not in self:
            self._names[bisect.bisect_left(self._names, name) : bisect.bisect_right(self._names, name)] = [name]
        super().__setitem__(name, value)

    def under(self, prefix):
        first, end = (bisect.bisect_left(self._names, each) for each in (prefix, prefix + chr(sys.maxunicode)))
        return [name for name in self._names[first:end] if name in self]


class MemoryStore(Store):
    """In the text of a call, and in `world.buckets`, a bucket is `results`, `control` or the name of its region."""

    def __init__(self, api, bucket):
        super().__init__(api, bucket)
        self.world, self.short = api.world, api.world.short_name(bucket)

    def _objects(self, verb, name):
        self.api.before(f"storage {verb} {self.short}/{name}")
        return self.world.buckets[self.short]

    def describe(self):
        return {"name": self.bucket, "location": self.world.stack.region}

    def read(self, name, limit=None):
        content, generation = self._objects("GET", name).get(name, (None, 0))
        return content and _bytes(content)[:limit], generation

    def stat(self, name):
        content, generation = self.read(name)
        return None if content is None else _stored(name, content, generation)

    def write(self, name, content, generation=None):
        objects = self._objects("PUT", name)
        if generation is not None and generation != objects.get(name, (None, 0))[1]:
            raise Conflict(name)
        objects[name] = (content, written := next(self.world.generations))
        try:
            self.api.afterwards(f"storage PUT {self.short}/{name}")
        except ApiError as error:
            if generation is not None and error.status == NO_ANSWER:  # the client's second try finds its own write
                raise Conflict(name) from None
            raise
        return Stored(name, 0, written, None)

    def delete(self, name, generation=None):
        objects = self._objects("DELETE", name)
        if name in objects and generation in (None, objects[name][1]):
            del objects[name]

    def listing(self, prefix):
        if self.short == "control" and self.api is self.world.line and not self.world.pulumi.has_control_bucket:
            raise ApiError(404, "The specified bucket does not exist.")
        objects = self._objects("GET", prefix)
        if self.world.listing_seconds and prefix.startswith("runs/") and self.api is not self.world.direct:
            self.world.wait(self.world.listing_seconds, ticking=False)
        items = [_stored(name, *objects[name], self.world.holds) for name in objects.under(prefix)]
        hidden = {"crc32c": None, "encrypted": True}
        return iter([dataclasses.replace(each, **hidden) for each in items] if self.world.hides_checksums else items)

    def hold(self, name, held):
        if found := self._objects("PATCH", name).get(name):
            (self.world.holds.add if held else self.world.holds.discard)(found[1])

    def copy_part(self, source, target, name, generation, most, token, timeout):
        content, current = self.read(source.name)
        there = self.world.buckets[target.short]
        if current != source.generation or there.get(name, (None, 0))[1] != generation:
            raise ApiError(412, "a precondition did not hold")
        if generation in self.world.holds:
            raise ApiError(403, f"{name} is under active Temporary hold")
        before = int(token or 0)
        if self.world.copy_speed:
            most = min(most, int(self.world.copy_speed * LONGEST_REWRITE))
        done = source.size if target.bucket == self.bucket else min(before + most, source.size)
        if target.bucket != self.bucket:
            self.world.cross(done - before, timeout)
        if done < source.size:
            return str(done), done
        there[name] = (content, next(self.world.generations))
        return None, done

    def folders(self, prefix):
        names = (name[len(prefix) :] for name in self._objects("GET", prefix) if name.startswith(prefix))
        return sorted({f"{prefix}{name.partition('/')[0]}/" for name in names})
