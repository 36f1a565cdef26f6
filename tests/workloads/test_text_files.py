"""Text files, as people save them."""

import bz2
import gzip
import lzma

import pyarrow
import pytest

from workloads import files
from workloads.checks import Invalid
from workloads.text import lines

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
    ],
    ids=["no end", "crlf", "cr", "bom", "utf-16", "gzip", "bzip2", "xz", "zstd"],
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
