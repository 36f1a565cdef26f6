"""From a data folder, plain files or a user's problem class to packed rows."""

import gzip
import json
import shutil
import subprocess
import tarfile
import textwrap
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workloads.checks import Hardware, Invalid
from workloads.records import example, tfrecord
from workloads.records.columns import Column
from workloads.t2t import params, translate_problem
from workloads.t2t.__main__ import prepare
from workloads.t2t.data import datagen, dataset
from workloads.t2t.data.packing import Packer
from workloads.t2t.data.vocabulary import before_eos
from workloads.t2t.settings import SIDES
from workloads.text.options import paste
from workloads.trainer.job import Job

ROOT = Path(__file__).parents[2]


@pytest.fixture
def load(tmp_path_factory):
    def load(data, **raw):
        job = Job(data_dir=data, model_dir=tmp_path_factory.mktemp("model"))
        parsed = params.parse(raw, Hardware())
        h, shards = prepare(job, parsed, tmp_path_factory.mktemp("scratch"))
        return dataset.load(shards, h, 2, parsed, job.model_dir / "index.json")

    return load


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name="data", **files):
        for file, text in files.items():
            (path := tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return tmp_path / name

    return write


@pytest.fixture
def original(shared, tmp_path):
    """A copy of the original's data folder that a test may damage."""
    (tmp_path / "original").mkdir()
    for file in (shared / "oracles/t2t/data").iterdir():
        shutil.copyfile(file, tmp_path / "original" / file.name)
    return tmp_path / "original"


def examples_in(rows, sides):
    """The ids of each example, on each side. Positions must count from 0 in each."""
    found = []
    for row in range(len(rows["targets"])):
        for segment in range(1, rows[f"{sides[0]}_segment"][row].max() + 1):
            places = {side: np.flatnonzero(rows[f"{side}_segment"][row] == segment) for side in sides}
            for side, columns in places.items():
                assert rows[f"{side}_position"][row, columns].tolist() == (columns - columns[0]).tolist()
            found.append(tuple(rows[side][row, columns].tolist() for side, columns in places.items()))
    return found


def texts(data):
    found = [ids for rows in data.train.in_order() for ids in examples_in(rows, SIDES[data.shards.task])]
    return sorted(tuple(data.shards.vocabulary.decode(before_eos(ids)) for ids in sides) for sides in found)


def refusal(data, **raw):
    return "\n".join(map(str, params.check_data(params.parse(raw, Hardware()), {"": data, ".": Path.cwd()})))


ids = st.lists(st.integers(1, 99), max_size=14)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(ids, ids)))
def test_packing_keeps_every_pair_that_fits_and_counts_the_rest(pairs):
    sides = {"inputs": Column.of([pair[0] for pair in pairs]), "targets": Column.of([pair[1] for pair in pairs])}
    rows, counts = Packer("translate", 12, max_target_length=10)(sides)
    kept = [(source, target[:10]) for source, target in pairs if 0 < len(source) <= 12 and target]
    assert sorted(examples_in(rows, ("inputs", "targets"))) == sorted(kept)
    assert counts["dropped"] == len(pairs) - len(kept)
    assert counts["cut"] == sum(len(target) > 10 for _, target in pairs)
    assert counts["padding"] == (rows["inputs"] == 0).sum() + (rows["targets"] == 0).sum()


def test_long_running_text_is_cut_into_pieces():
    rows, counts = Packer("language_model", 4)({"targets": Column.of([[2, 3, 4, 5, 6, 1], [7, 1]])})
    assert sorted(examples_in(rows, ["targets"])) == [([2, 3, 4, 5],), ([6, 1],), ([7, 1],)]
    assert (counts["cut"], counts["dropped"], counts["padding"]) == (1, 0, 0)


@pytest.mark.parametrize(
    ("problem", "task", "records", "length"),
    [
        ("translate_ende_small", "translate", 1000, 64),
        ("translate_ende_small_packed", "translate", 329, 64),
        ("languagemodel_prose_small", "language_model", 800, 256),
        ("languagemodel_prose_small_packed", "language_model", 639, 64),
        ("sentiment_sst2_small", "classify", 1000, 128),
    ],
)
def test_the_originals_problems_are_worked_out_from_their_records(shared, load, problem, task, records, length):
    assert not refusal(shared / "oracles/t2t/data", problem=problem)
    data = load(shared / "oracles/t2t/data", problem=problem)
    assert (data.shards.task, data.train.records, data.length) == (task, records, length)
    assert data.classes == (("0", "1") if task == "classify" else ())
    assert data.batch_rows * data.length == 2 * 4096
    assert data.padding < 0.15
    assert data.train.tally["dropped"] == 0
    if task != "language_model":
        lines = (shared / f"oracles/t2t/source/{problem.removesuffix('_packed')}.train.jsonl").read_text().splitlines()
        assert texts(data) == sorted(tuple(json.loads(line)[side] for side in SIDES[task]) for line in lines)


def test_labels_stay_with_their_sentences(shared, load):
    data = load(shared / "oracles/t2t/data", problem="sentiment_sst2_small")
    lines = (shared / "oracles/t2t/source/sentiment_sst2_small.dev.jsonl").read_text().splitlines()
    rows = {**data.dev_rows, **{f"targets_{part}": data.dev_rows[f"inputs_{part}"] for part in ("segment", "position")}}
    found = [
        (data.shards.vocabulary.decode(ids[:-1]), labels[0]) for ids, labels in examples_in(rows, SIDES["translate"])
    ]
    assert sorted(found) == sorted(tuple(json.loads(line).values()) for line in lines)


def test_rev_swaps_the_languages(original, load):
    forward, backward = (texts(load(original, problem=f"translate_ende_small{end}")) for end in ("", "_rev"))
    assert sorted(pair[::-1] for pair in forward) == backward


def test_a_wrong_vocabulary_is_named_whether_smaller_or_larger(original):
    small, large = (next(original.glob(f"vocab.{name}*")) for name in ("sentiment", "translate"))
    contents = small.read_bytes(), large.read_bytes()
    small.write_bytes(contents[1])
    large.write_bytes(contents[0])
    assert "2048.subwords: is not the vocabulary of translate_ende_small: it has 1,040 entries" in refusal(
        original, problem="translate_ende_small"
    )
    assert "differently from the records" in refusal(original, problem="sentiment_sst2_small")
    small.write_text("[PAD]\n[UNK]\nthe\n")
    assert "is not a valid Tensor2Tensor subword vocabulary" in refusal(original, problem="sentiment_sst2_small")


def test_faults_in_a_data_folder_are_named(original, load):
    assert "the data has several problems" in refusal(original)
    assert "matches no shard translate_ende_smal-train-*" in refusal(original, problem="translate_ende_smal")
    assert "whose task is classify" in refusal(original, problem="sentiment_sst2_small", model="transformer")
    assert "source: en: does not apply" in refusal(original, problem="translate_ende_small", source="en", target="de")

    shard = original / "translate_ende_small-train-00003-of-00004"
    shard.write_bytes(shard.read_bytes()[:-5])
    assert f"{shard.name}: is truncated" in refusal(original, problem="translate_ende_small")
    tfrecord.write(shard, [example.encode({"inputs": [5000, 1], "targets": [5, 1]})])
    with pytest.raises(Invalid, match=f"{shard.name}: contains id 5,000"):
        load(original, problem="translate_ende_small")
    tfrecord.write(
        original / "sentiment_sst2_small-dev-00000-of-00001", [example.encode({"inputs": [1], "targets": [2]})]
    )
    with pytest.raises(Invalid, match="label 2, outside 0 to 1"):
        load(original, problem="sentiment_sst2_small")
    assert len(load(original, problem="sentiment_sst2_small", num_classes=3).classes) == 3

    (original / "languagemodel_prose_small-dev-00000-of-00001").unlink()
    assert "eval_steps: 0" in refusal(original, problem="languagemodel_prose_small")
    assert load(original, problem="languagemodel_prose_small", eval_steps=0).train.records == 800


EN, DE = "A dog.\n\nUntranslated\nTwo cats.\n", "Ein Hund.\n\n\nZwei\tKatzen.\n\n"


@pytest.mark.parametrize(
    ("files", "raw"),
    [
        (
            {"train.en": EN, "train.de": DE, "train.fr": "x", "test.en": "x", "README": "x"},
            {"source": "EN", "target": "de"},
        ),
        ({"news.de-en.en.gz": gzip.compress(EN.encode()), "news.de-en.de": DE}, {"problem": "translate_ende_news"}),
        ({"en/train.txt": EN, "de/train.txt": DE.replace("\n", "\r\n")}, {"source": "en", "target": "de"}),
        ({"inputs.train.txt": EN, "targets.train.txt": DE}, {}),
    ],
)
def test_parallel_text_under_the_usual_names(folder, load, files, raw):
    assert "1 of 3 training examples have an empty side" in refusal(folder(**files), **raw, eval_steps=0)
    data = load(folder(), **raw, eval_steps=0, max_discarded=0.34)
    assert texts(data) == [("A dog.", "Ein Hund."), ("Two cats.", "Zwei\tKatzen.")]
    assert data.train.tally["dropped"] == 1


@pytest.mark.parametrize(
    ("files", "raw", "message"),
    [
        ({"train.src": "a\nb\nc\n", "train.tgt": "a\nb\n"}, {}, "train.src: has 3 lines but"),
        ({"train.en": EN, "train.de": DE}, {}, "the languages de, en"),
        (
            {"train.en": EN, "train.de": DE, "dev.en": EN},
            {"source": "en", "target": "de"},
            "has no matching file dev.de",
        ),
        ({"train.en": EN, "train.de": DE}, {"source": "ja", "target": "ko"}, "is in none of the names"),
        ({"train.tsv": "a\tb\nc\n"}, {"task": "translate"}, "line 2 has 1 column"),
        ({"xyz.txt": "A dog.\tEin Hund.\nYes.\tJa.\n"}, {"model": "transformer"}, "task: is required for xyz.txt"),
        ({"xyz.tsv": "A dog.\tEin Hund.\nSay yes.\tSag ja.\n"}, {}, "task: is required for xyz.tsv"),
        ({"a.txt": "A dog.\tEin Hund.\tby me\n"}, {"task": "translate"}, "and set them: `text_columns: "),
        ({"a.src": EN, "a.tgt": EN, "more.txt": EN}, {}, "has more.txt, which would not be read"),
        ({"a.txt": EN, "b.jsonl": '{"text": "c"}'}, {}, "has b.jsonl, which would not be read"),
        ({"a-00000-of-00002.txt": EN}, {}, "has only 1 of its 2 shards, and lacks a-00001-of-00002"),
        ({"a-2-of-2.txt": EN}, {}, "lacks a-1-of-2. Copy"),
        ({"a.tsv": "1\tA dog.\n2\tA cat.\n"}, {"task": "translate"}, "fewer than two columns of text"),
        ({"a.tsv": "y\ttext\n2,5\ta b\n3\tc d\n"}, {}, "one class. Only workload: electra takes"),
        ({"train.txt": EN, "valid.txt": EN}, {}, "has nothing to train on"),
        ({"a.jsonl": '{"text": "c", "labels": [1, 2]}'}, {}, "has several labels for a row"),
        ({"train.csv": "y,text\n0,a\n1,b\n", "dev.csv": "y,text\n1,c\n2,d\n"}, {}, "dev.csv: line 3 has the label '2'"),
        ({"dev.txt": EN}, {}, "has no training text"),
        ({"train.txt": "\n"}, {}, "has 0 examples"),
    ],
)
def test_bad_plain_files_are_refused_at_preview_and_in_the_job(folder, load, files, raw, message):
    assert message in refusal(folder(**files), **raw)
    with pytest.raises(Invalid, match=message):
        load(folder(), **raw)


ROWS = [{"translation": {"en": "A dog.", "de": "Ein Hund."}}, {"translation": {"en": 'Say "no".', "de": 'Sag "nein".'}}]
PAIRS = [("A dog.", "Ein Hund."), ('Say "no".', 'Sag "nein".')]
TABBED = 'A dog.\tEin Hund.\n"Say ""no""."\t"Sag ""nein""."\n'


@pytest.mark.parametrize("name", ["data/train-00000-of-00001.parquet", "train.jsonl.gz"])
def test_each_task_reads_parquet_and_jsonl(save_rows, tmp_path, load, name):
    save_rows(f"pairs/{name}", ROWS)
    save_rows(f"pairs/{name.replace('train', 'validation')}", [{"translation": {"en": "Yes.", "de": "Ja."}}])
    save_rows(f"pairs/{name.replace('train', 'test')}", ROWS)
    assert "Its columns are translation.en, translation.de" in refusal(tmp_path / "pairs")
    data = load(tmp_path / "pairs", source="en", target="de")
    assert (texts(data), len(data.dev["inputs"])) == (PAIRS, 1)
    assert texts(load(tmp_path / "pairs", problem="translate_deen_x")) == [pair[::-1] for pair in PAIRS]

    save_rows(f"prose/{name}", [{"text": "One.\nTwo."}, {"text": None}, {"text": "Three."}])
    assert texts(load(tmp_path / "prose", eval_steps=0)) == [("One.",), ("Three.",), ("Two.",)]

    save_rows(f"moods/{name}", [{"text": "dull", "label": 0}, {"text": "fine", "label": 1}])
    assert load(tmp_path / "moods", eval_steps=0).classes == ["0", "1"]
    assert load(tmp_path / "moods", eval_steps=0, task="language_model").shards.task == "language_model"


@pytest.mark.parametrize(
    ("header", "raw"),
    [
        ("", {"task": "translate"}),
        ("en\tde\n", {"source": "en", "target": "de"}),
        ("en\tde\n", {"task": "translate", "header": True}),
        ("Source\tTarget\n", {"task": "translate"}),
    ],
)
def test_the_header_of_tabbed_pairs_is_not_trained_on(folder, load, header, raw):
    assert texts(load(folder(**{"train.tsv": header + TABBED}), **raw, eval_steps=0)) == PAIRS


def test_pairs_may_have_a_third_column_and_a_quoted_line_break(folder, load):
    files = folder(**{"pairs.txt": 'A dog.\tEin Hund.\tby me\n"Say\n""no""."\t"Sag ""nein""."\tby you\n'})
    assert texts(load(files, task="translate", text_columns=[1, 2], eval_steps=0)) == PAIRS


@pytest.mark.parametrize(
    ("header", "form", "answer"),
    [
        ("", "1.25\t{}\t{}\n", {"text_columns": [2, 3]}),
        ("", "1276\t{}\t90001\t{}\n", {"text_columns": [2, 4]}),
        ("score\tEnglisch\tDeutsch\n", "1.25\t{}\t{}\n", {"header": True, "text_columns": [2, 3]}),
    ],
)
def test_numbers_beside_pairs_are_never_the_text_and_check_shows_the_first_pair(folder, header, form, answer):
    files = folder(**{"pairs.tsv": header + "".join(form.format(*pair) for pair in PAIRS)})
    assert paste(**answer) in refusal(files, task="translate")
    wrong = refusal(files, task="translate", text_columns=[1, 2])
    assert "has numbers, not text, in column 1" in wrong and paste(**answer) in wrong
    assert ("could be a header" in refusal(files, task="translate", text_columns=answer["text_columns"])) == bool(
        header
    )
    report = params.describe_data(
        params.parse({"task": "translate", **answer}, Hardware()), {"": files}, Hardware(), True
    )
    assert "the first pair: 'A dog.' is translated as 'Ein Hund.'" in report.notes


def lines(lengths, word):
    return "".join(f"{word}{number}{' x,' * length}\n" for number, length in enumerate(lengths))


def test_dropping_many_pairs_is_refused_at_check_and_the_counts_are_true_once_it_is_allowed(folder, load):
    sizes = {"train": [4, 200] * 10, "dev": [4, 200] * 2}  # too long in tokens, but not in words
    files = folder(**{f"{name}.{side}": lines(sizes[name], name) for name in sizes for side in ("src", "tgt")})
    (problem,) = params.describe_data(params.parse({}, Hardware()), {"": files}, Hardware(), True).problems
    with pytest.raises(Invalid, match=r"10 of 20 training examples.*`max_discarded: 0.5`") as in_the_job:
        load(files)
    assert in_the_job.value.problems == [problem]
    data = load(files, max_discarded=0.5)
    assert (data.train.tally["dropped"], data.dev_counts["dropped"]) == (10, 2)
    assert load(files, hparams="max_length=512").train.tally["dropped"] == 0


def test_a_sentence_of_the_dev_set_is_not_trained_on_from_text_or_from_shards(folder, load, original):
    data = load(folder(**{"train.src": "a\nB\nc\n", "train.tgt": "x\ny\nz\n", "dev.src": "b\n", "dev.tgt": "w\n"}))
    assert (texts(data), data.shards.overlapping) == ([("a", "x"), ("c", "z")], 1)
    name = "translate_ende_small"
    shutil.copyfile(original / f"{name}-train-00001-of-00004", original / f"{name}-dev-00000-of-00001")
    data = load(original, problem=name)
    assert (len(texts(data)), data.train.tally["overlapping"]) == (750, 250)
    (original / f"{name}-train-00002-of-00004").unlink()
    assert "has only 3 of its 4 shards" in refusal(original, problem=name)


def test_a_first_pair_that_may_be_a_header_is_asked_about(folder):
    files = folder(**{"train.tsv": "en\tde\n" + TABBED})
    assert "Set header: true or header: false" in refusal(files, task="translate")
    assert not refusal(files, task="translate", header=False)


def test_scores_are_not_taken_for_classes(folder):
    files = folder(**{"train.csv": "text,score\n" + "".join(f"a {number},{number / 7}\n" for number in range(30))})
    assert "t2t only classifies" in refusal(files)
    assert not refusal(files, label_type="classes")


def test_text_that_was_added_to_a_folder_of_shards_is_said_to_be_unread(samples, load, capsys):
    shards = load(samples / "t2t/classify", approx_vocab_size=128).shards
    data = Path(shards.train[0].location).parent
    datagen.save_vocabulary(shards.vocabulary, data / shards.vocab_name)
    (data / "more.tsv").write_text("1\tNew text.\n")
    load(data)
    warning = params.describe_data(params.parse({}, Hardware()), {"": data}, Hardware(), True).warnings[-1]
    assert "only the records, and not more.tsv" in warning
    assert f"tpustack warning: {warning}" in capsys.readouterr().out


def test_check_reads_shards_to_their_end(samples, tmp_path, load):
    shards = load(samples / "t2t/classify", approx_vocab_size=128).shards
    data = Path(shards.train[0].location).parent
    datagen.save_vocabulary(shards.vocabulary, data / shards.vocab_name)

    def described():
        return params.describe_data(params.parse({}, Hardware()), {"": data}, Hardware(), True)

    assert described().notes == ["classify: 420 training records for classify", "2 classes: 0, 1"]
    with Path(shards.train[0].location).open("ab") as shard:
        shard.write(tfrecord.frame(example.encode({"inputs": [5000, 1], "targets": [1]})))
    assert "contains id 5,000" in str(described().problems[0])


def test_one_file_gets_a_dev_set_from_all_over_it(folder, load):
    table = "".join(f"{'bad' if number < 100 else 'good'},film {number}\n" for number in range(200))
    data = load(folder(**{"reviews.csv": table}) / "reviews.csv")
    assert (data.classes, data.train.records) == (["bad", "good"], 190)
    assert len(data.dev["targets"]) == 10 and [0] in data.dev["targets"] and [1] in data.dev["targets"]
    held_out = [(data.shards.vocabulary.decode(ids[:-1]),) for ids in data.dev["inputs"]]
    assert sorted(held_out + texts(data)) == sorted((f"film {number}",) for number in range(200))


HEAD = """\
    from __future__ import print_function
    import os
    import tensorflow.compat.v1 as tf
    from tensor2tensor.data_generators import generator_utils, problem, text_encoder, text_problems
    from tensor2tensor.models import transformer
    from tensor2tensor.utils import registry
"""


@pytest.fixture
def usr(folder, request):
    """Writes a t2t_usr_dir whose code starts at line 7, and gives the parameter that names it."""

    def write(code):
        source = textwrap.dedent(HEAD) + textwrap.dedent(code).lstrip("\n")
        name = f"usr_{abs(hash(request.node.name))}"  # Python imports a name once
        folder(name, **{"__init__.py": "from . import mine", "mine.py": source})
        return {"t2t_usr_dir": name}

    return write


def test_the_example_problem_generates_its_own_data(load, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "examples")
    data = load(
        tmp_path, t2t_usr_dir="t2t_problem", problem="translate_enfr_phrases", hparams_set="transformer_phrases"
    )
    assert (data.train.records, len(data.dev["inputs"]), data.batch_rows * data.length) == (189, 21, 2 * 512)
    assert data.shards.vocab_name == "vocab.translate_enfr_phrases.256.subwords"
    pairs = {tuple(line.split("\t")) for line in Path("t2t_problem/phrases.tsv").read_text().splitlines()}
    assert set(texts(data)) < pairs


def test_the_examples_repository_holds_the_example_problem(tmp_path):
    """To renew it: clone it, commit the change, and `git bundle create FILE HEAD main`."""
    subprocess.run(["git", "clone", "-q", "-b", "main", ROOT / "examples/t2t_problem.bundle", tmp_path], check=True)
    cloned, source = (
        {file.name: file.read_text() for file in (folder / "t2t_problem").iterdir() if file.is_file()}
        for folder in (tmp_path, ROOT / "examples")
    )
    assert cloned == source


def test_a_users_classifier_reads_the_stacks_data_and_its_set_loads(usr, folder, load, capsys):
    raw = usr("""
        @registry.register_problem("moods")
        class Anything(text_problems.Text2ClassProblem):
          is_generate_per_split = True
          num_classes = 3
          vocab_type = text_problems.VocabType.CHARACTER
          def class_labels(self, data_dir):
            return ["sad", "calm", "glad"]
          def generate_samples(self, data_dir, tmp_dir, dataset_split):
            name = "a.txt" if dataset_split == problem.DatasetSplit.TRAIN else "b.txt"
            path = generator_utils.maybe_download(tmp_dir, name, "http://127.0.0.1:9/never")
            tf.logging.info("Reading %s", name)
            with tf.gfile.Open(path) as lines:
              for line in lines:
                yield {"inputs": line[2:].strip(), "label": int(line[0])}

        @registry.register_hparams
        def my_set():
          hparams = transformer.transformer_tiny()
          transformer.update_hparams_for_tpu(hparams)
          hparams.batch_size //= 4
          hparams.learning_rate = 0.05
          return hparams

        @registry.register_ranged_hparams
        def my_range(rhp):
          rhp.set_float("learning_rate", 0.05, 0.25)
    """)
    raw |= {"problem": "moods", "hparams_set": "my_set"}
    files = folder(**{"a.txt": "0 öde\n1 fine\n", "b.txt": "2 great\n"})
    assert not refusal(files, **raw)
    data = load(files, **raw)
    assert (texts(data), data.dev["targets"]) == ([("fine",), ("öde",)], [[2]])
    assert (data.classes, data.batch_rows * data.length) == (["sad", "calm", "glad"], 2 * 512)
    assert "mine.py:27: hparams.learning_rate has no effect" in capsys.readouterr().out
    assert sorted(file.name for file in files.iterdir()) == ["a.txt", "b.txt"]


def test_a_users_class_describes_shards_that_already_exist(usr, original, load):
    raw = usr("""
        @registry.register_problem
        class LanguagemodelProseSmall(text_problems.Text2SelfProblem):
          approx_vocab_size = 1024

        @registry.register_problem()
        class LanguagemodelProseSmallPacked(LanguagemodelProseSmall):
          packed_length = 128
          use_vocab_from_other_problem = property(lambda self: LanguagemodelProseSmall())
    """)
    data = load(original, **raw, problem="languagemodel_prose_small_packed")
    assert (data.shards.task, data.train.records, data.length) == ("language_model", 639, 128)


def test_a_users_word_list_is_the_vocabulary(usr, folder, load):
    raw = usr("""
        @registry.register_problem
        class Words(text_problems.Text2SelfProblem):
          is_generate_per_split, vocab_type, oov_token = True, text_problems.VocabType.TOKEN, "UNK"
          def generate_samples(self, data_dir, tmp_dir, dataset_split):
            return text_problems.text2self_txt_iterator(os.path.join(data_dir, "text"))
    """)
    files = folder(**{"text": "a rare word\n", "vocab.words.tokens": "<pad>\n<EOS>\nUNK\na\nword\n"})
    assert texts(load(files, **raw, eval_steps=0)) == [("a UNK word",)]


def test_a_translate_problem_reads_local_files_and_archives(usr, folder, load, tmp_path):
    raw = usr("""
        from tensor2tensor.data_generators import translate

        @registry.register_problem
        class TranslateEnnl(translate.TranslateProblem):
          approx_vocab_size = 256
          def source_data_files(self, dataset_split):
            if dataset_split == problem.DatasetSplit.TRAIN:
              return [["", ("a.en", "a.nl")], ["http://127.0.0.1:9/more.tar.gz", ("tsv", 2, 1, "more/*.tsv")]]
            return [["", ("dev.en.sgm", "dev.nl.sgm")]]
    """)
    folder("packed", **{"more/x.tsv": "7\tdank je\tthank you\n"})
    sgm = '<doc>\n<seg id="1">{}</seg>\n</doc>\n'
    names = {"a.en": "yes\nlost\nno\n", "a.nl": "ja\n\nnee\n"}
    files = folder(**names, **{"dev.en.sgm": sgm.format("one"), "dev.nl.sgm": sgm.format("een")})
    shutil.make_archive(files / "more", "gztar", tmp_path / "packed")
    assert not refusal(files, **raw)
    data = load(files, **raw)
    assert texts(data) == [("no", "nee"), ("thank you", "dank je"), ("yes", "ja")]
    assert [data.shards.vocabulary.decode(ids[:-1]) for ids in data.dev["targets"]] == ["een"]


def test_an_archives_links_and_absolute_names_are_unpacked(folder, tmp_path):
    packed = folder("packed", **{"a.tsv": "text"})
    (packed / "hard.tsv").hardlink_to(packed / "a.tsv")
    (packed / "soft.tsv").symlink_to("a.tsv")
    with tarfile.open(tmp_path / "corpus.tar", "w") as archive:
        archive.add(packed, "c")
        archive.addfile(tarfile.TarInfo("/c/empty.tsv"))
    translate_problem._untar(tmp_path / "corpus.tar", tmp_path / "out")
    found = {path.stem: path.read_text() for path in (tmp_path / "out/c").iterdir()}
    assert found == {"a": "text", "hard": "text", "soft": "text", "empty": ""}


def test_an_archive_cannot_write_outside_its_folder(tmp_path):
    with tarfile.open(tmp_path / "corpus.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../outside"))
    with pytest.raises(ValueError, match=r"\.\./outside"):
        translate_problem._untar(tmp_path / "corpus.tar", tmp_path / "data")
    assert not (tmp_path / "outside").exists()


MINE = "@registry.register_problem\nclass Mine(text_problems.Text2TextProblem):\n  is_generate_per_split = True\n"
MY_SET = "@registry.register_hparams\ndef my_set():\n  h = transformer.transformer_tiny()\n"


@pytest.mark.parametrize(
    ("code", "message", "at_preview"),
    [
        ("from tensor2tensor.layers import modalities", "mine.py:7: .* is not supported", True),
        ("\n\ndef broken(:", "mine.py:7: ", True),
        (
            "x = 1\n@registry.register_model\nclass M: pass",
            "mine.py:8: AttributeError: .*register_model.* not supported",
            False,
        ),
        ("x = tf.constant(1)", "mine.py:7: .* not supported", False),
        ("import not_installed_here", "mine.py:7: .*`setup`", False),
        (MINE + "  def hparams(self, defaults, h): pass", "mine.py:10: hparams: is not supported", False),
        (MINE + "  def generate_samples(self, *_):\n    yield 1 / 0", "mine.py:11: ZeroDivisionError", False),
        (MINE + "  def generate_samples(self, *_):\n    yield {'input': 'a'}", 'mine.py:7: .* under "inputs"', False),
        (
            MY_SET + "  h.proximity_bias = True\n  return h",
            "mine.py:10: hparams.proximity_bias: true: is not supported",
            False,
        ),
        (MY_SET + "  h.num_head = 2\n  return h", "mine.py:10: hparams.num_head: .* num_heads", False),
        (MY_SET, "mine.py:7: my_set: must end with `return hparams`", False),
    ],
    ids=range(11),
)
def test_code_beyond_the_stand_in_is_refused_with_its_line(usr, folder, load, code, message, at_preview):
    raw = usr(code) | ({"hparams_set": "my_set"} if "my_set" in code else {})
    files = folder(**{"train.txt": EN})
    assert ("mine.py:7" in refusal(files, **raw)) == at_preview
    with pytest.raises(Invalid, match=message):
        load(files, **raw)
