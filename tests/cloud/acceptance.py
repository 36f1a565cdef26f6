"""Trains MNIST on a real spot TPU, forces one recovery, destroys the stack and prints a report. It spends money.

make test-cloud PROJECT=my-project
python -m tests.cloud.acceptance --rehearse   # the same steps on this computer, as CI runs them
"""

import argparse
import contextlib
import json
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.cloud.engine import Engine
from tests.cloud.report import Failed, Report, Skipped
from tests.cloud.traces import traces
from tpustack import doctor
from tpustack.cli.doctor import print_diagnosis
from tpustack.cli.init import PROGRAM
from tpustack.cloud.api import ApiError
from tpustack.deploy import machine
from tpustack.doctor.findings import OK, PROBLEM
from tpustack.formatting import format_duration
from tpustack.machines import driver, fleet
from tpustack.record.ledger import ENDED, SUCCEEDED
from tpustack.runs.client import DeployedStack
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile
from tpustack.spec.problems import BadInput
from tpustack.workspace import folders, pulumi_cli, rehearsal_process
from tpustack.workspace.connection import connect

CHECKOUT = Path(__file__).parents[2]
CHECKPOINT, EPOCHS, FIRST_EPOCHS = "checkpoint.safetensors", 25, 10
# A TPU trains MNIST faster than it can be deleted. So a machine that has no checkpoint trains a part, and then waits.
HOLD = f"""\
[ -e "$MODEL_DIR/{CHECKPOINT}" ] || cat >hold.sh <<'END'
rm hold.sh
export PARAMS='{{"epochs": {FIRST_EPOCHS}}}'
trap '[ $? != 0 ] || sleep 3600' EXIT
END"""
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
STEP_SECONDS = 2700  # the stack's own limits end a run sooner; this is for a supervisor that has died


def say(message):
    with contextlib.suppress(
        OSError, RuntimeError
    ):  # a closed terminal, or a signal mid-line, must not stop the destroy
        print(message, file=sys.stderr, flush=True)


def write_project(root, asked):
    name = f"accept-{secrets.token_hex(3)}"
    config = {
        **({"tpustack:target": "local"} if asked.rehearse else {"gcp:project": asked.project}),
        "gcp:zone": asked.zone,
        "tpustack:accelerator": asked.accelerator,
        "tpustack:spot": True,
        "tpustack:workload": "mnist",
        "tpustack:params": {"epochs": EPOCHS},
        "tpustack:setup": HOLD,
        "tpustack:env": {"BASH_ENV": "hold.sh"},
        "tpustack:bucket": {"keep": False},
        "tpustack:maxCost": asked.max_cost,
        "tpustack:maxDuration": "45m",
        "tpustack:maxWait": "30m",
        "tpustack:waitFor": "created",
        "tpustack:rehearsal": {"data": "sample://mnist"},
    }
    lines = "".join(f"  {key}: {json.dumps(value)}\n" for key, value in config.items())
    (root / "Pulumi.yaml").write_text(pulumi_cli.PROJECT_FILE.format(name="acceptance"))
    (root / "__main__.py").write_text(PROGRAM)
    (root / f"Pulumi.{name}.yaml").write_text(f"{pulumi_cli.EMPTY_PASSPHRASE}config:\n{lines}")
    stack = load(stackfile.read_stack(root, name))
    if stack.accelerator.kind != "tpu" or stack.accelerator.hosts > 1:
        raise BadInput(f"The test takes a TPU of one host, such as v5e-1, and not {stack.accelerator.name}.")
    return stack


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
        self._recover()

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
            command = [Path(sys.executable).with_name("tpustack"), "ssh", "--", "echo $RUN_ID"]
            done = subprocess.run(command, cwd=self.root, input="", capture_output=True, text=True, timeout=300)
            if self.run_id not in done.stdout:
                raise Failed(done.stderr)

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
        with self.report.step("destroy", vital=False):
            if self.engine.run("destroy") and (failure := self.engine.run("destroy")):
                raise Failed(failure)
            deadline = time.time() + self.cloud.timeouts.request  # a listing can lag behind a delete
            while left := traces(self.stack, self.cloud):
                if time.time() > deadline:
                    raise Failed("\n".join(f"{kind}: {', '.join(names)}" for kind, names in left.items()))
                time.sleep(self.cloud.timeouts.poll)
            if self.before:
                self.report.facts["removed"] = ", ".join(f"{kind} {len(names)}" for kind, names in self.before.items())
        return self.report.outcomes["destroy"][0] != "FAILED"


def run(stack):
    """Returns whether it passed, and whether nothing is left."""
    found = doctor.examine(stack, say)
    if any(each.state == PROBLEM and each.check != "machines" for each in found.findings):
        print_diagnosis(found)
        raise BadInput("The project is not ready, and nothing was created.")
    trial = Trial(stack)
    if not stack.local:
        say(f"Renting a spot {stack.accelerator.name} in {stack.project}, for up to ${stack.worst_case_cost:.2f}.")
    say(f"Ctrl-C destroys the stack. Until then its state is in {stack.file.root}.")
    for each in SIGNALS:
        signal.signal(each, _interrupt)
    try:
        trial.carry_out()
    except (Failed, KeyboardInterrupt) as error:
        trial.report.facts["stopped"] = str(error) or "by a signal"
    finally:
        _ignore_signals()
        clean = trial.clean_up()
    with contextlib.suppress(OSError):
        print(f"\n{trial.report.text()}", flush=True)
    return trial.report.passed, clean


def _interrupt(number, frame):
    _ignore_signals()
    raise KeyboardInterrupt


def _ignore_signals():
    for each in SIGNALS:
        signal.signal(each, lambda number, frame: say("Destroying the stack. Please wait."))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--project", help="the id of the project that pays; there is no default")
    parser.add_argument("--zone", default="us-central1-a")
    parser.add_argument("--accelerator", default="v5e-1")
    parser.add_argument("--max-cost", default="1", help="in USD, at the on-demand price")
    parser.add_argument("--rehearse", action="store_true", help="run on this computer, with no project")
    parser.add_argument("--folder", type=Path, help="where to keep the stack until it is destroyed")
    asked = parser.parse_args()
    if bool(asked.project) == asked.rehearse:
        parser.error("this test spends money, so name one project: make test-cloud PROJECT=ID")
    root = Path(tempfile.mkdtemp(prefix="acceptance-", dir=asked.folder or folders.private(CHECKOUT))).resolve()
    clean = False
    try:
        passed, clean = run(write_project(root, asked))
        return 0 if passed else 1
    except (BadInput, ApiError) as error:
        say(str(error))
        return 2
    finally:
        rehearsal_process.shut_down(root)
        if clean or not (root / "up.log").exists():
            shutil.rmtree(root)
        else:
            env = shlex.quote(str(Path(sys.executable).with_name("tpustack")))
            again = f'cd {shlex.quote(str(root))} && eval "$({env} env)" && pulumi destroy'
            say(f"\nSOMETHING MAY BE LEFT, AND BILLED. Run:\n  {again}")


if __name__ == "__main__":
    sys.exit(main())
