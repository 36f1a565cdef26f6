"""Streams columns of Parquet and JSONL files. A nested column is named with a dot, like `translation.en`.

pyarrow is imported inside the functions, because most previews read no such file.
"""

import codecs
import contextlib
import itertools
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from ..files import File, Location, bad_data, open_binary
from .lines import MAX_LINE_CHARACTERS, plain_name, read_chunks, read_lines

Row = dict[str, Any]
Batch = list[list[Any]]  # the values of each requested column

_SAMPLE_ROWS = 100
_BATCH_BYTES = 1 << 20
_MAX_BATCH_ROWS = 8192
_BUFFER_BYTES = 4 << 20
# Other .json files are settings. C4's shards end in .json.gz, and `datasets` writes train.json.
_JSONL = re.compile(r".*\.(jsonl|ndjson)(\.\w+)?|.*\.json\.(gz|bz2|xz|zst)|(.*[-_.])?(train|dev|val|test)[-\w]*\.json")


def is_structured(location: Location) -> bool:
    return _is_parquet(location) or bool(_JSONL.fullmatch(str(location).lower().rpartition("/")[2]))


def plain_first(files: Sequence[File]) -> list[File]:
    """JSONL and Parquet files count only if there are no others, as they are often metadata or a second copy."""
    return [file for file in files if not is_structured(file.name)] or list(files)


def sample(location: Location) -> dict[str, list[Any]]:
    """The first values of each column that has text, numbers or booleans."""
    if _is_parquet(location):
        with _parquet(location) as file:
            rows = [row for batch in itertools.islice(file.iter_batches(_SAMPLE_ROWS), 1) for row in batch.to_pylist()]
    else:
        numbered = ((number, line) for number, line in enumerate(read_lines(location), 1) if line.strip())
        rows = [_json_row(line, number, location) for number, line in itertools.islice(numbered, _SAMPLE_ROWS)]
    if not rows:
        raise bad_data(location, "has no rows. Remove the file, or write it again.")
    flat = list(map(_flattened, rows))
    columns = {name: [row.get(name) for row in flat] for name in dict.fromkeys(itertools.chain(*flat))}
    return {name: values for name, values in columns.items() if all(map(_is_scalar, values))}


def class_names(location: Location, column: str) -> list[str]:
    """The names of a column's class numbers, if the `datasets` library stored them."""
    if not _is_parquet(location):
        return []
    with _parquet(location) as file:
        stored = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
    return stored.get("info", {}).get("features", {}).get(column, {}).get("names", [])


def read_columns(location: Location, names: Sequence[str]) -> Iterator[Batch]:
    """These columns of every row, in batches. A missing value is None."""
    return _parquet_batches(location, names) if _is_parquet(location) else _jsonl_batches(location, names)


def find_column(location: Location, name: str, columns: Sequence[str]) -> str:
    """The column that a user means by a name in any letter case, or by a number from 1."""
    wanted = name.strip().lower()
    for number, column in enumerate(columns, 1):
        if wanted in (column.lower(), column.lower().removeprefix("translation."), str(number)):
            return column
    raise bad_data(location, f"has no column {name!r}. Its columns are {', '.join(columns)}.")


def text_column(location: Location, named: Sequence[str]) -> str:
    """The column of running text: the one that the user named, `text`, or the only one with text."""
    columns = sample(location)
    if len(named) > 1:
        raise bad_data(location, "is read as running text, which has one column. Name only one in text_columns.")
    if named:
        return find_column(location, named[0], list(columns))
    textual = [name for name, values in columns.items() if any(isinstance(value, str) for value in values)]
    found = [name for name in columns if name.lower() == "text"] or textual
    if len(found) != 1:
        message = f"does not show which column is the text. Set text_columns. Its columns are {', '.join(columns)}."
        raise bad_data(location, message)
    return found[0]


def read_text(location: Location, named: Sequence[str]) -> Iterator[str]:
    """The lines of a text column, with a blank line after each row. A plain text file is read as it is."""
    if not is_structured(location):
        return read_lines(location)
    batches = read_columns(location, [text_column(location, named)])
    documents = (document for (values,) in batches for document in values if document)
    return itertools.chain.from_iterable(f"{document}\n".split("\n") for document in documents)


def _is_parquet(location: Location) -> bool:
    return plain_name(str(location)).endswith((".parquet", ".parquet.gzip"))


def _is_scalar(value: object) -> bool:
    return value is None or isinstance(value, str | int | float)


def _flattened(row: Row) -> Row:
    flat: Row = {}
    for name, value in row.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": each for inner, each in _flattened(value).items()}
        else:
            flat[name] = value
    return flat


def _values(table: Any, names: Sequence[str]) -> Batch:
    while not set(names) <= set(table.column_names):
        table = table.flatten()
    return [table[name].to_pylist() for name in names]


@contextlib.contextmanager
def _parquet(location: Location) -> Iterator[Any]:
    import pyarrow.parquet

    with contextlib.ExitStack() as stack:
        file = stack.enter_context(open_binary(location))
        if file.read(4) != b"PAR1":  # compressed as a whole, and Parquet is read from its end
            file = stack.enter_context(tempfile.TemporaryFile())
            file.writelines(read_chunks(location))
        try:
            yield pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, OSError) and type(error) is not OSError:
                raise  # such as a dropped connection, where a retry can help
            raise bad_data(location, f"is not a complete Parquet file ({error}). Copy it again.") from None


def _parquet_batches(location: Location, names: Sequence[str]) -> Iterator[Batch]:
    import pyarrow

    with _parquet(location) as file:
        stored = file.metadata
        size = sum(stored.row_group(number).total_byte_size for number in range(stored.num_row_groups))
        rows = min(_MAX_BATCH_ROWS, 1 + _BATCH_BYTES * stored.num_rows // max(1, size))
        for batch in file.iter_batches(rows, columns=list(dict.fromkeys(names)), use_threads=False):
            yield _values(pyarrow.table(batch), names)


def _jsonl_batches(location: Location, names: Sequence[str]) -> Iterator[Batch]:
    import pyarrow.json

    columns = sample(location)
    schema = pyarrow.schema(_json_fields({name: columns[name] for name in names}))
    parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    first_line = 1
    for block in _line_blocks(location):
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
        try:
            batch = _values(pyarrow.json.read_json(pyarrow.BufferReader(block), reading, parsing), names)
        except (pyarrow.ArrowInvalid, UnicodeDecodeError):
            batch = _row_by_row(block, first_line, names, location)
        first_line += block.count(b"\n")
        yield batch


def _json_fields(columns: dict[str, list[Any]]) -> list[tuple[str, Any]]:
    """The types are fixed, or pyarrow would read text that looks like a date as a timestamp."""
    import pyarrow

    fields = []
    for name in dict.fromkeys(column.partition(".")[0] for column in columns):
        if name in columns:
            is_numeric = any(isinstance(value, int | float) for value in columns[name])
            fields.append((name, pyarrow.float64() if is_numeric else pyarrow.string()))
        else:
            inner = {key.removeprefix(f"{name}."): each for key, each in columns.items() if key.startswith(f"{name}.")}
            fields.append((name, pyarrow.struct(_json_fields(inner))))
    return fields


def _row_by_row(block: bytes, first_line: int, names: Sequence[str], location: Location) -> Batch:
    """For a block that pyarrow refuses: a column may mix types, and an error needs its line number."""
    numbered = enumerate(block.split(b"\n"), first_line)
    rows = [_flattened(_json_row(line, number, location)) for number, line in numbered if line.strip()]
    return [[_encodable(row.get(name)) for row in rows] for name in names]


def _encodable(value: Any) -> Any:
    """JSON can hold half of an emoji, which UTF-8 cannot."""
    return value.encode(errors="ignore").decode() if isinstance(value, str) else value


def _json_row(line: str | bytes, number: int, location: Location) -> Row:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", "it is not UTF-8")
        message = f"line {number:,} is not valid JSON ({reason}). Write one object on each line."
        raise bad_data(location, message) from None
    if not isinstance(row, dict):
        raise bad_data(location, f"line {number:,} is not a JSON object. Write one object on each line.")
    return row


def _line_blocks(location: Location) -> Iterator[bytes]:
    """A file as UTF-8, in blocks of whole lines."""
    chunks = read_chunks(location)
    first = next(chunks, b"")
    chunks = itertools.chain([first], chunks)
    if (encoding := json.detect_encoding(first)) != "utf-8":
        chunks = map(str.encode, codecs.iterdecode(chunks, encoding, "replace"))
    rest = b""
    for chunk in chunks:
        block, end, rest = (rest + chunk).rpartition(b"\n")
        if len(rest) > MAX_LINE_CHARACTERS:
            raise bad_data(location, f"has a line of over {MAX_LINE_CHARACTERS:,} bytes. Split it into several rows.")
        if end:
            yield block + end
    if rest.strip():
        yield rest
