"""Labelled tables, as people save them."""

import csv
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workloads.checks import Invalid
from workloads.files import listing
from workloads.text import labels, structured
from workloads.text.labelled import Table
from workloads.text.layout import TableOptions


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def read(path, **options):
    return list(Table(path, TableOptions(**options)))


def summary(path, limit=None, **options):
    return labels.summarise(listing(path), [], TableOptions(**options), limit)


def with_labels(*names):
    return "text,label\n" + "".join(f"a b,{name}\n" for name in names)


@pytest.mark.parametrize(
    "content",
    [
        '1\tgood, "really" good\n0\tdull film\n',
        'good, "really" good\t1\r\n\r\n\t\r\ndull film\t0.0\r\n',
        'Sentence\tLabel\n"good, ""really"" good"\t1\ndull film\t0\n',
        'Details,Values\ntext,label\n"good, ""really"" good",１.\ndull film,0e+00\n',
        'id,text,label\n7,"good, ""really"" good",1\n8,"dull\nfilm",0\n',
        'sep=;\nMy reviews;\n\nKlasse;Satz\n1;"good, ""really"" good"\n0;dull film\n',
        ',review,stars,sentiment,\n0,"good, ""really"" good",5,1,\n1,dull film,2,0,\n',
    ],
)
def test_any_way_of_saving_gives_the_same_table(saved, content):
    rows = [row[:2] for row in read(saved(content))]
    assert rows == [("1", ('good, "really" good',)), ("0", ("dull film",))]


def test_a_spreadsheet_that_ends_rows_with_cr_may_have_lf_inside_a_cell(saved):
    rows = list(read(saved('label,text\r1,"two\nlines"\r' + "0,dull film\r1,good film\r" * 5)))
    assert (len(rows), rows[0].texts) == (11, ("two lines",))


def test_pairs_and_unbalanced_quotes_as_in_glue(saved):
    path = saved('Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t70\t71\t" He said\tso .\n0\t72\t73\tno "\tnever\n')
    assert [row[:2] for row in read(path)] == [("1", ('" He said', "so .")), ("0", ('no "', "never"))]


def test_columns_that_cannot_be_told_apart_must_be_named(saved):
    path = saved("mood,lang,words\n" + "Happy,en,a b\nsad,de,c d\n" * 10)
    with pytest.raises(Invalid, match=r"Set label_column\. Its columns are mood, lang, words"):
        read(path)
    assert read(path, label_column="Mood", text_columns=("3",))[0] == ("happy", ("a b",), 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("just\nsome words\n", "no columns"),
        ("label,text\n", "no rows"),
        ("1,a b\n0,c d\n1,e, f\n", "line 3 has 3 column.*Put quotes"),
        ("1,a b\n0,c d\ne f\n", "line 3 has 1 column.*Add what is missing"),
        ("1\ta b\n\n0\tc d\n" * 9 + "\te f\n" * 11, "11 of 29 rows with no text or label, such as line 28"),
        ("Satz;Stimmung\nso so;neutral\n" + "a b;neg\nc d;pos\n" * 15, "Set header: true or header: false"),
        ("title,text,label\nA b,c d,neg\nE f,g h,pos\n", "Set text_columns"),
        ("en,a b,1\nen,c d,0\nen,e f,1\nen,g h,0\n", "Set text_columns"),
        ("category,review,rating\nbooks,a b,1\ntoys,c d,5\n", "Set label_column"),
        ("n/a\tthe first row is no header\n" + "1\ta b\n0\tc d\n" * 9, "line 1 has 'n/a' instead of a label"),
        ("label,text\nyes,a b\n#DIV/0!,c d\n", "line 3 has '#DIV/0!'"),
        ('1,a b\n0,c d\n1,"e f\n', "line 3 has a quote"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(saved, content, message):
    with pytest.raises(Invalid, match=message):
        read(saved(content))


def test_the_header_parameter_decides_a_doubtful_first_row(saved):
    path = saved("Satz;Stimmung\nso so;neutral\n" + "a b;neg\nc d;pos\n" * 15)
    named = {"label_column": "2"}
    assert (len(read(path, header=True, **named)), len(read(path, header=False, **named))) == (31, 32)
    assert len(read(path, label_column="stimmung")) == 31


def test_classes_have_a_fixed_order(saved):
    assert summary(saved(with_labels(10, "other", 2, -1, 2))).names == ["-1", "2", "10", "other"]
    assert summary(saved(with_labels("+", "-"))).names == ["+", "-"]
    with pytest.raises(Invalid, match="two or more"):
        summary(saved(with_labels(1, 1)))


def test_a_few_blank_rows_are_skipped_and_counted(saved):
    found = summary(saved("id,text,label\n" + "1,a b,0\n2,c d,1\n" * 400 + "3,,1\n4,e f,\n"))
    assert found.notes == ["file: 800 rows; text in text; label in label; 2 blank row(s) skipped", "2 classes: 0, 1"]


def test_reading_only_the_start_is_said(saved):
    assert "only the first 5 rows were read" in summary(saved(with_labels(*[0] * 6, 1)), limit=5).notes[0]


@pytest.mark.parametrize("odd", ["NA", "N/A", "None", "-1"])
def test_a_label_that_may_mean_no_label_is_named_and_can_be_skipped(saved, odd):
    path = saved(with_labels(*["neg", "pos"] * 10, odd))
    assert f"{odd.lower()!r} in 1 row(s)" in summary(path).warnings[0]
    assert summary(path, label_type="classes").warnings == []
    skipped = summary(path, skip_labels=(odd,))
    assert (skipped.names, skipped.train_rows, skipped.warnings) == (["neg", "pos"], 20, [])


def test_minus_one_as_a_real_class_gives_no_warning(saved):
    assert summary(saved(with_labels(*[-1, 0, 1] * 5))).warnings == []


@pytest.mark.parametrize(
    ("values", "label_type"),
    [
        ([number / 20 for number in range(100)], "scores"),
        ([number / 7 for number in range(labels.MAX_CLASSES + 50)], "scores"),
        ([number / 2 for number in range(1, 11)], "classes"),
        (range(77), "classes"),
    ],
    ids=["similarity", "all different", "half stars", "many classes"],
)
def test_many_fractional_labels_are_scores(saved, values, label_type):
    assert summary(saved(with_labels(*values))).label_type == label_type
    assert summary(saved(with_labels(*values)), label_type="scores").label_type == "scores"


ROWS = [
    {"idx": 0, "sentence": "2020-01-01", "label": 1, "tokens": ["a"]},
    {"idx": 1, "sentence": " two\nlines, 日本語 ", "label": 0, "tokens": []},
    {"idx": 2, "sentence": None, "label": 0, "tokens": []},
]


@pytest.mark.parametrize("name", ["a.parquet", "a.parquet.gz", "a.jsonl", "a.jsonl.zst", "a.json.gz", "train.json"])
def test_parquet_and_jsonl_give_the_rows_that_csv_would(save_rows, name):
    rows = read(save_rows(name, ROWS[:2] * 5000 + ROWS))
    assert [row[:2] for row in rows] == [("1", ("2020-01-01",)), ("0", ("two lines, 日本語",))] * 5001
    assert rows[-1].line == 10_002


def test_tables_can_be_streamed_from_a_bucket(save_rows, serve_bucket, monkeypatch):
    paths = [save_rows(name, ROWS[:2] * 1000) for name in ("a.parquet", "b.jsonl.gz")]
    monkeypatch.setenv(
        "STORAGE_EMULATOR_HOST", serve_bucket({f"rows/{path.name}": path.read_bytes() for path in paths})
    )
    assert [read(file.location) for file in listing("gs://corpus/rows")] == [read(paths[0])] * 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_jsonl_may_come_from_windows_and_mix_types(saved, encoding):
    lines = ['{"text": "a", "label": 1}', "", '{"label": "0", "text": 7}', '{"text": "b\\ud83d", "label": 1.0}']
    rows = read(saved("\r\n".join(lines).encode(encoding), "a.jsonl"))
    assert [(row.label, *row.texts) for row in rows] == [("1", "a"), ("0", "7"), ("1", "b")]


def test_the_hubs_class_names_are_used_and_its_minus_one_is_no_class(save_rows):
    features = {"label": {"names": ["negative", "positive"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    found = summary(save_rows("a.parquet", [{"text": "a", "label": label} for label in (0, 1, -1)], metadata))
    assert (found.names, found.train_rows) == (["negative", "positive"], 2)


GOOD = b'{"text": "a b", "label": 1}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", GOOD * 20_000 + b'{"text": "cut', "line 20,001 is not valid JSON"),
        ("a.jsonl", GOOD * 20_000 + b'{"text": "\xfc", "label": 1}', "line 20,001 is not valid JSON"),
        ("a.jsonl", GOOD * 200 + b"[1]\n", "line 201 is not a JSON object"),
        ("train.json", b"[\n" + GOOD + b"]", "line 1 .* one object on each line"),
        ("a.jsonl.gz", gzip.compress(GOOD)[:-9], "truncated"),
        ("a.jsonl", b"", "has no rows"),
        ("a.parquet", b"PAR1 and no more", "not a complete Parquet file"),
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.tsv", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=["cut", "latin-1", "list", "array", "gzip", "empty", "parquet", "parquet pointer", "tsv pointer"],
)
def test_a_damaged_file_is_named(saved, name, content, message):
    with pytest.raises(Invalid, match=message):
        read(saved(content, name))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text(), min_size=1), st.booleans())
def test_any_text_comes_back_from_jsonl(tmp_path_factory, texts, escaped):
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    path.write_bytes("\n".join(json.dumps({"a": {"b": text}}, ensure_ascii=escaped) for text in texts).encode())
    assert [text for (batch,) in structured.read_columns(path, ["a.b"]) for text in batch] == texts


sentences = st.text("ab é,;\"'|", min_size=1).map(lambda text: f"x {text} y")


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(["neg", "pos"]), sentences), min_size=1), st.sampled_from("\t,;"))
def test_what_a_csv_writer_saves_comes_back(tmp_path_factory, rows, separator):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([("label", "text"), *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(out.getvalue().encode())
    assert [(row.label, *row.texts) for row in read(path)] == rows
