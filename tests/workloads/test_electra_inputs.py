"""ELECTRA's parameters, and the data that it accepts and refuses."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest

from workloads.checks import Hardware, Invalid
from workloads.electra import params
from workloads.electra.data import data_check, labelled, prepare, records, tables
from workloads.files import listing

V3_8 = Hardware("tpu", 8)
RECIPE = (
    '{"use_tpu":true, "num_tpu_cores":8, "tpu_name":"electra-tpu", "vocab_size":64000, "do_lower_case":false, '
    '"num_train_steps":500000, "train_batch_size":512, "generator_hidden_size":1.0, "model_size":"base"}'
)
SHARD = "pretrain_tfrecords/pretrain_data.tfrecord-77-of-1000"


def oracle(shared, name):
    return json.loads((shared / "oracles/electra" / name).read_text())


def machine(raw):
    return V3_8 if raw.get("use_tpu") else Hardware()


def test_settings_resolve_as_in_the_original(shared):
    for case in oracle(shared, "hparams.json").values():
        parsed, resolved = params.parse(case["passed"], machine(case["passed"])), case["resolved"]
        params.parse(resolved, machine(resolved))  # everything that the original prints is accepted too
        shape = parsed.shape(resolved["vocab_size"])
        assert case["discriminator"].items() <= dataclasses.asdict(shape).items()
        assert case["generator"].items() <= dataclasses.asdict(parsed.generator_shape(shape)).items()
        assert shape.embedding_size == (resolved["embedding_size"] or shape.hidden_size)
        assert parsed.predictions(resolved["max_seq_length"]) == resolved["max_predictions_per_seq"]
        ours = {key: value for key, value in vars(parsed).items() if key in resolved and value is not None}
        differing = {key for key, value in ours.items() if value != resolved[key]}
        assert differing == {"do_eval", "keep_checkpoint_max", "model_hparam_overrides"}


def test_the_published_recipe_is_accepted_as_a_map_or_as_text_and_can_be_rehearsed():
    assert params.parse({"hparams": RECIPE}, V3_8) == params.parse(json.loads(RECIPE), V3_8)
    cut = params.parse(params.for_rehearsal({"hparams": RECIPE}, V3_8), Hardware("cpu", 8, rehearsal=True))
    assert (cut.vocab_size, cut.num_train_steps, cut.shape(64000).num_hidden_layers) == (64000, 30, 1)


@pytest.mark.parametrize(
    ("raw", "hardware", "keys"),
    [
        (json.loads(RECIPE), Hardware("tpu", 4), ["num_tpu_cores"]),
        (json.loads(RECIPE), Hardware("gpu", 8), ["use_tpu", "num_tpu_cores", "tpu_name"]),
        ({"train_batch_size": 100, "learning_rat": 1}, V3_8, ["learning_rat", "train_batch_size"]),
        ({"task": "prepare", "learning_rate": 1}, V3_8, ["learning_rate"]),
        ({"electric_objective": True, "two_tower_generator": False, "tpu_zone": None}, V3_8, ["electric_objective"]),
        ({"model_hparam_overrides": {"hidden": 64}}, V3_8, ["model_hparam_overrides.hidden"]),
        ({"model_hparam_overrides": {"hidden_size": 200}}, V3_8, ["model_hparam_overrides"]),
        ({"max_seq_length": 1024}, V3_8, ["max_seq_length"]),
        ({"hparams": "hparams.json"}, V3_8, ["hparams"]),
    ],
)
def test_bad_parameters_are_refused_together(raw, hardware, keys):
    with pytest.raises(Invalid) as refusal:
        params.parse(raw, hardware)
    assert [problem.key for problem in refusal.value.problems] == keys


@pytest.fixture
def original(shared, tmp_path):
    """A data folder exactly as the original wrote it: 1,000 shards, 900 of them empty."""
    shutil.unpack_archive(shared / "oracles/electra/en_uncased/pretrain_tfrecords.tar.gz", tmp_path / "data")
    shutil.copyfile(shared / "oracles/electra/vocab/bert-base-uncased.txt", tmp_path / "data/vocab.txt")
    return tmp_path / "data"


def test_the_originals_folder_is_read(original, tmp_path):
    parsed = params.parse(
        {"pretrain_tfrecords": "gs://old/data/pretrain_tfrecords/pretrain_data.tfrecord*"}, Hardware()
    )
    assert params.check_data(parsed, {"": original}) == []
    corpus = records.load(parsed, listing(original), tmp_path / "model")
    assert (corpus.train.records, corpus.length, corpus.vocab_size) == (100, 128, 30522)
    train, held_out = next(corpus.train.batches(corpus.train.rows, 0)), corpus.held_out
    assert train["input_mask"].sum() + held_out["input_mask"].sum() == 12085
    assert 0 < len(held_out["input_ids"]) == corpus.report["held_out_records"] == 100 - corpus.train.rows


def test_records_that_are_also_under_eval_are_left_out(original, tmp_path):
    (original / "eval").mkdir()
    shutil.copyfile(original / SHARD, original / "eval/a.tfrecord")
    corpus = records.load(params.parse({}, Hardware()), listing(original), tmp_path / "model")
    assert (corpus.train.rows, corpus.report["overlapping_records"], len(corpus.held_out["input_ids"])) == (99, 1, 1)


@pytest.mark.parametrize(
    ("name", "damage", "raw", "message"),
    [
        ("vocab.txt", lambda _: "<unk>\t0\n▁the\t-3.1\n▁of\t-4\ns\t-5\n".encode(), {}, "SentencePiece"),
        ("vocab.txt", lambda data: data.replace(b"[MASK]", b"<mask>"), {}, "is missing [MASK]"),
        ("vocab.txt", lambda data: b"\n" + data, {}, "empty line at line 1"),
        ("vocab.txt", lambda data: b"\n".join(data.split(b"\n")[:5000]), {}, "but vocab_size is 5000"),
        ("vocab.txt", lambda data: b"more\n" + data, {}, "[CLS] is 102"),
        ("vocab.txt", None, {}, "has no vocab.txt"),
        ("vocab.txt", bytes, {"vocab_size": 8000}, "less than the 30,522 pieces"),
        (SHARD, None, {}, f"has only 999 of its 1,000 shards, and lacks {SHARD}."),
        (SHARD, bytes, {"max_seq_length": 64}, "records of length 128, not 64"),
        (SHARD, lambda data: data[:-9], {}, "truncated"),
        (SHARD, lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], {}, "corrupt"),
    ],
)
def test_bad_data_is_refused_at_preview_and_before_step_1(original, tmp_path, name, damage, raw, message):
    data = (original / name).read_bytes()
    (original / name).unlink()
    if damage:
        (original / name).write_bytes(damage(data))
    parsed = params.parse(raw, Hardware())
    assert message in str(params.check_data(parsed, {"": original})[0])
    with pytest.raises(Invalid) as refusal:
        records.load(parsed, listing(original), tmp_path / "model")
    assert message in str(refusal.value)


def test_a_runs_results_are_not_taken_for_text(tmp_path):
    (tmp_path / "events.out.tfevents.1.host").write_bytes(b"\xa3")
    assert "set task: finetune" in str(params.check_data(params.parse({}, Hardware()), {"": tmp_path})[0])


def test_a_part_that_may_be_in_a_remote_input_is_not_missed_at_preview(samples):
    parsed = params.parse({"task": "finetune"}, Hardware())
    assert params.check_data(parsed, {"labelled": samples / "authors"}) == []
    assert "no pretrained model" in str(params.check_data(parsed, {"": samples / "authors"})[0])


def test_sentence_pairs_get_two_segments_and_the_longer_is_cut(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\n")
    (tmp_path / "train.csv").write_text("sentence1,sentence2,label\na,b,yes\nb,a,no\n")
    (tmp_path / "dev.csv").write_text("sentence1,sentence2,label\na a a a a a a,b b,yes\n")
    parsed = params.parse(
        {"task": "finetune", "from_scratch": True, "max_seq_length": 8, "max_discarded": 1}, Hardware()
    )
    held_out = {name: rows.tolist() for name, rows in labelled.load(parsed, listing(tmp_path)).held_out.items()}
    assert held_out["input_ids"] == [[2, 5, 5, 5, 3, 6, 6, 3]]
    assert (held_out["segment_ids"], held_out["label"]) == ([[0, 0, 0, 0, 0, 1, 1, 1]], [1])
    (tmp_path / "dev.csv").write_text("sentence1,sentence2,label\na,b,no\na,b,maybe\n")
    with pytest.raises(Invalid, match="line 3 has the label 'maybe'"):
        labelled.load(parsed, listing(tmp_path))


def described(folder, **raw):
    return params.describe_data(params.parse(raw, Hardware()), {"": folder}, Hardware(), True)


SCRATCH = {"task": "finetune", "from_scratch": True}


def test_text_that_was_added_to_a_folder_of_records_is_said_to_be_unread(original, tmp_path, capsys):
    assert described(original).warnings == []
    (original / "more.txt").write_text("New text.\n")
    (warning,) = described(original).warnings
    records.load(params.parse({}, Hardware()), listing(original), tmp_path / "model")
    assert "only the records, and not more.txt" in warning
    assert f"tpustack warning: {warning}" in capsys.readouterr().out


def test_check_reads_a_table_to_its_end_and_a_preview_only_its_start(tmp_path):
    (tmp_path / "train.tsv").write_text("label\ttext\n" + "1\ta b\n0\tc d\n" * 10_001 + "NaN\te f\n")
    assert params.check_data(params.parse(SCRATCH, Hardware()), {"": tmp_path}) == []
    assert "line 20,004 has the label 'NaN'" in str(described(tmp_path, **SCRATCH).problems[0])


def test_check_says_how_far_it_read_data_that_is_too_large(samples, monkeypatch):
    assert described(samples / "prose/alice.txt").notes[0].endswith(" lines of text; for training")
    monkeypatch.setattr(data_check, "CHECK_BYTES", 1000)
    assert "only the first 100 lines of 3 file(s) were read" in described(samples / "prose").notes[0]


def test_the_shards_of_a_table_are_joined_but_other_files_are_asked_about(save_rows, tmp_path):
    names = ("train-00000-of-00002-1a", "train-00001-of-00002-2b", "validation-00000-of-00001", "test-0")
    for number, name in enumerate(names, 1):
        rows = [{"sentence": f"{'a ' * number}{label}", "label": label} for label in (0, 1)]
        save_rows(f"sst2/{name}.parquet", rows)
    examples = labelled.load(params.parse(SCRATCH, Hardware()), listing(tmp_path))
    assert (len(examples.train["label"]), len(examples.held_out["label"])) == (4, 2)
    save_rows("cola/train-00000-of-00001.parquet", rows)
    assert "train_file: could be any of" in str(described(tmp_path, **SCRATCH).problems[0])
    assert ": 6 rows" in described(tmp_path, **SCRATCH, train_file="*/train*").notes[0]
    (tmp_path / "sst2/train-00001-of-00002-2b.parquet").unlink()
    assert "has only 1 of its 2 shards" in str(described(tmp_path, **SCRATCH, train_file="sst2/*").problems[0])
    assert not described(tmp_path, **SCRATCH, train_file="sst2/*", allow_missing_shards=True).problems


def table(path, numbers, words=3):
    path.write_text("label\ttext\n" + "".join(f"{n % 2}\tw{n}{' a' * (words - 1)}\n" for n in numbers))


def loaded(folder, **raw):
    return labelled.load(params.parse(SCRATCH | raw, Hardware()), listing(folder))


def test_fine_tuning_never_trains_on_a_test_file_or_on_the_evaluations_rows(tmp_path):
    table(tmp_path / "test.tsv", range(300, 400))
    table(tmp_path / "dev.tsv", range(50))
    assert "has no TSV, CSV, JSONL, Parquet or CoNLL file to train on" in str(described(tmp_path, **SCRATCH).problems)
    table(tmp_path / "rows.tsv", range(200))
    report = loaded(tmp_path).report
    assert (report["train_examples"], report["eval_examples"], report["overlapping_examples"]) == (150, 50, 50)
    assert described(tmp_path, **SCRATCH).warnings[0].startswith("50 of 200 training rows are also in the evaluation")


def test_copies_of_a_row_are_held_out_together(tmp_path):
    table(tmp_path / "train.tsv", [*range(100)] * 3)
    rows = tables.read(params.parse(SCRATCH, Hardware()), listing(tmp_path), [])
    assert (len(rows.train), len(rows.held_out)) == (270, 30)
    assert not {row.texts for row in rows.train} & {row.texts for row in rows.held_out}


def test_the_length_fits_the_rows_and_cutting_much_is_refused_before_the_job(tmp_path):
    table(tmp_path / "train.tsv", range(20), words=400)
    examples = loaded(tmp_path)
    assert (examples.train["input_ids"].shape[1], examples.report["truncated_share"]) == (408, 0)
    short = params.parse(SCRATCH | {"max_seq_length": 128}, Hardware())
    assert "Raise max_seq_length, up to 512" in str(params.check_data(short, {"": tmp_path}))
    assert "`max_discarded: 0.69`" in str(described(tmp_path, **SCRATCH, max_seq_length=128).problems[0])
    assert loaded(tmp_path, max_seq_length=128, max_discarded=0.69).report["truncated_share"] == pytest.approx(
        0.69, 0.01
    )


def refusals(folder, **raw):
    """What `check` says, and what the job says."""
    (problem,) = described(folder, **raw).problems
    parsed = params.parse(raw, Hardware())
    with pytest.raises(Invalid) as in_the_job:
        if parsed.task == "finetune":
            labelled.load(parsed, listing(folder))
        else:
            prepare.run(parsed, listing(folder), folder / "out")
    return str(problem), str(in_the_job.value)


def save_texts(folder, task, texts):
    rows = "label\ttext\n" + "".join(f"{number % 2}\t{text}\n" for number, text in enumerate(texts))
    (folder / "train.txt").write_text(rows if task == "finetune" else "\n".join(texts))
    return SCRATCH if task == "finetune" else {"task": task, "held_out_share": 0}


@pytest.mark.parametrize("task", ["finetune", "prepare"])
def test_unknown_words_are_lost_text_and_are_counted_in_characters(tmp_path, task):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n")
    raw = save_texts(tmp_path, task, [f"{'a ' * 30}ภาษาไทยคำ{number}" for number in range(10)])
    for message in refusals(tmp_path, **raw):
        assert "100 of 400 characters are in words that become [UNK]. Use a model" in message
        assert "`max_discarded: 0.25`" in message
    assert "25.0% of the characters are in unknown words" in described(tmp_path, **raw, max_discarded=0.25).notes[-1]


@pytest.mark.parametrize("task", ["finetune", "prepare"])
@pytest.mark.parametrize("short", [[], ["ภาษา", "ไทย"]])
def test_text_without_spaces_is_refused_with_advice_that_works(tmp_path, task, short):
    texts = [["ภาษา", "ไทย"] * count for count in range(30, 40)]
    raw = save_texts(tmp_path, task, [*map("".join, texts), *short])
    for message in refusals(tmp_path, **raw):
        assert "spaces between" in message and "vocab_size" not in message
    save_texts(tmp_path, task, [*map(" ".join, texts), *short])
    assert "and 0.0% of the characters are in unknown words" in described(tmp_path, **raw).notes[-1]


def test_cutting_long_lines_as_the_original_does_is_refused_if_it_loses_much(tmp_path):
    raw = save_texts(tmp_path, "prepare", ["a " * 504] * 10) | {"split_long_lines": False}
    for message in refusals(tmp_path, **raw):
        assert "3,780 of 5,040 tokens do not fit in their examples. Set split_long_lines: true" in message
    assert "75.0% of the tokens are cut" in described(tmp_path, **raw, max_discarded=0.75).notes[-1]


def test_check_says_what_each_text_file_is_for_and_why_one_is_not_read(tmp_path):
    for name in ("corpus.txt", "val_di_fiemme.txt", "blood_test.txt", "README.md"):
        (tmp_path / name).write_text(f"The text of {name}\n")
    notes = "\n".join(described(tmp_path, task="prepare").notes)
    assert "corpus.txt: 1 lines of text; for training" in notes
    assert "val_di_fiemme.txt: 1 lines of text; for evaluation and not for training, because" in notes
    assert "blood_test.txt: not read, because a word such as test is in the path" in notes
    assert "README.md: not read, because such a name" in notes


@pytest.mark.parametrize("name", ["news.txt", "train.parquet", "pretrain_data.tfrecord-0-of-1"])
def test_a_git_lfs_pointer_is_refused_at_preview(tmp_path, name):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:01\nsize 734003200\n")
    assert "git lfs pull" in str(params.check_data(params.parse({}, Hardware()), {"": tmp_path}))


def test_the_settings_that_the_stack_replaces_give_a_warning_and_the_same_run():
    added = {"tpu_zone": "europe-west4-a", "gcp_project": None, "model_dir": "gs://old", "keep_checkpoint_max": 0}
    parsed = params.parse(json.loads(RECIPE) | added, V3_8)
    assert [problem.key for problem in params.warnings(parsed, V3_8, [""])] == ["tpu_zone", "model_dir"]
    plain = params.parse(json.loads(RECIPE), V3_8)
    changed = [field for field in dataclasses.fields(parsed) if vars(parsed)[field.name] != vars(plain)[field.name]]
    assert [field.metadata["identity"] for field in changed] == [False, False]


def test_the_manual_names_every_parameter():
    manual = "".join((Path(__file__).parents[2] / f"docs/{page}.md").read_text() for page in ("electra", "workloads"))
    names = {field.name for cls in (params.Pretrain, params.Finetune) for field in dataclasses.fields(cls)}
    assert [name for name in names - {"ignored", "earlier_rules"} if f"`{name}`" not in manual] == []
