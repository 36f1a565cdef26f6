"""Streams columns of Parquet and JSONL files. A nested column is named with a dot, like `translation.en`.

pyarrow is imported inside the functions, because most previews read no such file.
"""

import contextlib
import itertools
import json
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_core import from_json

from ..files import Location, bad_data, open_binary
from .delimited import SAMPLE_ROWS
from .lines import plain_name, read_chunks, read_lines

Row = dict[str, Any]

_BATCH_BYTES = 1 << 20
_BUFFER_BYTES = 4 << 20
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


def is_structured(location: Location) -> bool:
    return is_parquet(location) or plain_name(str(location)).endswith((".jsonl", ".ndjson", ".json"))


def column_names(location: Location) -> list[str]:
    if is_parquet(location):
        with _parquet(location) as file:
            return list(_flat_table(file.schema_arrow.empty_table()).column_names)
    rows = itertools.islice(_json_rows(location), SAMPLE_ROWS)
    return list(dict.fromkeys(name for _, row in rows for name in _flat_row(row)))


def read_rows(location: Location, names: Sequence[str]) -> Iterator[tuple[int, Sequence[Any]]]:
    """These columns of every row, with the number of the row or the line. A missing value is None."""
    if is_parquet(location):
        return enumerate(itertools.chain.from_iterable(_parquet_batches(location, names)), 1)
    rows = _json_rows(location)
    if any("." in name for name in names):
        rows = ((line, _flat_row(row)) for line, row in rows)
    return ((line, [*map(row.get, names)]) for line, row in rows)


def class_names(location: Location, column: str) -> list[str]:
    """The names of a column's class numbers, if the `datasets` library stored them."""
    if not is_parquet(location):
        return []
    with _parquet(location) as file:
        stored = (file.schema_arrow.metadata or {}).get(b"huggingface", b"{}")
    try:
        feature = json.loads(stored)["info"]["features"][column]
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return list(map(str, feature["names"]))
    except (ValueError, LookupError, TypeError, AttributeError):
        return []


def is_parquet(location: Location) -> bool:
    return plain_name(str(location)).endswith((".parquet", ".parquet.gzip"))


def _json_rows(location: Location) -> Iterator[tuple[int, Row]]:
    for number, line in enumerate(read_lines(location), 1):
        try:
            row = from_json(line)
        except ValueError:
            row = None
        if type(row) is dict and float not in map(type, row.values()):
            yield number, row
        elif line.strip():
            yield number, _row_as_written(line, number, location)


def _row_as_written(line: str, number: int, location: Location) -> Row:
    """Python's own parser is slower, but it can keep 2.50 apart from 2.5, and it accepts half of an emoji."""
    try:
        row = _JSON.decode(line)
    except (ValueError, RecursionError) as error:
        message = f"line {number:,} is not valid JSON ({getattr(error, 'msg', 'it is nested too deeply')})."
        raise bad_data(location, f"{message} Write one object on each line.") from None
    if not isinstance(row, dict):
        raise bad_data(location, f"line {number:,} is not a JSON object. Write one object on each line.")
    return row


def _flat_row(row: Row) -> Row:
    flat: Row = {}
    for name, value in row.items():
        inner = _flat_row(value) if isinstance(value, dict) else None
        flat |= {f"{name}.{key}": each for key, each in inner.items()} if inner else {name: value}
    return flat


def _flat_table(table: Any) -> Any:
    while (flat := table.flatten()).column_names != table.column_names:
        table = flat
    return table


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


def _parquet_batches(location: Location, names: Sequence[str]) -> Iterator[Iterator[tuple[Any, ...]]]:
    import pyarrow

    with _parquet(location) as file:
        stored = file.metadata
        size = sum(stored.row_group(number).total_byte_size for number in range(stored.num_row_groups))
        rows = min(8192, 1 + _BATCH_BYTES * stored.num_rows // max(1, size))
        for batch in file.iter_batches(rows, columns=list(dict.fromkeys(names)), use_threads=False):
            table = _flat_table(pyarrow.table(batch))
            yield zip(*(table[name].to_pylist() for name in names), strict=True)
