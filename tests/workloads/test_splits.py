"""The one rule for the names of splits, and the rows that are held out."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workloads.files import File
from workloads.records.columns import Column
from workloads.splits import held_out_hashes, split_of, text_hash

NAMES = {
    "train": ["a.txt", "latest.txt", "testament.txt", "device.txt", "test/train.tsv", "training_set.csv", "valley.md"],
    "dev": ["wiki.valid.raw", "val2.csv", "Dev.TSV", "eval/train-0.parquet", "validation/a.txt", "myDevSet.json"],
    "test": ["test.txt", "train/test-0.parquet", "eng.testb", "newstest2014.en", "testset.csv", "TestData.csv"],
}


@pytest.mark.parametrize("split", NAMES)
def test_a_path_names_its_split(split):
    assert [path for path in NAMES[split] if split_of(File(path, path, 0)) != split] == []


def test_the_hash_of_a_text_is_fixed_and_ignores_only_case_and_spaces():
    assert text_hash("A  dog") == text_hash("a dog ") == 0xFE02E6665A225AC7
    assert len({text_hash("a", "b"), text_hash("a b"), text_hash("á b")}) == 3


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 60)).filter(lambda hashes: len(set(hashes)) > 1), st.integers(1, 10))
def test_the_held_out_rows_are_enough_never_all_and_the_same_in_any_order(hashes, most):
    chosen = held_out_hashes(hashes, 0.2, most)
    assert chosen == held_out_hashes(sorted(hashes, reverse=True), 0.2, most) < set(hashes)
    rows, wanted = sum(each in chosen for each in hashes), min(most, max(1, round(0.2 * len(hashes))))
    assert rows >= wanted or len(chosen) == len(set(hashes)) - 1
    assert rows - hashes.count(max(chosen)) < wanted


def test_records_have_the_same_hash_only_if_they_have_the_same_ids():
    first, padded, *others = Column.of([[5, 6], [5, 6, 0], [6, 5], [], [5, 7], [11]]).hashes().tolist()
    assert first == padded and len({first, *others}) == 5
