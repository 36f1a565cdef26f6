"""Buckets in memory, for a World."""

from tpustack.cloud.storage import Conflict, Store, Stored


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
        return None if content is None else Stored(name, len(content), generation, None)

    def write(self, name, content, generation=None):
        objects, world = self._objects("PUT", name), self.api.world
        if generation is not None and generation != objects.get(name, (None, 0))[1]:
            raise Conflict(name)
        world.generation += 1
        objects[name] = (content, world.generation)
        return Stored(name, len(content), world.generation, None)

    def delete(self, name, generation=None):
        self._objects("DELETE", name).pop(name, None)

    def objects(self, prefix):
        return [Stored(name, 0, 0, None) for name in self._objects("GET", prefix) if name.startswith(prefix)]

    def folders(self, prefix):
        return sorted({prefix + item.name[len(prefix) :].split("/")[0] + "/" for item in self.objects(prefix)})
