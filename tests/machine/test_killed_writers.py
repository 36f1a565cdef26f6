"""What comes back when a real process is stopped, or crashes, while it writes."""

import sys

import pytest

from tests.support.saving import SavingHost

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="open files are found through /proc"),
]
WHOLE = b"1" * 1000
START = "import os, signal, sys, time\n"
HALF = 'file = open({name!r}, "wb", buffering=0); file.write(b"2" * {size}); time.sleep(0.5)\n'


@pytest.fixture
def attempt(store, tmp_path):
    return lambda number, **setup: SavingHost(store, tmp_path, number, **setup)


@pytest.mark.parametrize("name", ["ckpt.pt", "history.csv", "step_1/model"])
@pytest.mark.parametrize("size", [500, 5000])
def test_a_file_that_is_open_at_a_preemption_never_replaces_its_whole_copy(attempt, name, size):
    first = attempt(1).write({name: WHOLE}).save()
    first.python(START + HALF.format(name=name, size=size) + "print('ready'); time.sleep(300)").until_printed("ready")
    first.saver.save()
    first.preempt()
    assert attempt(2).files == {name: WHOLE}


@pytest.mark.parametrize(
    ("ending", "size"),
    [("os.kill(os.getpid(), signal.SIGKILL)", 5000), ("os._exit(1)", 500), ("file.close(); raise OSError", 500)],
)
@pytest.mark.parametrize("name", ["ckpt_1.pt", "ckpt_2.pt"])
def test_a_crash_in_the_middle_of_a_save_leaves_the_last_checkpoint(attempt, name, ending, size):
    first = attempt(1).write({"ckpt_1.pt": WHOLE}).save()
    first.python(START + HALF.format(name=name, size=size) + ending).wait().saver.save_last()
    assert attempt(2).files == {"ckpt_1.pt": WHOLE}


def test_a_first_checkpoint_that_the_job_began_just_before_it_was_killed_does_not_come_back(attempt):
    program = 'open("ckpt.pt", "wb", buffering=0).write(bytes(500)); os.kill(os.getpid(), signal.SIGKILL)'
    attempt(1).python(START + program).wait().saver.save_last()
    assert attempt(2).files == {}


def test_what_a_job_finished_before_it_failed_is_saved(attempt):
    first = attempt(1).write({"ckpt": WHOLE}).save()
    first.start("bash", "-c", "head -c 1000 /dev/zero > ckpt; mkdir out; echo why > out/error; exit 3").wait()
    first.saver.save_last()
    assert attempt(2).files == {"ckpt": bytes(1000), "out/error": b"why\n"}


@pytest.mark.parametrize(
    ("handler", "expected"),
    [
        ("file.write(b'2' * 500); file.close(); sys.exit(0)", b"2" * 1000),
        ("file.write(b'2'); file.close(); sys.exit(0)", WHOLE),
    ],
    ids=["finishes the save", "abandons the save"],
)
def test_after_sigterm_a_save_counts_only_if_it_was_finished(attempt, handler, expected):
    first = attempt(1).write({"ckpt": WHOLE}).save()
    program = f"def stop(*_): {handler}\nsignal.signal(signal.SIGTERM, stop); print('ready'); time.sleep(300)"
    first.python(START + HALF.format(name="ckpt", size=500) + program).until_printed("ready").preempt()
    assert attempt(2).files == {"ckpt": expected}


def test_a_first_checkpoint_folder_that_is_written_after_sigterm_counts(attempt):
    script = "trap 'mkdir step_7; echo w > step_7/w; exit 143' TERM; echo ready; sleep 300 & wait"
    attempt(1).start("bash", "-c", script).until_printed("ready").preempt()
    assert attempt(2).files == {"step_7/w": b"w\n"}


def test_a_half_made_folder_does_not_come_back_and_the_one_that_it_replaced_does(attempt):
    first = attempt(1).write({"step_1/model": "1", "step_1/optimizer": "1"}).save()
    script = "rm -r step_1; mkdir step_2; echo 2 > step_2/model; exec 3> step_2/optimizer; printf 2 >&3"
    first.start("bash", "-c", f"{script}; echo ready; sleep 300").until_printed("ready").preempt()
    assert attempt(2).files == {"step_1/model": b"1", "step_1/optimizer": b"1"}


@pytest.mark.parametrize(
    "loop", ["do echo line >> log.txt; sleep 0.01; done", "do echo line; sleep 0.01; done > log.txt"]
)
def test_a_busy_log_is_saved_and_deleted_checkpoints_stay_deleted(attempt, loop):
    for number in (1, 2):
        host = attempt(number).start("bash", "-c", f"(sleep 0.2; echo ready) & while true; {loop}")
        host.until_printed("ready")
        for step in range(3 * number, 3 * number + 3):
            (host.folder / f"ckpt_{step - 2}").unlink(missing_ok=True)
            host.write({f"ckpt_{step}": "x"}).saver.save()
        assert host.shown.keys() == {"log.txt", f"ckpt_{step - 1}", f"ckpt_{step}"}
        assert host.preempt().shown == host.files


def test_work_left_in_the_background_is_noticed_and_does_not_fail_the_run(attempt):
    first = attempt(1).start("bash", "-c", "echo w > model.bin; (exec 3> half.bin; printf x >&3; sleep 171) &").wait()
    assert any("sleep 171" in command for command in first.watch.background)
    assert first.succeed().shown == {"model.bin": b"w\n"}
    assert "half.bin" in first.log.warnings[0]
