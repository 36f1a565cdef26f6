"""Buckets in memory, for a World. An object whose content is `large:SIZE:...` counts as that many bytes."""

from tpustack.cloud.api import ApiError
from tpustack.cloud.storage import Conflict, Store, Stored


def _stored(name, content, generation, held=False):
    size = int(content.split(b":")[1]) if content.startswith(b"large:") else len(content)
    return Stored(name, size, generation, None, crc32c=content, held=held)


class MemoryStore(Store):
    def _objects(self, verb, name):
        self.api.before(f"storage {verb} {self.bucket}/{name}")
        return self.api.world.buckets.setdefault(self.bucket, {})

    def describe(self):
        return {"name": self.bucket}

    def read(self, name, limit=None):
        return self._objects("GET", name).get(name, (None, 0))

    def stat(self, name):
        content, generation = self.read(name)
        return None if content is None else _stored(name, content, generation)

    def write(self, name, content, generation=None):
        objects, world = self._objects("PUT", name), self.api.world
        if generation is not None and generation != objects.get(name, (None, 0))[1]:
            raise Conflict(name)
        world.generation += 1
        objects[name] = (content, world.generation)
        return Stored(name, len(content), world.generation, None)

    def delete(self, name, generation=None):
        objects = self._objects("DELETE", name)
        if name in objects and generation in (None, objects[name][1]):
            del objects[name]

    def listing(self, prefix):
        found = {name: each for name, each in self._objects("GET", prefix).items() if name.startswith(prefix)}
        return [_stored(name, *each, held=each[1] in self._holds) for name, each in found.items()]

    @property
    def _holds(self):
        """The generations that are held. No two objects of a world have the same one."""
        return vars(self.api.world).setdefault("holds", set())

    def hold(self, name, held):
        if found := self._objects("PATCH", name).get(name):
            (self._holds.add if held else self._holds.discard)(found[1])

    def copy_part(self, source, target, name, generation, most, token):
        content, current = self.read(source.name)
        there = self.api.world.buckets.setdefault(target.bucket, {})
        if current != source.generation or there.get(name, (None, 0))[1] != generation:
            raise ApiError(412, "a precondition did not hold")
        if generation in self._holds:
            raise ApiError(403, f"{name} is under active Temporary hold")
        before = int(token or 0)
        done = source.size if target.bucket == self.bucket else min(before + most, source.size)
        if target.bucket != self.bucket:
            self.api.world.cross(self.bucket, target.bucket, done - before)
        if done < source.size:
            return str(done), done
        self.api.world.generation += 1
        there[name] = (content, self.api.world.generation)
        return None, done

    def folders(self, prefix):
        return sorted({prefix + item.name[len(prefix) :].split("/")[0] + "/" for item in self.objects(prefix)})
