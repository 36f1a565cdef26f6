"""The steps of the acceptance test, and the removal of all that it made."""

import contextlib
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tests.cloud.engine import Engine
from tests.cloud.report import Failed, Report, Skipped
from tests.cloud.traces import traces
from tpustack import doctor
from tpustack.cloud import parallel
from tpustack.deploy import machine
from tpustack.doctor.findings import OK
from tpustack.formatting import format_duration
from tpustack.machines import driver, fleet
from tpustack.record.ledger import ENDED, SUCCEEDED
from tpustack.runs.client import DeployedStack
from tpustack.workspace.connection import connect

CHECKPOINT, EPOCHS = "checkpoint.safetensors", 25
STEP_SECONDS = 2700  # the stack's own limits end a run sooner; this is for a supervisor that has died


def say(message):
    with contextlib.suppress(
        OSError, RuntimeError
    ):  # a closed terminal, or a signal mid-line, must not stop the destroy
        print(message, file=sys.stderr, flush=True)


class Trial:
    def __init__(self, stack):
        self.stack, self.root, self.report = stack, stack.file.root, Report(stack, say)
        self.cloud = connect(stack.local, self.root)
        self.deployed, (self.slot,) = DeployedStack(stack, self.cloud), machine.slots_of(stack)
        self.engine = Engine(self.root, stack.file.stack, say)
        self.run_id, self.before = None, None

    def carry_out(self):
        self._deploy()
        self._first_machine()
        self._look_around()
        self._interfere()
        self._recover()
        self._remove()

    def _deploy(self):
        step, control = self.report.step, self.deployed.control
        with step("build"):
            failure = self.engine.run("up")
            if control.ledger.get() is None:
                raise Failed(failure)
        with step("tick"):
            if control.plan.get() is None:
                raise Failed(failure)
            (self.run_id,) = self.deployed.run_ids()
        if failure:  # as it does when the zone has no capacity; the supervisor then takes over
            self.report.facts["up"] = "failed after the run was committed:\n    | " + "\n    | ".join(
                failure.splitlines()[-8:]
            )
        with step("arm"):
            self._until(lambda run: run.attempts or self._arming_trouble())

    def _arming_trouble(self):
        if trouble := self.deployed.control.ledger.get().arming_trouble:
            raise Failed(trouble)

    def _first_machine(self):
        step = self.report.step
        with step("create"):
            self._until(lambda run: any(each.lease.booted_at for each in run.attempts))
        with step("boot"):
            self._until(lambda run: any(any(each.heard) for each in run.attempts))
        with step("install"):
            self._until(lambda run: any(each.started for each in run.attempts))
        with step("train"):
            self._until(lambda run: (saved := self._folder.snapshots.get_or_none()) and CHECKPOINT in saved.latest)

    def _look_around(self):
        with self.report.step("doctor", vital=False):
            found = doctor.examine(self.stack, say)
            # Another stack's machines are not this test's business.
            amiss = [each for each in found.findings if each.state != OK and each.check != "machines"]
            if amiss:
                raise Failed("\n".join(f"{each.check}: {each.message}" for each in amiss))
            if not any(each.name == self.slot.name and each.supervised and each.owner for each in found.machines):
                raise Failed("it did not list the TPU, with its owner, as supervised")
            self.before = traces(self.stack, self.cloud)
        with self.report.step("ssh", vital=False):
            if not self.stack.local and not shutil.which("gcloud"):
                raise Skipped("gcloud is not installed")
            said = self._tpustack("ssh", "--", "echo $RUN_ID")
            if self.run_id not in said:
                raise Failed(f"it printed {said}")

    def _tpustack(self, *arguments):
        """Its own session keeps Ctrl-C from reaching it."""
        done = subprocess.run(
            [Path(sys.executable).with_name("tpustack"), *arguments],
            cwd=self.root,
            env=self.engine.pulumi.env,
            input="",
            capture_output=True,
            text=True,
            timeout=STEP_SECONDS,
            start_new_session=True,
        )
        if done.returncode:
            raise Failed(done.stderr)
        return done.stdout

    def _interfere(self):
        with self.report.step("lost", vital=False):
            with self.engine.state_lost():
                refusal = self.engine.run("up")
            if f"Live now: {self.run_id}" not in (refusal or ""):
                raise Failed(refusal or "it succeeded")
        with self.report.step("paused"):
            tick = f"/v1/{self.slot.backstop.rpartition('/')[0]}/{self.stack.names.base}-tick"
            self.cloud.api.call("POST", "cloudscheduler", f"{tick}:pause", body={})
            failure = self.engine.run("up", "--refresh")
            if self.cloud.api.call("GET", "cloudscheduler", tick)["state"] != "ENABLED":
                raise Failed(failure or "it is still paused")

    def _recover(self):
        step, tpus = self.report.step, fleet.Fleet(self.cloud.api)
        first = self._view().status.attempts

        def going():
            return tpus.observe([self.slot])[self.slot].state in (driver.DELETING, driver.ABSENT)

        with step("backstop", vital=False):
            if tpus.observe([self.slot])[self.slot].state != driver.UP:
                raise Skipped("the TPU had just been preempted")
            self.cloud.api.call("POST", "cloudscheduler", f"/v1/{self.slot.backstop}:run", body={})
            try:
                self._until(lambda run: going() or not run.attempts[first - 1].open, self.cloud.timeouts.silence)
            except Failed:
                job = self.cloud.api.call("GET", "cloudscheduler", f"/v1/{self.slot.backstop}")
                tpus.delete(self.slot)
                raise Failed(f"the TPU stayed, and Scheduler's status is {job.get('status')}") from None
            if "PREEMPTED" in self._view().status.history.attempts[first - 1].reason:
                raise Skipped("the TPU was preempted first")
        with step("recreate"):
            self._until(
                lambda run: any(each.lease.booted_at and not each.lease.by_pulumi for each in run.attempts[first:])
            )
        with step("resume"):
            view = self._until(lambda run: run.state == SUCCEEDED)
            self._judge(view.result or {}, self._log(view.status.attempts))
        with step("release"):
            self._until(lambda run: run.current is None, 15 * self.cloud.timeouts.tick + 60)
            if left := traces(self.stack, self.cloud).get("TPUs"):
                raise Failed(f"{left[0]} is still there")

    def _remove(self):
        step = self.report.step
        with step("stop", vital=False):
            self._tpustack("stop")
        with step("destroy"):
            if failure := self.engine.run("destroy"):
                raise Failed(failure)
            self._expect_only({"buckets": [self.stack.bucket]})
            if self.before:
                self.report.facts["removed"] = ", ".join(f"{kind} {len(names)}" for kind, names in self.before.items())
        with step("adopt"):
            attempts = self._view().status.attempts
            if failure := self.engine.run("up"):
                raise Failed(failure)
            if self._view().status.attempts != attempts:
                raise Failed("the run was started again")
        with step("purge"):
            with self.engine.state_lost():
                self._tpustack("purge", "--yes")
            self._expect_only({"buckets": [self.stack.bucket]})

    def _expect_only(self, expected):
        deadline = time.time() + self.cloud.timeouts.request  # a listing can lag behind a delete
        while (left := traces(self.stack, self.cloud)) != expected:
            if time.time() > deadline:
                raise Failed("\n".join(f"{kind}: {', '.join(names)}" for kind, names in left.items()) or "no results")
            time.sleep(self.cloud.timeouts.poll)

    def _judge(self, result, log):
        self.report.facts["result"] = f"{result.get('test_accuracy', 0):.1%} of {result.get('test_examples')} digits"
        if "Resuming from the checkpoint" not in log:
            raise Failed("the last machine started from nothing")
        if result.get("epochs") != EPOCHS or result["test_accuracy"] < (0.8 if self.stack.local else 0.95):
            raise Failed(f"its result is {result}")

    @property
    def _folder(self):
        return self.deployed.results.run(self.run_id)

    def _view(self):
        return self.deployed.view(self.run_id)

    def _log(self, attempt):
        store = self._folder.store
        parts = store.objects(self._folder.worker(attempt, 0).logs)
        return b"".join(store.read(part.name)[0] for part in parts).decode(errors="replace")

    def _until(self, reached, seconds=STEP_SECONDS):
        deadline, said = time.time() + seconds, ""
        while True:
            view = self._view()
            status = view.status
            used = format_duration(status.machine_seconds)
            self.report.facts["spent"] = f"{used} over {status.attempts} machine(s), ${status.cost:.2f} at most"
            if reached(status.history):
                return view
            if status.state in ENDED - {SUCCEEDED}:
                raise Failed("\n".join([*status.history.tail[-12:], view.line()]))
            if time.time() > deadline:
                raise Failed(f"it had not happened after {format_duration(seconds)}; the run is {view.line()}")
            if view.line() != said:
                say(said := view.line())
            time.sleep(self.cloud.timeouts.poll)

    def clean_up(self):
        """Returns whether nothing is left."""
        self.engine.settle()
        with self.report.step("clean", vital=False):
            if self.report.outcomes.get("purge", ("FAILED",))[0] == "FAILED":
                self._remove_stack()
            results = self.deployed.results.store
            if results.describe():
                parallel.each(results.delete, [item.name for item in results.objects("")])
                self.cloud.api.call("DELETE", "storage", f"/storage/v1/b/{results.bucket}")
            self._expect_only({})
        return self.report.outcomes["clean"][0] != "FAILED"

    def _remove_stack(self):
        """After a failure or Ctrl-C. If Pulumi cannot do it, `purge` may."""
        if self.engine.run("destroy"):
            with self.engine.state_lost():
                self._tpustack("purge", "--yes")
