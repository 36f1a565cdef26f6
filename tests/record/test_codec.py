from __future__ import annotations

import enum
import json
from dataclasses import dataclass

import pytest

from tpustack.record import codec
from tpustack.record.ledger import Ledger
from tpustack.record.plan import Command


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Painted:
    colour: Colour
    earlier: list[Colour | None]


def test_an_enum_is_stored_as_its_value():
    record = Painted(Colour.RED, [None, Colour.RED])
    assert json.loads(codec.dump(record)) == {"format": 2, "colour": "red", "earlier": [None, "red"]}
    assert codec.load(Painted, codec.dump(record)) == record
    with pytest.raises(codec.Unreadable, match="blue"):
        codec.load(Painted, b'{"format": 2, "colour": "blue", "earlier": []}')


def test_a_ledger_tells_which_format_it_had_and_is_written_in_the_new_one():
    old = codec.load(Ledger, b'{"format": 1, "stack": "s", "epoch": "e", "bucket": "b", "slots": []}')
    assert (old.format, codec.load(Ledger, codec.dump(old)).format) == (1, 2)


def test_a_later_format_is_not_taken_for_damage():
    with pytest.raises(codec.NewerFormat, match="upgrade tpustack"):
        codec.load(Ledger, b'{"format": 3}')


def test_a_command_keeps_the_format_that_every_supervisor_reads():
    assert json.loads(codec.dump(Command("stop", "run", 0, 0)))["format"] == 1
