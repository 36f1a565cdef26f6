"""Shards: the container, the two decoders and the stream of batches."""

import gzip
import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workloads import files
from workloads.checks import Invalid
from workloads.records import columns, decoders, example, stream, tfrecord

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def as_lists(decoded, count):
    parts = {name: np.split(column.values, np.cumsum(column.lengths)[:-1]) for name, column in decoded.items()}
    return [{name: part[index].tolist() for name, part in parts.items()} for index in range(count)]


@pytest.mark.parametrize("problem", ["translate_ende_small_packed", "sentiment_sst2_small"])
def test_both_decoders_read_tensorflows_shards(shared, problem):
    oracle = shared / "oracles/t2t"
    records = map(json.loads, gzip.decompress((oracle / f"records/{problem}.jsonl.gz").read_bytes()).splitlines())
    for name, group in itertools.groupby(records, lambda record: record["file"]):
        expected = [{key: record[key] for key in record.keys() - {"file", "index"}} for record in group]
        payloads = list(tfrecord.read(oracle / "data" / name))
        assert [example.decode(payload, name) for payload in payloads] == expected
        assert as_lists(columns._decode_vectorised(payloads), len(payloads)) == expected


def test_what_we_write_is_byte_for_byte_what_tensorflow_wrote(shared, tmp_path):
    original = shared / "oracles/t2t/data/translate_ende_small_packed-dev-00000-of-00001"
    tfrecord.write(tmp_path / "again", (example.encode(features) for features in example.peek(original, 1000)))
    assert (tmp_path / "again").read_bytes() == original.read_bytes()


values = st.lists(st.integers(0, 200) | st.integers(0, 2**28 - 1), min_size=1, max_size=70)
usual = st.fixed_dictionaries({"a": values, "b": values, "long": values}).flatmap(
    lambda features: st.permutations(list(features.items())).map(dict)
)
unusual = st.dictionaries(st.sampled_from(["a", "b"]), st.lists(st.integers(-(2**31), 2**31 - 1), max_size=4))


@quick
@given(st.lists(usual, min_size=1, max_size=5) | st.lists(usual | unusual, min_size=1, max_size=5))
def test_any_block_of_examples_round_trips(records):
    names = {name for record in records for name in record}
    decoded = columns.decode([example.encode(record) for record in records], "shard")
    assert as_lists(decoded, len(records)) == [{name: record.get(name, []) for name in names} for record in records]


@quick
@given(usual, st.data())
def test_the_decoders_agree_on_damaged_examples(record, data):
    payload = bytearray(example.encode(record))
    payload[data.draw(st.integers(0, len(payload) - 1))] = data.draw(st.integers(0, 255))
    try:
        decoded = as_lists(columns.decode([bytes(payload)], "shard"), 1)
    except Invalid as error:
        assert "shard" in str(error)
    else:
        assert decoded == [example.decode(bytes(payload), "shard")]


def test_every_flipped_byte_and_every_cut_is_named(tmp_path):
    first, second = tfrecord.frame(b"first"), tfrecord.frame(b"second")
    whole, path = first + second, tmp_path / "shard-7"
    for position in range(len(whole)):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        with pytest.raises(Invalid, match="shard-7: is corrupt"):
            list(tfrecord.read(path))
    for size in set(range(1, len(whole))) - {len(first)}:
        path.write_bytes(whole[:size])
        for check in (lambda path: list(tfrecord.read(path)), tfrecord.check_whole):
            with pytest.raises(Invalid, match="shard-7: is truncated"):
                check(path)
    path.write_bytes(gzip.compress(whole))
    with pytest.raises(Invalid, match="gzip"):
        tfrecord.peek(path)


def test_a_record_longer_than_a_block_is_read(tmp_path):
    payloads = [b"", b"x" * (3 * tfrecord.BLOCK_BYTES), b"y"]
    tfrecord.write(tmp_path / "shard", payloads)
    assert list(tfrecord.read(tmp_path / "shard")) == payloads
    tfrecord.check_whole(tmp_path / "shard")


def numbered(folder, sizes):
    """Shards whose records hold 0, 1, 2..."""
    numbers = itertools.count()
    for shard, size in enumerate(sizes):
        tfrecord.write(folder / f"part-{shard}", (example.encode({"n": [next(numbers)]}) for _ in range(size)))
    return files.listing(folder)


def to_rows(block, file):
    return {"n": block["n"].values}, {"odd": (block["n"].values % 2).sum()}


def first(batches, count):
    return [batch["n"].tolist() for batch in itertools.islice(batches, count)]


@pytest.fixture(scope="module", params=[[0, 100, 0, 91, 1], [0, 1, 2, 5] * 96], ids=["one lane", "many lanes"])
def records(request, tmp_path_factory):
    return stream.scan(numbered(tmp_path_factory.mktemp("shards"), request.param), to_rows)


def test_each_epoch_is_a_new_shuffle_of_every_record(records):
    steps = records.records // 48
    one, two = np.reshape(first(records.batches(48, seed=1), 2 * steps), (2, -1))
    assert sorted(one) == sorted(two) == list(range(records.records))
    assert (one != two).mean() > 0.9
    assert (np.abs(np.diff(one)) == 1).mean() < 0.2
    assert first(records.batches(48, seed=2), 1) != first(records.batches(48, seed=1), 1)
    assert records.tally == {"odd": records.records // 2}


@pytest.mark.parametrize("hosts", [2, 3, 20])
def test_global_batches_do_not_depend_on_the_hosts(records, hosts):
    parts = [first(records.batches(60, 1, 11, host, hosts), 4) for host in range(hosts)]
    assert np.concatenate(parts, axis=1).tolist() == first(records.batches(60, 1, 11), 4)


def test_resuming_at_any_step_continues_the_same_stream(records):
    whole = first(records.batches(20, 1), 90)
    for start in (1, 9, 38, 39, 85):
        assert first(records.batches(20, 1, start), 5) == whole[start : start + 5]


def test_a_host_reads_only_its_share_even_far_into_a_run(tmp_path):
    shards, read = numbered(tmp_path, [2] * 1600), set()
    records = stream.scan(shards, lambda block, file: read.add(file.name) or to_rows(block, file))
    read.clear()
    assert len(first(records.batches(32, 1, start=10**9, host=1, hosts=8), 10)) == 10
    assert 0 < len(read) < 80


def test_rows_in_order_come_in_even_batches(records):
    batches = [batch["n"] for batch in stream.rebatch(records.in_order(), 50)]
    assert {len(batch) for batch in batches[:-1]} == {50}
    assert sorted(np.concatenate(batches)) == list(range(records.records))


def test_a_scan_is_remembered_until_the_data_or_the_recipe_changes(tmp_path):
    cache, calls = tmp_path / ".index.json", []

    def scan(recipe):
        calls.clear()
        return stream.scan(files.listing(tmp_path), lambda *given: calls.append(1) or to_rows(*given), cache, recipe)

    numbered(tmp_path, [4])
    assert scan(64).records == 4 and calls
    stale = scan(64)
    assert stale.tally == {"odd": 2} and not calls
    assert scan(128).records == 4 and calls
    numbered(tmp_path, [3])
    assert scan(128).records == 3
    with pytest.raises(Invalid, match="part-0: has changed"):
        next(stale.batches(2, 1))


def test_decoding_in_other_processes_gives_the_same_batches_and_errors(tmp_path, monkeypatch):
    shards = numbered(tmp_path, [50, 50, 50])
    expected = first(stream.scan(shards, to_rows).batches(16, 1), 20)
    monkeypatch.setattr(stream, "PARALLEL_BYTES", 0)
    monkeypatch.setattr(decoders, "cores", lambda: 2)
    records = stream.scan(shards, to_rows)
    assert records.decode is decoders.decode_in_pool
    assert first(records.batches(16, 1), 20) == expected
    (tmp_path / "part-1").write_bytes((tmp_path / "part-1").read_bytes()[:-1] + b"?")
    with pytest.raises(Invalid, match="part-1: is corrupt"):
        stream.scan(shards, to_rows)


def test_decoders_end_when_the_job_is_killed():
    code = "from workloads.records.decoders import *; decode_in_pool(b'', '', 0); os.kill(os.getpid(), 9)"
    # The children share the job's output, so reading it to its end waits for them too.
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, timeout=60)
    assert done.returncode == -9
