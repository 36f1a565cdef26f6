"""What comes back when a real process is stopped, or crashes, while it writes."""

import sqlite3
import sys
import time

import pytest

from tests.support.project import eventually
from tests.support.saving import SavingHost, files_in
from tpustack.runs.download import pull_run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="open files are found through /proc"),
]
WHOLE = b"1" * 1000
START = "import os, signal, sys, time\n"
HALF = 'file = open({name!r}, "wb", buffering=0); file.write(b"2" * {size}); time.sleep(0.5)\n'
WAIT = "print('ready'); time.sleep(300)"


@pytest.fixture
def attempt(store, tmp_path):
    return lambda number, **setup: SavingHost(store, tmp_path, number, **{"quiet": 0.4, **setup})


def unfinished(host, folder):
    pull_run(host.run, "r", folder, print)
    return files_in(folder / "unfinished")


@pytest.mark.parametrize(("name", "size"), [("optimizer", 500), ("optimizer", 5000), ("new/optimizer", 500)])
def test_a_save_that_is_under_way_at_a_preemption_is_only_there_to_be_pulled(attempt, tmp_path, name, size):
    first = attempt(1).write({"model": WHOLE, "optimizer": WHOLE}).save()
    program = START + "os.mkdir('new'); open('model', 'w').write('2')\n" + HALF.format(name=name, size=size) + WAIT
    first.python(program).until_printed("ready").save().preempt()
    assert unfinished(first, tmp_path / "out") == {"model": b"2", name: b"2" * size}
    assert "DIR/unfinished" in first.log.warnings[0]
    assert attempt(2).files == {"model": WHOLE, "optimizer": WHOLE}


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "os._exit(1)", "file.close(); raise OSError"])
@pytest.mark.parametrize("name", ["ckpt_1.pt", "ckpt_2.pt"])
def test_a_crash_in_the_middle_of_a_save_leaves_the_last_checkpoint(attempt, name, ending):
    first = attempt(1).write({"ckpt_1.pt": WHOLE}).save()
    first.python(START + HALF.format(name=name, size=500) + ending).wait().saver.save_last()
    assert attempt(2).files == {"ckpt_1.pt": WHOLE}


def test_a_model_that_was_finished_just_before_an_abort_can_be_pulled_until_the_run_succeeds(attempt, tmp_path):
    first = attempt(1).python(START + "open('model', 'w').write('w'); os.kill(os.getpid(), 9)").wait()
    first.saver.save_last()
    second = attempt(2)
    assert (second.files, unfinished(second, tmp_path / "out")) == ({}, {"model": b"w"})
    second.python(START + "open('config', 'w').write('c'); os.kill(os.getpid(), 9)").wait().saver.save_last()
    assert unfinished(second, tmp_path / "again") == {"model": b"w", "config": b"c"}
    assert unfinished(attempt(3).succeed(), tmp_path / "later") == {}


def test_what_a_job_finished_before_it_failed_is_saved(attempt):
    first = attempt(1).write({"ckpt": WHOLE}).save()
    first.bash("head -c 1000 /dev/zero > ckpt; mkdir out; echo why > out/error; exit 3").wait().saver.save_last()
    assert attempt(2).files == {"ckpt": bytes(1000), "out/error": b"why\n"}


def test_sigterm_waits_for_a_short_save(attempt):
    first = attempt(1, quiet=2).bash("echo 2 > model; echo ready; sleep 0.3; echo 2 > optimizer; sleep 300")
    first.until_printed("ready").preempt()
    assert attempt(2).files == {"model": b"2\n", "optimizer": b"2\n"}


@pytest.mark.parametrize(("more", "expected"), [(500, b"2" * 1000), (1, WHOLE)], ids=["finished", "abandoned"])
def test_after_sigterm_a_save_counts_only_if_it_was_finished(attempt, more, expected):
    first = attempt(1).write({"ckpt": WHOLE}).save()
    handler = f"def stop(*_): file.write(b'2' * {more}); file.close(); sys.exit(0)\nsignal.signal(15, stop)\n"
    first.python(START + HALF.format(name="ckpt", size=500) + handler + WAIT).until_printed("ready").preempt()
    assert attempt(2).files == {"ckpt": expected}


@pytest.mark.parametrize("log", [b"", b"\1\2"])
def test_a_file_that_was_open_all_along_does_not_cost_the_save_at_sigterm(attempt, log):
    program = START + f"log = open('events', 'wb', buffering=0); log.write({log!r})\n"
    program += "def stop(*_): open('ckpt', 'w').write('w'); sys.exit(0)\nsignal.signal(15, stop)\n"
    attempt(1).python(program + WAIT).until_printed("ready").preempt()
    assert attempt(2).files == {"ckpt": b"w", "events": log}


def test_a_script_that_traps_sigterm_can_save(attempt):
    script = "trap 'mkdir step_7; echo w > step_7/w; exit 143' TERM; echo ready; sleep 300 & wait"
    attempt(1).bash(script).until_printed("ready").preempt()
    assert attempt(2).files == {"step_7/w": b"w\n"}


TRAINER = """
import os, signal, time
asked, (ours, theirs) = [], os.pipe()
if not os.fork():  # as PyTorch's loaders do, it has a handler that ends it
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))
    while True:
        time.sleep(0.05)
        os.write(theirs, b"x")
os.close(theirs)
signal.signal(signal.SIGTERM, lambda *_: asked.append(1))
print("ready")
while not asked:
    os.read(ours, 1)
time.sleep(0.3)
assert all(os.read(ours, 1) for _ in range(12))
print("saving")
open("emergency", "w").write("saved")
"""


def test_a_trainer_keeps_its_loader_and_its_tee_for_a_last_save_and_its_script_goes_no_further(attempt):
    first = attempt(1).bash(f'"{sys.executable}" -Suc "$TRAINER" | tee train.log; touch DONE', env={"TRAINER": TRAINER})
    first.until_printed("ready").preempt()
    assert attempt(2).files == {"emergency": b"saved", "train.log": b"ready\nsaving\n"}
    assert not first.saver.ending.processes.is_alive()


@pytest.mark.parametrize(
    "loop",
    [
        "do echo line >> log; sleep 0.05; done",
        "do echo line; sleep 0.05; done > log",
        "do printf '\\1\\2'; sleep 0.05; done > log",
    ],
    ids=["reopened", "text", "binary"],
)
def test_a_busy_log_delays_no_checkpoint(attempt, loop):
    first = attempt(1).bash(f"(sleep 1; echo ready) & while true; {loop}").keep_saving().until_printed("ready")
    first.write({"ckpt": "1"})
    eventually(lambda: first.shown.keys() == {"log", "ckpt"}, seconds=10)
    assert first.preempt().shown == first.files


DATABASE = """
import os, sqlite3, time
db = sqlite3.connect("study.db")
db.executescript("pragma journal_mode={mode}; pragma wal_autocheckpoint=5; create table if not exists t(x)")
print("ready")
while True:
    db.execute("insert into t values(?)", (os.urandom(3000),))
    db.commit()
    time.sleep(0.002)
"""


@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_a_database_that_is_never_at_rest_delays_no_checkpoint_and_comes_back_sound(attempt, mode):
    rows = 0
    for number in (1, 2, 3):
        host = attempt(number)
        if number > 1:
            with sqlite3.connect(host.folder / "study.db") as database:
                assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
                assert rows < (rows := database.execute("select count(*) from t").fetchone()[0])
            database.close()
        host.python(DATABASE.format(mode=mode)).keep_saving().until_printed("ready")
        host.write({"ckpt": str(number)})
        eventually(lambda host=host, number=number: host.shown.get("ckpt") == b"%d" % number, seconds=30)
        host.lose() if number % 2 else host.preempt()


def test_a_side_file_that_grew_just_before_a_crash_is_not_added_to_an_earlier_database(attempt):
    program = DATABASE.format(mode="wal").replace("=5", "=0").replace("0.002", "0.05")
    first = attempt(1).python(program).until_printed("ready")
    saved = eventually(lambda: first.save().shown.get("study.db-wal"))
    first.write({"ckpt": "half"}).saver.activity.look()
    time.sleep(0.2)
    first.saver.ending.processes.kill()
    first.wait().saver.moments.take_logs(first.saver.ending.last)
    assert first.saver.moments.tree["study.db-wal"].size == len(saved)


MAPPED = """
import mmap, time
with open("array", "w+b") as file:
    file.truncate(4096)
    array = mmap.mmap(file.fileno(), 4096)
for step in range(1, 4):
    array[:1] = b"%d" % step
    print(step); time.sleep(2.5 if step < 3 else 0)
"""


def test_a_write_to_a_mapped_file_is_noticed_though_it_changes_no_time(attempt):
    first = attempt(1).python(MAPPED).keep_saving()
    eventually(lambda: first.shown.get("array", b"")[:1] in (b"1", b"2"))
    assert first.wait().succeed().shown["array"][:1] == b"3"


def test_a_job_that_never_pauses_still_gets_snapshots(attempt):
    program = "import itertools, os, time\nfor n in itertools.count(): os.mkdir(str(n)); time.sleep(0.005)"
    first = attempt(1, patience=5).python(program).keep_saving()
    eventually(lambda: first.run.snapshots.get().latest, seconds=30)
    first.lose()
    names = sorted(int(path.name) for path in attempt(2).folder.iterdir())
    assert names == list(range(len(names)))


def test_what_is_logged_after_a_forced_snapshot_is_in_the_results(attempt):
    script = "exec 3> samples; put() { printf '\\1' >&3; }; put; echo ready; sleep 2.5; put; sleep 1; put"
    first = attempt(1, patience=1.5).bash(script)
    first.until_printed("ready").saver.activity.look()
    time.sleep(0.6)
    assert first.saver.moments.take(patience=1, is_overdue=True)
    assert first.save().keep_saving().wait().succeed().shown == {"samples": b"\1\1\1"}


@pytest.mark.parametrize(("name", "size"), [("ckpt_1", 500), ("ckpt_2", 50_000_000)])
def test_a_save_that_stalls_while_another_file_is_written_is_not_taken_for_a_log(attempt, name, size):
    first = attempt(1).write({"ckpt_1": WHOLE}).save()
    first.bash(f"exec 3> {name}; head -c {size} /dev/zero >&3; echo ready; sleep 300").until_printed("ready")
    first.save().save().write({"progress": "1"}).save().save().lose()
    assert {name: len(content) for name, content in attempt(2).files.items()} == {"ckpt_1": len(WHOLE)}


def test_a_file_that_is_rewritten_all_along_does_not_shorten_the_pause_after_a_save(attempt):
    first = attempt(1, quiet=1, patience=1)

    def is_calm_within(seconds):
        until, calm = time.time() + seconds, False
        while time.time() < until:
            first.write({"progress": f"{time.time():.6f}"}).saver.activity.look()
            time.sleep(0.05)
            view = first.saver.activity.look()
            calm |= view.is_calm and view.at < until
        return calm

    is_calm_within(3.2)
    eventually(lambda: is_calm_within(0.5))
    first.write({"model": "2"})
    assert not is_calm_within(0.7)
    eventually(lambda: is_calm_within(0.5))


@pytest.mark.parametrize(
    ("script", "is_work"),
    [
        ("echo w > config; nohup bash -c 'sleep 171; echo w > model' > train.log 2>&1 &", True),
        ("echo w > config; (exec 3> half; printf x >&3; sleep 171) &", True),
        ("(while true; do echo 80% >> usage.log; sleep 0.3; done) & sleep 0.5; echo w > model", False),
        (f"'{sys.executable}' -Sc 'import socket; socket.create_server((\"127.0.0.1\", 0)).accept()' &", False),
        ("(sleep 0.5; echo w > model) &", False),
    ],
    ids=["nohup", "saving", "monitor", "server", "nearly done"],
)
def test_work_in_the_background_is_told_from_an_idle_side_process(attempt, monkeypatch, script, is_work):
    monkeypatch.setattr("tpustack.agent.saving.ending.LINGER_SECONDS", 3)
    first = attempt(1).bash(script).keep_saving().wait()
    assert bool(first.saver.ending.background) == is_work
    assert is_work or "create_server" in script or first.succeed().shown["model"] == b"w\n"
    time.sleep(0.1)
    assert not first.saver.ending.processes.is_alive()


def test_an_idle_side_process_with_an_empty_log_does_not_fail_the_run(attempt, monkeypatch):
    monkeypatch.setattr("tpustack.agent.saving.ending.LINGER_SECONDS", 1)
    monkeypatch.setattr("tpustack.agent.saving.ending.LAST_SECONDS", 0.5)
    first = attempt(1).bash("tail -f /dev/null > side.log & sleep 2.5").keep_saving().wait()
    assert not first.saver.ending.background
