"""Labelled tables, as people save them."""

import csv
import gzip
import io
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workloads.checks import Invalid
from workloads.files import listing
from workloads.text import labels, sheet, structured
from workloads.text.labelled import Table
from workloads.text.options import TableOptions


@pytest.fixture
def saved(tmp_path):
    def save(content, name=None):
        content = content.encode() if isinstance(content, str) else content
        path = tmp_path / (name or ("file.tsv" if b"\t" in content else "file.csv"))
        path.write_bytes(content)
        return path

    return save


def read(path, **options):
    """Each row as its labels, followed by its texts."""
    return [(*row.labels, *row.texts) for row in Table(path, TableOptions(**options))]


def summary(path, limit=None, **options):
    return labels.summarise(listing(path), [], TableOptions(**options), limit)


def with_labels(*names):
    return "text\tlabel\n" + "".join(f"a b\t{name}\n" for name in names)


def offered(path, **options):
    """The groups of parameters that the refusal offers, as a user who pastes one would get them."""
    with pytest.raises(Invalid) as refusal:
        summary(path, **options)
    quoted = [re.sub(r"(?:^|(?<=, ))(\w+): ", r'"\1": ', each) for each in re.findall("`(.*?)`", str(refusal.value))]
    return [json.loads(f"{{{each}}}") for each in quoted]


@pytest.mark.parametrize(
    "content",
    [
        'Sentence\tLabel\r\n"good, ""really"" good"\t1\r\n\r\n\t\r\ndull film\t0\r\n',
        '\ufeffDetails,Values\ntext,label\n"good, ""really"" good",1\ndull film, 0\n',
        'id,text,label\n7,"good, ""really"" good",1\nid,text,label\n8,"dull\nfilm",0\n',
        'sep=;\nMy reviews;\n\nLabel;Satz\n1;"good, ""really"" good"\n0;dull film\n',
        ',review,stars,label,\n0,"good, ""really"" good",5,1,\n1,dull film,2,0,\n',
        'My reviews\n\n"text"\t"label"\n"good, ""really"" good"\t1\n"dull\nfilm"\t0\n',
    ],
)
def test_any_way_of_saving_gives_the_same_table(saved, content):
    assert read(saved(content)) == [("1", 'good, "really" good'), ("0", "dull film")]


@pytest.mark.parametrize("form", ["{label}\t{text}\n", "{text}\t{label}\n", "{label};{text}\n"])
def test_two_columns_need_no_header_if_one_of_them_repeats(saved, form):
    rows = [("question" if number % 2 else "review", f"Well, number {number}") for number in range(8)]
    assert read(saved("".join(form.format(label=label, text=text) for label, text in rows))) == rows


@pytest.mark.parametrize("separator", "\t,")
@pytest.mark.parametrize("place", [0, 600])
@pytest.mark.parametrize(
    "cell", ["two\nlines", "a\tb,c", "long " * 400_000 + "cell"], ids=["break", "separator", "2 MB"]
)
def test_a_quoted_cell_may_be_anywhere(saved, separator, place, cell):
    lines = [f"{number % 2}{separator}film {number}\n" for number in range(700)]
    lines[place] = f'0{separator}"{cell}"\n'
    rows = read(saved(f"label{separator}text\n" + "".join(lines), "a.csv" if separator == "," else "a.tsv"))
    assert (len(rows), rows[place], rows[place + 1][1]) == (700, ("0", cell.replace("\n", " ")), f"film {place + 1}")


def test_a_spreadsheet_that_ends_rows_with_cr_may_have_lf_inside_a_cell(saved):
    rows = read(saved('label,text\r1,"two\nlines"\r' + "0,dull film\r1,good film\r" * 5))
    assert (len(rows), rows[0]) == (11, ("1", "two lines"))


def test_pairs_and_unbalanced_quotes_as_in_glue(saved):
    path = saved('Quality\t#1 ID\t#1 String\t#2 String\n1\t70\t" He said\tso .\n0\t72\tno "\tnever\n1\t7\t" a\tb "\n')
    assert read(path) == [("1", '" He said', "so ."), ("0", 'no "', "never"), ("1", '" a', 'b "')]


def numbered(form):
    return "".join(form.format(n=number, mood=["sad", "glad"][number % 2]) + "\n" for number in range(20))


@pytest.mark.parametrize(
    "content",
    [
        "Satz;Stimmung\n" + numbered("a long text {n};{mood}"),
        "id,mood,words2\n" + numbered("e{n},{mood},a long text {n}"),
        "title,text,label\n" + numbered("A {n},a long text {n},{mood}"),
        "text,text,label\n" + numbered("a long text {n},b,{mood}"),
        numbered("a long text {n}\t{mood}\te{n}"),
    ],
)
def test_in_doubt_it_refuses_and_the_parameters_that_it_offers_read_the_table(saved, content):
    (answer,) = offered(saved(content))
    if answer.get("header") is False and "Satz" not in content:
        assert answer == {"header": False, "label_column": 2, "text_columns": [1]}
    options = {**answer, "label_column": str(answer["label_column"])}
    options["text_columns"] = tuple(map(str, answer["text_columns"]))
    assert read(saved(content), **options) == [(["sad", "glad"][n % 2], f"a long text {n}") for n in range(20)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("just\nsome words\n", "no columns"),
        ("label,text\n", "no rows"),
        ("id,label\ne1,a\ne2,b\n", "does not show where its label and its text are"),
        ("label,text\n1,a b\n0,c d\n1,e, f\n", "line 4 has 3 column.*Put quotes"),
        ("label,text\n1,a b\n0,c d\ne f\n", "line 4 has 1 column.*Add what is missing"),
        (with_labels(*[0, 1] * 15, *[""] * 10), "10 of 40 rows have no text or no label, such as line 32.*: 0.25`"),
        ("category,review,rating\nbooks,a b,1\ntoys,c d,5\n", "label_column"),
        ("text,label\n" + numbered("{mood},a {n}") + "sad,b\n", "too many for classes"),
        ('label,text\n1,a b\n0,c d\n1,"e f\n', "line 4 has a quote"),
    ],
    ids=range(10),
)
def test_a_bad_table_is_refused_with_its_line(saved, content, message):
    with pytest.raises(Invalid, match=message):
        summary(saved(content))


def test_a_column_of_numbers_is_neither_accepted_nor_offered_as_text(saved):
    path = saved("id,note,label\n" + numbered("10000000{n},a {n},{mood}"))
    for options in ({}, {"text_columns": ("id",)}, {"text_columns": ("id", "note")}):
        assert offered(path, **options) == [{"label_column": "label", "text_columns": ["note"]}]


def test_classes_have_a_fixed_order(saved):
    assert summary(saved(with_labels(10, "Other", 2, -1, 2))).names == ["-1", "2", "10", "Other"]
    assert summary(saved(with_labels("+", "-"))).names == ["+", "-"]
    with pytest.raises(Invalid, match="two or more"):
        summary(saved(with_labels(1, 1)))


def test_a_few_blank_rows_are_skipped_and_counted(saved):
    found = summary(saved("id,text,label\n" + "1,a b,0\n2,c d,1\n" * 400 + "3,,1\n4,e f,\n"))
    assert found.notes == [
        "file.csv: 800 rows; text in text; label in label; columns not read: id; 2 blank row(s) skipped",
        "2 classes: 0, 1",
    ]


def test_reading_only_the_start_is_said(saved):
    assert "only the first 5 rows were read" in summary(saved(with_labels(*[0] * 6, 1)), limit=5).notes[0]


@pytest.mark.parametrize(
    ("usual", "odd"),
    [*(("ab", odd) for odd in ("NA", "n/a", "None", "-", "NaN", "#DIV/0!")), ("01", "-1"), ("01", "Sum"), ("ab", "20")],
)
def test_a_label_that_may_mean_no_label_is_asked_about(saved, usual, odd):
    path = saved(with_labels(*usual * 10, odd))
    skip, keep = offered(path)
    assert (summary(path, **skip).names, summary(path, **skip).train_rows) == ([*usual], 20)
    assert set(summary(path, **keep).names) == {*usual, odd}


def test_minus_one_as_a_frequent_class_is_a_class(saved):
    assert summary(saved(with_labels(*[-1, 0, 1] * 5))).names == ["-1", "0", "1"]


@pytest.mark.parametrize("names", [["AM", "Am", "C", "c"], ["0250", "250", "250.0", "2500"], ["a b", "a  b", "c"]])
def test_two_spellings_are_never_merged_or_kept_apart_without_asking(saved, names):
    path = saved(with_labels(*names))
    (keep,) = offered(path)
    assert sorted(summary(path, **keep).names) == sorted(names)


def test_an_accent_is_one_label_however_it_is_stored(saved):
    assert summary(saved(with_labels("caf\xe9", "cafe\u0301", "tea"))).names == ["caf\xe9", "tea"]


def test_skip_labels_in_another_case_does_not_leave_the_rows_in_silently(saved):
    with pytest.raises(Invalid, match="'Other' and 'other' differ only"):
        summary(saved(with_labels("a", "b", "Other")), skip_labels=("other",))


@pytest.mark.parametrize("several", ["2,5", "2|5", "[2, 5]", "['2', '5']", "[ 2  5]", "['2' '5']"])
def test_several_labels_in_a_cell_are_no_number(saved, several):
    path = saved(with_labels(3, several, 2))
    classes, multilabel, _ = offered(path)
    assert read(path, **multilabel) == [("3", "a b"), ("2", "5", "a b"), ("2", "a b")]
    assert several in summary(path, **classes).names


def test_a_decimal_comma_is_read_once_the_labels_are_said_to_be_scores(saved):
    assert summary(saved(with_labels("2,5", "0,125")), label_type="scores").label_type == "scores"
    assert labels.value_of("2,5") == 2.5


@pytest.mark.parametrize(
    ("values", "label_type"),
    [
        ([number / 20 for number in range(100)], "scores"),
        ([number / 7 for number in range(labels.MAX_CLASSES + 50)], "scores"),
        ([number / 2 for number in range(1, 11)], "classes"),
        ([*range(77)] * 2, "classes"),
    ],
    ids=["similarity", "all different", "half stars", "many classes"],
)
def test_many_fractional_labels_are_scores(saved, values, label_type):
    assert summary(saved(with_labels(*values))).label_type == label_type
    assert summary(saved(with_labels(*values)), label_type="scores").label_type == "scores"


ROWS = [
    {"idx": 0, "sentence": "2020-01-01", "label": 1, "spans": ["a"]},
    {"idx": 1, "sentence": " two\nlines, 日本語 ", "label": 0, "spans": []},
    {"idx": 2, "sentence": None, "label": 0, "spans": []},
]


@pytest.mark.parametrize(
    "name", ["a.parquet", "a.parquet.gz", "a.jsonl", "a.jsonl.zst", "a.json.gz", "train-v1.2.json"]
)
def test_parquet_and_jsonl_give_the_rows_that_csv_would(save_rows, name):
    path = save_rows(name, ROWS[:2] * 5000 + ROWS)
    assert read(path) == [("1", "2020-01-01"), ("0", "two lines, 日本語")] * 5001
    assert list(Table(path, TableOptions()))[-1].line == 10_002


def test_tables_can_be_streamed_from_a_bucket(save_rows, serve_bucket, monkeypatch):
    paths = [save_rows(name, ROWS[:2] * 1000) for name in ("a.parquet", "b.jsonl.gz")]
    monkeypatch.setenv(
        "STORAGE_EMULATOR_HOST", serve_bucket({f"rows/{path.name}": path.read_bytes() for path in paths})
    )
    assert [read(file.location) for file in listing("gs://corpus/rows")] == [read(paths[0])] * 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_jsonl_may_come_from_windows_and_mix_types(saved, encoding):
    lines = ['{"text": "a", "label": 1}', "", '{"label": "0", "text": 7}', '{"text": "b\\ud83d", "label": 1.0}']
    assert read(saved("\r\n".join(lines).encode(encoding), "a.jsonl")) == [("1", "a"), ("0", "7"), ("1.0", "b")]


def hub(**features):
    return {"huggingface": json.dumps({"info": {"features": features}})}


def test_the_hubs_class_names_are_used_and_its_minus_one_is_no_class(save_rows):
    rows = [{"text": "a", "label": label} for label in (*[0, 1] * 10, -1)]
    found = summary(save_rows("a.parquet", rows, hub(label={"names": ["negative", "positive"]})))
    assert (found.names, found.train_rows) == (["negative", "positive"], 20)


@pytest.mark.parametrize("metadata", [{"huggingface": "{"}, {"huggingface": "[]"}, hub(label=None), hub(label=[])])
def test_damaged_metadata_leaves_the_numbers_as_labels(save_rows, metadata):
    assert read(save_rows("a.parquet", [{"text": "a", "label": 1}], metadata)) == [("1", "a")]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_lists_are_several_labels_or_with_a_list_of_words_tags(save_rows, name):
    path = save_rows(name, [{"text": "a", "labels": each, "lang": "en"} for each in ([2, 5], [], [3])])
    assert (summary(path).label_type, read(path)) == ("multilabel", [("2", "5", "a"), ("a",), ("3", "a")])
    with pytest.raises(Invalid, match="has a label twice"):
        summary(save_rows(name, [{"text": "a", "labels": [0, 1, 0]}]))
    row = {"id": 0, "tokens": ["in", "Rome"], "pos_tags": [7, 8], "ner_tags": [0, 1]}
    path = save_rows(name, [row], hub(ner_tags={"feature": {"names": ["O", "B-LOC"]}}))
    tags = ("O", "B-LOC") if name == "a.parquet" else ("0", "1")
    assert (summary(path).label_type, read(path)) == ("tags", [(*tags, "in", "Rome")])
    assert read(path, label_column="pos_tags", text_columns=("tokens",), label_type="tags") == [
        ("7", "8", "in", "Rome")
    ]
    with pytest.raises(Invalid, match=r"2 has 2 word\(s\) and 1 tag"):
        read(save_rows(name, [row, row | {"ner_tags": [0]}]))


@pytest.mark.parametrize("printed", [str, json.dumps, lambda items: np.array2string(np.array(items), 20)])
def test_lists_of_words_and_tags_are_read_from_csv_as_pandas_and_datasets_print_them(saved, printed):
    words, out = ["Köln", ",", "it's", '"', "]", "New York", "a\\b"], io.StringIO()
    csv.writer(out).writerows([("tokens", "ner_tags"), (printed(words), printed([5, 0, 0, 0, 0, 5, 10]))])
    path = saved(out.getvalue())
    assert (summary(path).label_type, read(path)) == ("tags", [(*"500005", "10", *words)])


def test_two_spellings_of_a_tag_are_asked_about_but_a_dash_is_a_tag(saved):
    path = saved("Anna B-PER\n- -\n\nBen B-per\n", "a.conll")
    (keep,) = offered(path)
    assert summary(path, **keep).names == ["-", "B-PER", "B-per"]


def test_columns_named_label_and_text_are_never_passed_over(save_rows):
    rows = [{"source": "web", "text": "a b", "label": label} for label in ("x", "y", ["x", "y"])]
    with pytest.raises(Invalid, match=r"line 3 has \['x', 'y'\] in label"):
        read(save_rows("a.jsonl", rows))
    path = save_rows("a.parquet", [{"url": "https://a.test", "text": "Grüße".encode(), "label": 1}])
    assert (read(path), list(sheet.read_text(path, ()))) == ([("1", "Grüße")], ["Grüße", ""])


GOOD = b'{"text": "a b", "label": 1}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", GOOD * 20_000 + b'{"text": "cut', "line 20,001 is not valid JSON"),
        ("a.jsonl", GOOD * 20_000 + b'{"text": "\xfc", "label": 1}', "line 20,001 is not UTF-8"),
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
    assert [text for _, (text,) in structured.read_rows(path, ["a.b"])] == texts


# A cell with both a tab and a line break can look exactly like two rows with unbalanced quotes.
sentences = st.one_of(st.text("ab é,;\"'|" + space, min_size=1) for space in "\t\n").map(lambda text: f"x {text} y")


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(["neg", "pos"]), sentences), min_size=1), st.sampled_from("\t,;"))
def test_what_a_csv_writer_saves_comes_back(tmp_path_factory, rows, separator):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([("label", "text"), *rows])
    path = tmp_path_factory.getbasetemp() / ("written.tsv" if separator == "\t" else "written.csv")
    path.write_bytes(out.getvalue().encode())
    assert read(path) == [(label, text.replace("\n", " ")) for label, text in rows]
