"""Tokenizing and packing, against what the original produced."""

import codecs
import gzip
import json
import shutil
from collections import Counter
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workloads.checks import Hardware, Invalid
from workloads.electra import params
from workloads.electra.data import inputs, packing, prepare
from workloads.electra.data.tokenizer import Tokenizer, words
from workloads.electra.data.vocabulary import SPECIAL, Casing, Vocabulary, read_pieces
from workloads.electra.settings import Prepare
from workloads.files import listing
from workloads.records import example, tfrecord
from workloads.splits import without_ignored

AS_THE_ORIGINAL = {"split_long_lines": False, "held_out_share": 0, "max_discarded": 1}


def prepared(data, folder, **raw):
    parsed = params.parse({"task": "prepare", **raw}, Hardware())
    result = prepare.run(parsed, without_ignored(listing(data), parsed), folder)
    shards = sorted((folder / "pretrain_tfrecords").iterdir())
    return result, [example.decode(payload, shard) for shard in shards for payload in tfrecord.read(shard)]


@pytest.mark.parametrize("mode", ["uncased", "cased", "lower_keep_accents"])
def test_every_tokenizer_case_matches(shared, mode):
    oracle = json.loads((shared / "oracles/electra/tokenizer_cases.json").read_text())
    flags = oracle["modes"][mode]
    casing = Casing(flags["do_lower_case"], flags["do_lower_case"] and flags["strip_accents"])
    tokenizer = Tokenizer(Vocabulary(read_pieces(shared / "oracles/electra" / flags["vocab"]), casing))
    assert len(oracle["cases"]) == 60
    for case in oracle["cases"]:
        assert (words(case["text"], casing), tokenizer.encode(case["text"])) == (case[mode]["words"], case[mode]["ids"])


@pytest.mark.parametrize("name", ["en_uncased", "multi_cased"])
def test_with_the_same_seed_the_records_are_the_originals(shared, tmp_path, name):
    oracle = shared / "oracles/electra"
    meta = json.loads((oracle / name / "meta.json").read_text())
    data = shutil.copytree(oracle / name / "corpus", tmp_path / "data")
    data.chmod(0o755)  # the original may be read-only
    shutil.copy(oracle / meta["vocab"], data / "vocab.txt")
    result, records = prepared(data, tmp_path / "out", seed=meta["python_random_seed"], **AS_THE_ORIGINAL)
    with gzip.open(oracle / name / "records.jsonl.gz") as file:
        assert records == [{key: record[key] for key in records[0]} for record in map(json.loads, file)]
    assert result["do_lower_case"] == ("--do-lower-case" in meta["flags"]), "the casing is told from the vocabulary"
    assert result["warnings"] == []


def test_the_vocabulary_and_records_do_not_depend_on_the_cores(launch, shared, tmp_path):
    (tmp_path / "data").mkdir()
    shutil.copy(shared / "data/prose/en.train.txt.gz", tmp_path / "data")
    chosen = {"task": "prepare", "vocab_size": 3000, "max_text_mb": 1.2, "num_out_files": 2}
    one, two = (
        launch("workloads.electra", {**chosen, "num_processes": count}, tmp_path / "data", tmp_path / str(count))
        for count in (1, 2)
    )
    assert (one.finish().result["vocab_size"], two.finish().result["unknown_share"]) == (3000, 0)
    for name in ("vocab.txt", *(f"pretrain_tfrecords/pretrain_data.tfrecord-{n}-of-2" for n in (0, 1))):
        assert (one.model / name).read_bytes() == (two.model / name).read_bytes() != b""
    assert {"the", "##ing"} < set(read_pieces(one.model / "vocab.txt"))


@pytest.mark.parametrize(
    "text",
    [
        "ข้าว ข่าว ขาว ป่า ป้า ปา ดี ดู",
        "कुल कल केला कला मूल मल मेल",
        "ma má mà mả mã mạ",
        "かき かぎ がき はん ばん ぱん",
        "간 갈 감 한국 학교",
        "kır kir KIR KİR şu su ölü ulu",
    ],
    ids=["Thai", "Hindi", "Vietnamese", "Japanese", "Korean", "Turkish"],
)
def test_distinct_words_stay_distinct_and_whole_also_if_only_vocab_txt_is_kept(tmp_path, text):
    (tmp_path / "text").write_text(f"{text}\n" * 10)
    prepared(tmp_path / "text", tmp_path / "out")
    for files in (listing(tmp_path / "out"), listing(tmp_path / "out/vocab.txt")):
        vocabulary = inputs.vocabulary(Prepare(), files)
        assert [vocabulary.pieces[number] for number in Tokenizer(vocabulary).encode(text)] == text.split()


def test_accents_are_stripped_when_asked_and_the_setting_stays_with_the_data(tmp_path):
    (tmp_path / "text").write_text("Grüße aus Köln.\n" * 30)
    prepared(tmp_path / "text", tmp_path / "out", strip_accents=True)
    assert "koln" in read_pieces(tmp_path / "out/vocab.txt")
    (problem,) = params.check_data(params.parse({"strip_accents": False}, Hardware()), {"": tmp_path / "out"})
    assert (problem.key, "is true in" in problem.message) == ("strip_accents", True)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.none() | st.lists(st.integers(5, 99), max_size=40)), st.integers(8, 20), st.integers(0, 99))
def test_packing_keeps_every_token_and_no_example_is_too_long(lines, length, seed):
    packed = list(packing.pack(lines, length, Random(seed)))
    assert sorted(n for first, second in packed for n in first + second) == sorted(
        n for ids in lines for n in ids or []
    )
    assert all(0 < len(first + second) <= length - 3 for first, second in packed)


def words_in(folder):
    pieces = read_pieces(folder.parent / "vocab.txt")
    records = [example.decode(payload, shard) for shard in folder.iterdir() for payload in tfrecord.read(shard)]
    return Counter(pieces[number] for record in records for number in record["input_ids"] if number > 4)


def corpus_of_words(folder, **files):
    """Each line is one word that the vocabulary has."""
    folder.mkdir()
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
    (folder / "vocab.txt").write_text("\n".join([*SPECIAL, *sorted(set().union(*files.values()))]))
    return folder


def test_dev_and_test_files_are_not_trained_on_and_markdown_is(tmp_path):
    files = {"train.txt": ["a", "both"], "valid.txt": ["v", "both"], "test.txt": ["t"], "chapter.md": ["m"]}
    result, _ = prepared(corpus_of_words(tmp_path / "data", **files), tmp_path / "out")
    assert set(words_in(tmp_path / "out/pretrain_tfrecords")) == {"a", "m"}
    assert set(words_in(tmp_path / "out/eval")) == {"v", "both"}
    assert (result["overlapping_lines"], result["truncated_share"]) == (1, 0)


def test_without_a_dev_file_each_line_is_either_trained_on_or_held_out(tmp_path):
    lines = [f"w{number}" for number in range(1000)] * 2
    result, _ = prepared(corpus_of_words(tmp_path / "data", text=lines), tmp_path / "out")
    train, held_out = (words_in(tmp_path / "out" / name) for name in ("pretrain_tfrecords", "eval"))
    assert train + held_out + held_out == Counter(lines) and not train & held_out
    assert result["held_out_lines"] == 2 * len(held_out) == pytest.approx(100, abs=30)


def test_a_file_of_pairs_is_warned_of(tmp_path, capsys):
    (tmp_path / "pairs.txt").write_text("A dog.\tEin Hund.\n" * 5)
    prepared(tmp_path / "pairs.txt", tmp_path / "out")
    assert "tpustack warning: pairs.txt has columns" in capsys.readouterr().out


def test_a_vocabulary_of_another_language_is_warned_of_once_it_is_allowed(shared, tmp_path):
    (tmp_path / "data").mkdir()
    shutil.copy(shared / "data/prose/ja.txt.gz", tmp_path / "data")
    shutil.copy(shared / "oracles/electra/vocab/en-uncased-4096.txt", tmp_path / "data/vocab.txt")
    result, _ = prepared(tmp_path / "data", tmp_path / "out", max_discarded=1)
    assert result["unknown_share"] > 0.5
    assert "of the tokens are [UNK]" in result["warnings"][0]


def test_text_and_vocabulary_saved_on_windows_give_the_same_records(samples, tmp_path):
    _, records = prepared(samples / "prose/alice.txt", tmp_path / "clean", held_out_share=0)
    (tmp_path / "data").mkdir()
    text, pieces = (
        (path.read_text().replace("\n", "\r\n")) for path in (samples / "prose/alice.txt", tmp_path / "clean/vocab.txt")
    )
    (tmp_path / "data/Alice.TXT").write_bytes(text.encode("utf-16"))
    (tmp_path / "data/Vocab.txt").write_bytes(codecs.BOM_UTF8 + pieces.encode() + b"\r\n")
    (tmp_path / "data/README.md").write_text("Not part of the corpus.")
    (tmp_path / "data/more.jsonl").write_text('{"text": "Nor is this."}')
    with pytest.raises(Invalid, match=r'would not be read.*`ignore_files: \["more.jsonl"\]`'):
        prepared(tmp_path / "data", tmp_path / "windows")
    assert prepared(tmp_path / "data", tmp_path / "windows", ignore_files="*.jsonl", held_out_share=0)[1] == records


@pytest.mark.parametrize("ending", ["parquet", "jsonl.zst"])
def test_rows_of_documents_give_the_same_records_as_text(samples, save_rows, tmp_path, ending):
    documents = (samples / "prose/alice.txt").read_text().strip().split("\n\n")
    save_rows(f"data/train-0.{ending}", [{"url": "https://a.test", "text": each} for each in documents])
    save_rows(f"data/validation-0.{ending}", [{"text": "Alice was here."}])
    save_rows(f"data/test-0.{ending}", [{"text": "Not this."}])
    result, records = prepared(tmp_path / "data", tmp_path / "rows")
    assert records == prepared(samples / "prose/alice.txt", tmp_path / "text", held_out_share=0)[1]
    assert (result["eval_records"], result["warnings"]) == (1, [])


def test_a_corpus_column_that_is_in_doubt_must_be_named(save_rows, tmp_path):
    path = save_rows("a.jsonl", [{"title": "A", "body": "Some words here."}])
    with pytest.raises(Invalid, match=r'Its columns are title, body.*`text_columns: \["body"\]`'):
        prepared(path, tmp_path / "out")
    assert prepared(path, tmp_path / "out", text_columns="Body")[0]["train_records"] == 1


def test_text_with_no_words_is_refused(tmp_path):
    (tmp_path / "blank.txt").write_text("\n \n\u200b\n")
    with pytest.raises(Invalid, match="Add text"):
        prepared(tmp_path / "blank.txt", tmp_path / "out")
