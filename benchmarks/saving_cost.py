"""What saving costs a job: `.venv/bin/python -m benchmarks.saving_cost [looking|pauses]`.

Both use the intervals of a real machine.
"""

import sys
import time

from benchmarks.bucket import local_cloud
from benchmarks.figures import report
from tests.support.buckets import new_bucket
from tests.support.project import eventually
from tests.support.saving import SavingHost

AS_ON_A_MACHINE = {"interval": 20, "quiet": 3, "patience": 600}
FILES, MINUTES = 20_000, 3
# The database is never at rest, so each snapshot must pause the job. Without one, the job is never paused.
JOB = f"""
import os, sqlite3, threading, time
def record():
    database = sqlite3.connect("study.db")
    database.executescript("pragma journal_mode=wal; pragma synchronous=off; create table t(x)")
    while True:
        database.execute("insert into t values(1)"); database.commit(); time.sleep(0.01)
if os.environ["DATABASE"]:
    threading.Thread(target=record, daemon=True).start()
block, start = os.urandom(2_000_000), time.time()
for minute in range({MINUTES}):
    with open("checkpoint", "wb") as file:
        file.writelines([bytes([minute]) + block[1:]] * 1000)
    time.sleep(max(0, start + 60 * (minute + 1) - time.time()))
"""


def looking() -> None:
    with local_cloud() as (cloud, folder):
        host = SavingHost(new_bucket(cloud), folder, **AS_ON_A_MACHINE)
        host.write({f"samples/{number // 500}/{number}.png": "" for number in range(FILES)}, host.work)
        host.bash("sleep 3000").keep_saving()
        eventually(lambda: host.saver.notes.kept and host.saver.notes.kept.files == FILES, seconds=1800)
        time.sleep(45)  # for the snapshot that finds nothing new
        began, used = time.time(), time.process_time()
        time.sleep(90)
        share = (time.process_time() - used) / (time.time() - began)
        host.lose()
    report(f"% of a core for watching {FILES:,} unchanged files", 100 * share, most=2)


def pauses() -> None:
    for name, database in (("alone", ""), ("beside a busy database", "yes")):
        with local_cloud() as (cloud, folder):
            host = SavingHost(new_bucket(cloud), folder, **AS_ON_A_MACHINE)
            began, used = time.time(), time.process_time()
            host.python(JOB, env={"DATABASE": database}).keep_saving().wait()
            seconds, used = time.time() - began, time.process_time() - used
            assert host.run.store.stat(host.run.model + "checkpoint").size == 2_000_000_000
        paused = host.saver.moments.paused_seconds
        report(f"% of its time that a job is paused, for 2 GB each minute {name}", 100 * paused / seconds, most=1)
        report("  % of one core that the agent uses meanwhile", 100 * used / seconds)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("looking", "pauses"):
        {"looking": looking, "pauses": pauses}[part]()
