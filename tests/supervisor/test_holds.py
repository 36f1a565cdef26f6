"""The files of a run that is over are held, in the real storage server of a rehearsal."""

import pytest
from google.api_core.exceptions import Forbidden

from tests.support.buckets import new_bucket
from tests.support.world import running
from tpustack.record.buckets import Results
from tpustack.supervisor import holds


def held(store, prefix):
    return {item.name.removeprefix(prefix): item.held for item in store.objects(prefix)}


@pytest.fixture
def world():
    world = running()
    world.folder = world.results.run(world.status.id)
    for number in range(5):
        world.results.store.write(f"{world.folder.checkpoints}0/{number}", b"shard")
    return world


def holds_of(world):
    found = held(world.results.store, world.folder.prefix)
    return {is_held for name, is_held in found.items() if name != "request.json"}


def test_a_run_is_held_only_from_when_its_machine_is_gone_until_it_goes_on(world):
    world.wait(120)
    assert holds_of(world) == {False}
    world.command("stop")
    world.until_state("stopped")
    assert holds_of(world) == {False}  # its hosts are still saving
    world.settle()
    assert holds_of(world) == {True}
    world.command("retry")
    world.tick()
    assert holds_of(world) == {False}


def test_destroy_ends_only_when_all_is_held_however_many_ticks_that_takes(world, monkeypatch):
    monkeypatch.setattr(holds, "MOST_OBJECTS", 2)
    world.destroy()
    assert holds_of(world) == {True}


def test_what_a_slow_tick_has_held_after_a_retry_is_released_before_the_job_starts(world):
    world.command("stop")
    world.settle()
    world.command("retry")
    world.tick()
    world.results.store.hold(f"{world.folder.checkpoints}0/1", True)
    world.until_state("running")
    assert holds_of(world) == {False}


def test_a_hold_stops_googles_client_but_not_tpustack(world, storage_server, store):
    world.stop()
    run, bucket = world.settle().history, storage_server.storage().bucket(store.bucket)
    folder = Results(store).run(run.id)
    for name in ("model/a", "model/b", "request.json"):
        store.write(folder.prefix + name, b"x")
    assert holds.update(Results(store), [run]) == set()
    assert held(store, folder.prefix) == {"model/a": True, "model/b": True, "request.json": False}
    blob = bucket.blob(folder.model + "a")
    copy = bucket.copy_blob(blob, bucket, "copy")
    for damage in (blob.delete, lambda: blob.upload_from_string("y"), lambda: blob.compose([copy])):
        with pytest.raises(Forbidden, match="Temporary hold"):
            damage()
    copy.delete()
    store.write(folder.model + "a", b"y")
    store.delete(folder.model + "b")
    assert held(store, folder.model) == {"a": False}


def test_a_bucket_without_holds_keeps_no_run_waiting(world, storage_server, monkeypatch):
    monkeypatch.setattr(holds, "MOST_OBJECTS", 1)
    results = Results(new_bucket(storage_server, hierarchicalNamespace={"enabled": True}))
    world.stop()
    run = world.settle().history
    results.store.write(results.run(run.id).result, b"{}")
    assert holds.update(results, [run]) == set()
    assert not results.store.stat(results.run(run.id).result).held
