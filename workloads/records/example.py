"""`tf.train.Example` with int64 features, one record at a time. Training uses `columns.py`, which decodes blocks."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from ..files import Location, bad_data
from . import tfrecord

# The int64 part of TensorFlow's example.proto. Its map of features is declared as a list, which has the same bytes and
# keeps the order.
_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
message_type { name: "Features" field { name: "feature" number: 1 label: LABEL_REPEATED type_name: "Entry" } }
message_type {
  name: "Entry" field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type_name: "Feature" }
}
message_type { name: "Feature" field { name: "int64_list" number: 3 type_name: "Int64List" } }
message_type { name: "Int64List" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
"""


def encode(features: Mapping[str, Iterable[int]], others: bytes = b"") -> bytes:
    """An Example as TensorFlow writes it. `others` is an encoded Example, whose features follow these."""
    entries = [{"key": name, "value": {"int64_list": {"value": values}}} for name, values in features.items()]
    message = _example_class()(features={"feature": entries})
    message.MergeFromString(others)
    return message.SerializeToString()


def decode(payload: bytes, location: Location) -> dict[str, list[int]]:
    """The int64 features of an Example. Features of bytes or floats are left out."""
    from google.protobuf.message import DecodeError

    try:
        entries = _example_class().FromString(payload).features.feature
    except DecodeError:
        raise bad_data(location, "has a record that is not a tf.train.Example. Write the shards again.") from None
    return {entry.key: list(entry.value.int64_list.value) for entry in entries if entry.value.HasField("int64_list")}


def peek(location: Location, count: int = 20) -> list[dict[str, list[int]]]:
    """The first examples of a shard."""
    return [decode(payload, location) for payload in tfrecord.peek(location, count)]


@functools.cache
def _example_class() -> Any:
    """protobuf is imported only here, because most previews read no shard."""
    from google.protobuf import descriptor_pb2, message_factory, text_format

    schema = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
    return message_factory.GetMessages([schema])["Example"]
