"""Tokenizing and packing, against what the original produced."""

import codecs
import gzip
import json
import shutil

import pytest

from workloads.checks import Hardware, Invalid
from workloads.electra import params, prepare
from workloads.electra.tokenizer import Tokenizer, words
from workloads.electra.vocabulary import Casing, Vocabulary, read_pieces
from workloads.files import listing
from workloads.records import example, tfrecord


def prepared(data, folder, **raw):
    result = prepare.run(params.parse({"task": "prepare", **raw}, Hardware()), listing(data), folder)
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
    shutil.copy(oracle / meta["vocab"], data / "vocab.txt")
    result, records = prepared(data, tmp_path / "out", seed=meta["python_random_seed"])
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


def test_accents_survive_lower_casing_when_asked_and_the_setting_stays_with_the_data(tmp_path):
    (tmp_path / "text").write_text("Grüße aus Köln.\nがっこう です。\n한국어 문장.\n" * 30)
    kept, _ = prepared(tmp_path / "text", tmp_path / "kept", strip_accents=False)
    assert {"grüße", "がっこう", "한국어"} < set(read_pieces(tmp_path / "kept/vocab.txt"))
    assert kept["warnings"] == []
    stripped, _ = prepared(tmp_path / "text", tmp_path / "stripped")
    assert "Set strip_accents: false" in stripped["warnings"][0]
    (problem,) = params.check_data(params.parse({"strip_accents": True}, Hardware()), {"": tmp_path / "kept"})
    assert (problem.key, "is false in" in problem.message) == ("strip_accents", True)


def test_a_vocabulary_of_another_language_is_warned_of(shared, tmp_path):
    (tmp_path / "data").mkdir()
    shutil.copy(shared / "data/prose/ja.txt.gz", tmp_path / "data")
    shutil.copy(shared / "oracles/electra/vocab/en-uncased-4096.txt", tmp_path / "data/vocab.txt")
    result, _ = prepared(tmp_path / "data", tmp_path / "out")
    assert result["unknown_share"] > 0.5
    assert "of the tokens are [UNK]" in result["warnings"][0]


def test_text_and_vocabulary_saved_on_windows_give_the_same_records(samples, tmp_path):
    _, records = prepared(samples / "prose/alice.txt", tmp_path / "clean")
    (tmp_path / "data").mkdir()
    text, pieces = (
        (path.read_text().replace("\n", "\r\n")) for path in (samples / "prose/alice.txt", tmp_path / "clean/vocab.txt")
    )
    (tmp_path / "data/Alice.TXT").write_bytes(text.encode("utf-16"))
    (tmp_path / "data/Vocab.txt").write_bytes(codecs.BOM_UTF8 + pieces.encode() + b"\r\n")
    (tmp_path / "data/README.md").write_text("Not part of the corpus.")
    (tmp_path / "data/more.jsonl").write_text('{"text": "Nor is this."}')
    result, again = prepared(tmp_path / "data", tmp_path / "windows")
    assert again == records
    assert "such as more.jsonl were left out" in result["warnings"][0]


@pytest.mark.parametrize("ending", ["parquet", "jsonl.zst"])
def test_rows_of_documents_give_the_same_records_as_text(samples, save_rows, tmp_path, ending):
    documents = (samples / "prose/alice.txt").read_text().strip().split("\n\n")
    save_rows(f"data/train-0.{ending}", [{"url": "https://a.test", "text": each} for each in documents])
    save_rows(f"data/validation-0.{ending}", [{"text": "Alice was here."}])
    save_rows(f"data/test-0.{ending}", [{"text": "Not this."}])
    result, records = prepared(tmp_path / "data", tmp_path / "rows")
    assert records == prepared(samples / "prose/alice.txt", tmp_path / "text")[1]
    assert (result["eval_records"], result["warnings"]) == (1, [])


def test_a_corpus_column_that_is_in_doubt_must_be_named(save_rows, tmp_path):
    path = save_rows("a.jsonl", [{"title": "A", "body": "Some words here."}])
    with pytest.raises(Invalid, match=r"Set text_columns\. Its columns are title, body"):
        prepared(path, tmp_path / "out")
    assert prepared(path, tmp_path / "out", text_columns="Body")[0]["train_records"] == 1


def test_text_with_no_words_is_refused(tmp_path):
    (tmp_path / "blank.txt").write_text("\n \n\u200b\n")
    with pytest.raises(Invalid, match="Add text"):
        prepared(tmp_path / "blank.txt", tmp_path / "out")
