"""`stop` and `destroy` on the live ledger of an earlier release, whose supervisor may be broken."""

import json
from pathlib import Path

import pytest

from tests.support.world import TICK, World

LEDGER = json.loads((Path(__file__).parent / "3152391" / "ledger.json").read_text())
(LIVE,) = (run_id for run_id, run in LEDGER["runs"].items() if run["attempts"])


def world_of_an_earlier_release():
    world = World()
    world.alive, world.now = False, LEDGER["ticked_at"]
    world.pulumi.has_control_bucket = True
    world.control.store.write("ledger.json", json.dumps(LEDGER).encode())
    return world


def stored(world):
    return json.loads(world.control.store.read("ledger.json")[0])


@pytest.mark.parametrize("command", ["stop", "destroy"])
def test_a_command_takes_over_only_once_that_supervisor_has_stopped_ticking(command):
    world, formats = world_of_an_earlier_release(), {}
    world.after_step = lambda *step: formats.setdefault(stored(world)["format"], world.now)
    if command == "stop":
        assert world.stop().certain
    else:
        world.guard().close(world.ledger.seed, world.ledger.epoch)
    world.wait(TICK)
    assert formats[2] >= LEDGER["ticked_at"] + world.connection.timeouts.silence
    assert (world.ledger.runs[LIVE].state, world.ledger.holders()) == ("stopped", {})


def test_stop_is_not_certain_while_that_supervisor_ticks_and_does_not_obey():
    world = world_of_an_earlier_release()

    def tick(*step):
        world.control.store.write("ledger.json", json.dumps(stored(world) | {"ticked_at": world.now}).encode())

    world.after_step = tick
    assert not world.stop().certain
    assert stored(world)["format"] == 1
