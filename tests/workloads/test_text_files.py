"""Text and tables, as people save them."""

import bz2
import csv
import gzip
import io
import lzma

import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workloads import files
from workloads.checks import Invalid
from workloads.text import labelled, lines

TEXT = "Grüße\n\nline\u2028separator\n"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "file"

    return save


@pytest.mark.parametrize(
    "content",
    [
        TEXT.rstrip(),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(TEXT.encode(), mtime=0),
        bz2.compress(TEXT.encode()),
        lzma.compress(TEXT.encode()),
        pyarrow.compress(TEXT.encode(), "zstd", asbytes=True),
        TEXT.encode("utf-32"),
    ],
    ids=["no end", "crlf", "cr", "bom", "utf-16", "gzip", "bzip2", "xz", "zstd", "utf-32"],
)
def test_any_way_of_saving_gives_the_same_lines(saved, content):
    assert list(lines.read_lines(saved(content))) == ["Grüße", "", "line\u2028separator"]


def test_a_file_that_a_browser_unpacked_but_did_not_rename_is_read(tmp_path):
    (tmp_path / "text.gz").write_text("plain\n")
    assert list(lines.read_lines(tmp_path / "text.gz")) == ["plain"]


def test_lines_and_characters_may_straddle_chunks(saved):
    expected = [f"日本語 {number}\rstill the same line" for number in range(30_000)]
    assert list(lines.read_lines(saved("\r\n".join(expected)))) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"fine\n" * 100_000 + "Grüße".encode("cp1252"), "line 100,001 is not UTF-8"),
        (gzip.compress(TEXT.encode())[:-9], "truncated"),
        (gzip.compress(TEXT.encode())[:10] + b"\xff" * 30, "corrupt"),
        (gzip.compress(TEXT.encode())[:-8] + b"\xff" * 8, "corrupt"),
        (bz2.compress(TEXT.encode())[:12] + b"\xff" * 40, "corrupt"),
        (lzma.compress(TEXT.encode())[:12] + b"\xff" * 40, "corrupt"),
        (b"\x28\xb5\x2f\xfd" + b"\xff" * 40, "corrupt"),
        (b"PK\x03\x04....", "zip archive"),
        (b"text\0\1\2", "zero bytes"),
        (b"ok\n" + b"x" * (lines.MAX_LINE_CHARACTERS + 1), "line 2 is over"),
    ],
    ids=["cp1252", "cut", "gzip", "gzip sum", "bzip2", "xz", "zstd", "zip", "binary", "endless"],
)
def test_unreadable_text_is_named(saved, content, message):
    with pytest.raises(Invalid, match=message):
        list(lines.read_lines(saved(content)))


def test_a_listing_leaves_out_what_file_managers_add(tmp_path):
    for name in ("b.txt", "sub/a.txt", ".DS_Store", "._b.txt", ".git/config"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("abc")
    assert [(file.path, file.size) for file in files.listing(tmp_path)] == [("b.txt", 3), ("sub/a.txt", 3)]
    assert [file.path for file in files.listing(tmp_path / "sub/a.txt")] == ["a.txt"]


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
    rows = [row[:2] for row in labelled.read_labelled(saved(content))]
    assert rows == [("1", ('good, "really" good',)), ("0", ("dull film",))]


def test_a_spreadsheet_that_ends_rows_with_cr_may_have_lf_inside_a_cell(saved):
    rows = list(labelled.read_labelled(saved('label,text\r1,"two\nlines"\r' + "0,dull film\r1,good film\r" * 5)))
    assert (len(rows), rows[0].texts) == (11, ("two lines",))


def test_pairs_and_unbalanced_quotes_as_in_glue(saved):
    path = saved('Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t70\t71\t" He said\tso .\n0\t72\t73\tno "\tnever\n')
    assert [row[:2] for row in labelled.read_labelled(path)] == [("1", ('" He said', "so .")), ("0", ('no "', "never"))]


def test_columns_that_cannot_be_told_apart_must_be_named(saved):
    path = saved("mood,lang,words\n" + "Happy,en,a b\nsad,de,c d\n" * 10)
    with pytest.raises(Invalid, match=r"Set label_column\. Its columns are mood, lang, words"):
        list(labelled.read_labelled(path))
    assert next(labelled.read_labelled(path, "Mood", ["3"])) == ("happy", ("a b",), 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("just\nsome words\n", "no columns"),
        ("label,text\n", "no rows"),
        ("1,a b\n0,c d\n1,e, f\n", "line 3 has 3 column.*Put quotes"),
        ("1,a b\n0,c d\ne f\n", "line 3 has 1 column.*Add what is missing"),
        ("1\ta b\n\n0\tc d\n1\tx y\n\te f\n", "line 5 has no label"),
        ("n/a\tthe first row is no header\n" + "1\ta b\n0\tc d\n" * 9, "line 1 has 'n/a' in place of a label"),
        ("label,text\nyes,a b\n#DIV/0!,c d\n", "line 3 has '#DIV/0!'"),
        ('1,a b\n0,c d\n1,"e f\n', "line 3 has a quote"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(saved, content, message):
    with pytest.raises(Invalid, match=message):
        list(labelled.read_labelled(saved(content)))


def test_classes_have_a_fixed_order():
    assert labelled.classes(["10", "other", "2", "-1", "2"], "file") == ["-1", "2", "10", "other"]
    with pytest.raises(Invalid, match="two or more"):
        labelled.classes(["1", "1"], "file")


sentences = st.text("ab é,;\"'|", min_size=1).map(lambda text: f"x {text} y")


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(["neg", "pos"]), sentences), min_size=1), st.sampled_from("\t,;"))
def test_what_a_csv_writer_saves_comes_back(tmp_path_factory, rows, separator):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([("label", "text"), *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(out.getvalue().encode())
    assert [(row.label, *row.texts) for row in labelled.read_labelled(path)] == rows
