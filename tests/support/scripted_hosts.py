"""The hosts of a World's machines. They write what the agent would, and train nothing."""

import dataclasses

from tpustack.record.ledger import FAILED, INTERRUPTED, SUCCEEDED
from tpustack.record.plan import SLOT_KEY
from tpustack.record.reports import CANCELLED, PREPARING, WORKING, Exit, Heartbeat
from tpustack.record.snapshots import Snapshots


@dataclasses.dataclass
class Script:
    """What happens on one machine. The job may `succeed`, `fail`, `refuse` (exit with 65), `hang`, `reboot`, go
    `mute` or `lose-results`. Before it starts, there may be a `bad-host` or a `bad-install`."""

    does: str = "succeed"
    after: float = 600
    host: int = -1  # the one that does it
    boot: float = 40
    waits_until_ready: bool = True  # the first release's agent does not
    saves: float = 0  # for this long after the supervisor has ended the attempt
    idle_after: float | None = None  # from then on, the accelerators do no work
    all_idle: bool = True  # or only that of `host`


class Hosts:
    """Those of one machine, during one attempt."""

    def __init__(self, world, machine, script, reused=False):
        self.world, self.machine, self.script, self.reused = world, machine, script, reused
        self.told_at, self.is_idle = None, False
        self.on_at, self.ready_at, self.off_at = world.now, machine.due, None
        self.billed = 0.0
        self.run_id = self.attempt = self.found_at = self.started_at = self.ended_at = self.beat_at = None

    def work(self):
        world = self.world
        if self.run_id and world.limits.reuse_machines and self._heed_the_end():
            return
        if world.now - self.on_at < self.script.boot or self.ended_at or not self._find_attempt():
            return
        if self.started_at is None and self._must_wait():
            self._beat(range(self.count), PREPARING)
        elif self.script.does in ("bad-host", "bad-install"):
            self._beat(range(self.count), PREPARING)
            self._exit(FAILED, self.script.does, bad_host=self.script.does == "bad-host")
        else:
            self._run_job()

    def _heed_the_end(self):
        """Returns whether the attempt is over. The next one on this machine gets hosts of its own."""
        world, status = self.world, None if self.told_at else self.folder.status.get_or_none()
        if status and any(each.number == self.attempt and not each.open for each in status.history.attempts):
            self.told_at = world.now
        saves = self.script.saves if self.started_at else 0
        if self.told_at and not self.is_idle and world.now - self.told_at >= saves:
            for worker in (self.folder.worker(self.attempt, index) for index in range(self.count)):
                last = worker.exit.get_or_none() or Exit(world.now, CANCELLED)
                worker.exit.put(dataclasses.replace(last, idle=True))
            self._turn_idle()
        held = self.is_idle and world.ledger and world.ledger.holder(self.machine.metadata.get(SLOT_KEY, "slot"))
        if (
            held
            and held[1].open
            and held[1].lease.reused
            and (held[0].id, held[1].number) != (self.run_id, self.attempt)
        ):
            world.serve_again(self)
        return self.is_idle or self.told_at

    def _turn_idle(self):
        self.is_idle, self.world.is_woken = True, self.world.hosts_wake

    def _find_attempt(self):
        ledger = None if self.run_id else self.world.ledger
        held = ledger and ledger.holder(self.machine.metadata.get(SLOT_KEY, "slot"))
        if held and held[1].open:
            self.run_id, self.attempt, self.count = held[0].id, held[1].number, held[1].hosts
            self.folder, self.found_at = self.world.results.run(self.run_id), self.world.now
        return self.run_id is not None

    def _must_wait(self):
        ledger = self.world.ledger
        run = ledger and ledger.runs.get(self.run_id)
        supervised = run and self.world.now - max(ledger.ticked_at or 0, self.found_at) < 300
        is_unseen = run and any(each.number == self.attempt and not each.lease.booted_at for each in run.attempts)
        return self.script.waits_until_ready and supervised and is_unseen

    def _run_job(self):
        world, does = self.world, self.script.does
        if self.started_at is None:
            self.started_at = world.now
            world.starts.append((self.run_id, world.now))
        due = world.now - self.started_at >= self.script.after
        beating = [index for index in range(self.count) if not (due and does == "mute" and index == self.chosen)]
        self._beat(beating, WORKING, self.started_at + self.script.after if due and does == "hang" else world.now)
        if due and does in ("succeed", "lose-results"):
            if does == "succeed":
                self.folder.snapshots.put(Snapshots(self.attempt, final=True))
                world.finished.setdefault(self.run_id, world.now)
            for index in range(self.count):
                self.folder.worker(self.attempt, index).exit.put(Exit(world.now, SUCCEEDED, idle=True))
            self.ended_at = world.now
            self._turn_idle()
        elif due and does in ("fail", "refuse", "reboot"):
            self._exit(INTERRUPTED if does == "reboot" else FAILED, does, retryable=does != "refuse")

    @property
    def chosen(self):
        return self.script.host % self.count

    def _beat(self, indexes, phase, progress_at=None):
        now = self.world.now
        for index in indexes:
            beat = Heartbeat(now, phase, "", progress_at or now, phase == WORKING, tail=[f"line of {index}"])
            beat = dataclasses.replace(beat, since=self.found_at, idle_seconds=self._idle_seconds(index))
            self.folder.worker(self.attempt, index).heartbeat.put(beat)
            self.beat_at = now

    def _idle_seconds(self, index):
        script = self.script
        if script.idle_after is None or self.started_at is None or not (script.all_idle or index == self.chosen):
            return 0.0
        return max(self.world.now - self.started_at - script.idle_after, 0.0)

    def _exit(self, outcome, reason, **rest):
        record = Exit(self.world.now, outcome, reason, tail=[f"last of {self.chosen}"], **rest)
        self.folder.worker(self.attempt, self.chosen).exit.put(record)
        self.ended_at = self.world.now
