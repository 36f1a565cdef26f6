"""Every host's files are kept, and come back on every host."""

import os
import random
import shutil
import threading
import time

import pytest

from tests.support.saving import SavingHost
from tpustack.agent.saving.saver import LARGE


@pytest.fixture
def pod(store, tmp_path):
    def make(attempt, hosts=2, **setup):
        return [SavingHost(store, tmp_path, attempt, worker, hosts=hosts, **setup) for worker in range(hosts)]

    return make


def side_by_side(hosts, act):
    threads = [threading.Thread(target=act, args=(host,)) for host in hosts]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def test_the_results_hold_the_files_of_every_host_and_the_lowest_workers_copy(pod):
    first, second = pod(1)
    first.write({"ckpt/shard_0": "0", "log": "first", "metrics.jsonl": ""})
    second.write({"ckpt/shard_1": "1", "log": "second", "metrics.jsonl": "{}\n"}).succeed()
    expected = {"ckpt/shard_0": b"0", "ckpt/shard_1": b"1", "log": b"first", "metrics.jsonl": b"{}\n"}
    assert first.succeed().shown == expected
    assert first.saver.writer_of("metrics.jsonl") == 1
    (warning,) = first.log.warnings
    assert "'log'" in warning


def test_a_change_or_deletion_on_one_host_counts_though_worker_0_died_before_it_heard(pod):
    pod(1)[0].write({"kept": "1", "changed": "1", "deleted": "1"}).save()
    first, second = pod(2)
    (first.folder / "changed").chmod(0o600)
    first.save()
    (second.folder / "deleted").unlink()
    second.write({"changed": "2", "added": "2"}).save()
    assert [host.files for host in pod(3)] == [{"kept": b"1", "changed": b"2", "added": b"2"}] * 2


def test_a_checkpoint_that_every_host_writes_is_uploaded_once(pod, store):
    hosts, content = pod(1, 3), os.urandom(LARGE)
    for host in hosts:
        host.write({"ckpt": content}).save()
    assert len(store.objects(hosts[0].run.blobs)) == 1
    side_by_side(hosts, SavingHost.succeed)
    assert hosts[0].shown == {"ckpt": content}
    assert not any(host.log.warnings for host in hosts)


def test_a_sharded_folder_waits_for_the_shards_of_every_host(pod):
    first, second = pod(1)
    second.write({"step_1/shard_1": "1"}).save()
    first.write({"step_1/shard_0": "1"}).save()
    shutil.rmtree(first.folder / "step_1")
    first.write({"step_2/shard_0": "2"}).save()
    assert pod(2)[1].files == {"step_1/shard_0": b"1", "step_1/shard_1": b"1"}


def test_orbax_in_model_dir_gets_a_warning_that_names_checkpoint_url(pod):
    first, second = pod(1, patience=1)
    (second.folder / "ckpt/20.orbax-checkpoint-tmp").mkdir(parents=True)
    second.save()
    time.sleep(0.3)
    second.save()
    assert "CHECKPOINT_URL" in second.log.warnings[0]
    assert "CHECKPOINT_URL" in first.save().saver.notes.advice


# Each host does random operations, and notes in a journal each version that it has finished.
RANDOM_JOB = """
import os, random, shutil, time
choose, me = random.Random({seed}), {worker}
journal = open({journal!r}, "a", buffering=1)

def write(path, version):
    with open(path, "wb", buffering=0) as file:
        for _ in range(4):
            file.write(version.to_bytes(4, "big") * 250)
            time.sleep(choose.random() / 50)

print("ready")
folders = []
for version in range(1, 10**6):
    kind = choose.choice(["in_place", "renamed", "folder", "log"])
    if kind == "in_place":
        write(f"in_place-{{me}}", version)
    elif kind == "renamed":
        write(f"renamed-{{me}}.tmp", version)
        os.replace(f"renamed-{{me}}.tmp", f"renamed-{{me}}")
    elif kind == "log":
        with open(f"log-{{me}}", "a") as log:
            print(version, file=log)
    else:
        folders.append(f"folder-{{me}}/step_{{version}}")
        os.makedirs(folders[-1])
        for name in "abc":
            write(f"{{folders[-1]}}/{{name}}", version)
    print(kind, version, file=journal)
    if len(folders) > 2:
        shutil.rmtree(folders.pop(0))
    time.sleep(choose.random() / 10)
"""


def version_of(content):
    assert content == content[:4] * 1000, "the file is not whole"
    return int.from_bytes(content[:4])


def finished(journal):
    return {kind: int(version) for kind, version in map(str.split, journal.read_text().splitlines())}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_after_random_writes_and_a_kill_everything_is_whole_and_no_older_than_the_last_save(pod, tmp_path, seed):
    choose, count = random.Random(seed), 1 + seed % 4
    names = "abcd"[:count]  # not numbers, which would make one host's files look like earlier versions of another's
    seeded = pod(1, count)[0]
    seeded.write({f"folder-{name}/step_0/{part}": bytes(4000) for name in names for part in "abc"}).save()
    hosts, journals = pod(2, count), [tmp_path / f"journal-{name}" for name in names]
    for host, name, journal in zip(hosts, names, journals, strict=True):
        host.python(RANDOM_JOB.format(seed=choose.random(), worker=repr(name), journal=str(journal)))
        host.until_printed("ready")
    end = time.time() + choose.uniform(1, 2.5)
    side_by_side(hosts, lambda host: [host.saver.save() for _ in iter(lambda: time.time() < end, False)])
    has_warning, last_shown = seed % 3 > 0, hosts[0].shown
    for host in hosts:
        host.stop.set()
    side_by_side(hosts, SavingHost.preempt if has_warning else SavingHost.wait)

    restored = pod(3, count)[-1].files
    for name, journal, host in zip(names, journals, hosts, strict=True):
        versions = dict.fromkeys(("in_place", "renamed", "folder", "log"), 0)
        for path, content in restored.items():
            kind, _, rest = path.partition("-")
            if rest.startswith(name) and kind == "log":
                assert host.files[path].startswith(content)
                versions[kind] = max(map(int, content.split()), default=0)
            elif rest.startswith(name):
                versions[kind] = max(versions[kind], version_of(content))
                assert kind != "folder" or all(path[:-1] + part in restored for part in "abc")
        for kind, version in finished(journal).items():
            on_disk, shown = host.files.get(f"{kind}-{name}"), last_shown.get(f"{kind}-{name}")
            # A rewrite in place destroys the version before it, so then the last one that was uploaded must do.
            is_torn = kind == "in_place" and on_disk != restored.get(f"{kind}-{name}")
            if has_warning and not is_torn:
                assert versions[kind] >= version, kind
            elif shown and kind != "log":
                assert versions[kind] >= version_of(shown), kind
        assert len({path.split("/")[1] for path in restored if path.startswith(f"folder-{name}")}) <= 5
