"""Reads text files as people save them: compressed or not, UTF-8 or marked UTF-16, with any line end."""

import itertools
import re
from collections.abc import Iterator, Sequence

import webencodings

from ..files import File, Location, bad_data, open_binary, refuse_lfs_pointer

MAX_LINE_CHARACTERS = 16_000_000
CHECK_BYTES = 500 << 20  # `tpustack check` reads this much data to its end
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")

_CHUNK_BYTES = 1 << 18
_LONE_CR = re.compile(r"\r(?=[^\r\n])")


def plain_name(name: str) -> str:
    """A file's name in lower case, without the ending that says it is compressed."""
    name = name.lower()
    return name.rpartition(".")[0] if name.endswith(COMPRESSED_SUFFIXES) else name


def text_bytes(files: Sequence[File]) -> int:
    """Roughly: compressed text is taken to unpack to four times its size."""
    packed = (*COMPRESSED_SUFFIXES, ".parquet")
    return sum(file.size * (4 if file.name.lower().endswith(packed) else 1) for file in files)


def files_to_peek_at(files: Sequence[File]) -> list[File]:
    """Of data that is too large to read: the first files, and those small enough to be Git LFS pointers."""
    return [file for place, file in enumerate(files) if place < 20 or file.size < 200]


def read_lines(location: Location) -> Iterator[str]:
    """Each line without its end, blank ones too, in constant memory.

    Only LF ends a line, so a stray CR or U+2028 cannot put two parallel files out of step. The exception is a file
    that begins with far more lone CRs than LFs, as old Macs and some spreadsheets write: there CR ends a line.
    """
    chunks = read_chunks(location)
    first = next(chunks, b"")
    if first.startswith(b"PK\x03\x04"):
        raise bad_data(location, "is a zip archive or a workbook. Unpack it, or save the sheet as CSV.")
    count, rest, end = 0, "", ""
    try:
        texts, _ = webencodings.iter_decode(itertools.chain([first], chunks), "utf-8", errors="strict")
        for text in texts:
            end = end or ("\r" if len(_LONE_CR.findall(text)) > 4 * text.count("\n") else "\n")
            *lines, rest = (rest + text).split(end)
            count += len(lines)
            if "\0" in text:
                raise bad_data(location, "contains zero bytes, so it is not text. Save it as plain UTF-8 text.")
            if len(rest) > MAX_LINE_CHARACTERS:
                message = f"line {count + 1:,} is over {MAX_LINE_CHARACTERS:,} characters. Split it into lines."
                raise bad_data(location, message)
            yield from (line.strip("\r\n\ufeff") for line in lines)  # joined files have a mark at each seam
    except UnicodeDecodeError as error:
        line = count + error.object.count((end or "\n").encode(), 0, error.start) + 1
        raise bad_data(location, f"line {line:,} is not UTF-8. Save the file as UTF-8.") from None
    if last := rest.strip("\r\n\ufeff\x1a"):
        yield last


def read_chunks(location: Location) -> Iterator[bytes]:
    """A file's bytes, unpacked if it is compressed."""
    from xopen import xopen  # most previews read no text

    with open_binary(location) as file, xopen(file, "rb", threads=0) as unpacked:
        try:
            refuse_lfs_pointer(location, first := unpacked.read(_CHUNK_BYTES))
            yield first
            yield from iter(lambda: unpacked.read(_CHUNK_BYTES), b"")
        except Exception as error:
            if not _is_corruption(error):
                raise  # such as a dropped connection, where a retry can help
            raise bad_data(location, f"is truncated or corrupt ({error}). Copy it again.") from None


def _is_corruption(error: Exception) -> bool:
    """Each of the libraries behind xopen has its own error."""
    names = ("error", "IsalError", "LZMAError", "ZstdError", "BadGzipFile")
    return type(error) in (EOFError, OSError) or type(error).__name__ in names
