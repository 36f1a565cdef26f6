"""One host's part in one attempt, from its claim to its exit record."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import threading
import time
import traceback
import uuid
from typing import Callable, TypeVar

from tpustack.agent import contract, environment, frameworks, snapshots, staging
from tpustack.agent.host import Failure, Host, under_root
from tpustack.agent.log import Log
from tpustack.agent.reporter import Reporter
from tpustack.agent.shell import Shell, Stopped, ending
from tpustack.cloud import metadata
from tpustack.cloud.api import TRANSIENT, Api, ApiError
from tpustack.cloud.storage import NO_GENERATION, Conflict, Store
from tpustack.cloud.transfer import Damaged
from tpustack.record.buckets import Results
from tpustack.record.ledger import FAILED, INTERRUPTED, SUCCEEDED, Ledger
from tpustack.record.plan import Request
from tpustack.record.reports import CANCELLED, FINISHING, READY, WORKING, Claim, Exit

T = TypeVar("T")
DO_NOT_RETRY = 65  # EX_DATAERR


class HostAttempt:
    def __init__(self, api: Api, host: Host, ledger: Ledger, request: Request) -> None:
        self.api, self.host, self.request, self.job = api, host, request, request.job
        history = ledger.runs[request.id]
        self.number, self.fresh_from = len(history.attempts), history.fresh_from
        self.hosts, self.kind = request.machine.hosts, contract.device_kind(request)
        self.results = Results(Store(api, ledger.bucket))
        self.run = self.results.run(request.id)
        workers = [self.run.worker(self.number, index) for index in range(self.hosts)]
        self.own = workers[host.worker]
        self.log = Log(self.own)
        self.reporter = Reporter(host, workers, self.log)
        self.stop, self.shutting_down, self.job_over = threading.Event(), threading.Event(), threading.Event()
        self.shell = Shell(self.log, self.stop, host.work, contract.variables(request, self.number, self.run, host))
        self.saver = snapshots.Saver(self.run, self.number, host.model) if host.worker == 0 else None
        self.saving = threading.Lock()
        self.sync_failure: Failure | None = None

    def shut_down(self) -> None:
        self.shutting_down.set()
        self.stop.set()

    def carry_out(self) -> None:
        if not self._claim():
            return
        _repeat(self.reporter.beat, self.host.beat)
        _repeat(self._heed_status, self.host.beat)
        outcome, reason, retryable = self._work()
        self.log.say(reason or "the job succeeded, and this host is done")
        self.reporter.beat()
        record = Exit(self.reporter.failed_at or time.time(), outcome, reason, retryable, self.log.tail()[:-1])
        self._patiently(lambda: self.own.exit.put(record))

    def _claim(self) -> bool:
        """False if this host has been part of this attempt before: the job is gone, so the attempt is over."""
        mine = Claim(uuid.uuid4().hex)
        with contextlib.suppress(Conflict):
            self._patiently(lambda: self.own.claim.put(mine, NO_GENERATION))
        if self._patiently(self.own.claim.get_or_none) == mine:
            return True
        last = self._patiently(self.own.heartbeat.get_or_none)
        record = Exit(time.time(), INTERRUPTED, "the host was restarted", tail=last.tail if last else [])
        with contextlib.suppress(Conflict):
            self._patiently(lambda: self.own.exit.put(record, NO_GENERATION))
        return False

    def _work(self) -> tuple[str, str, bool]:
        try:
            self._prepare()
            self._run_job()
            if self.saver:
                self.reporter.step("uploading the results", FINISHING)
                self._upload_results(self.saver)
            return SUCCEEDED, "", True
        except (Stopped, snapshots.Superseded):
            failure = self.sync_failure
        except Failure as error:
            failure = error
        except (ApiError, Damaged, OSError, Conflict) as error:
            failure = Failure(f"{self.reporter.doing} failed: {error}")
        except Exception as error:
            self.log.feed(traceback.format_exc().encode())
            failure = Failure(f"the agent failed while {self.reporter.doing}: {error!r}")
        return self._after(failure)

    def _after(self, failure: Failure | None) -> tuple[str, str, bool]:
        """Save what there is, and work out whether the fault was this host's."""
        self.job_over.set()
        if failure:
            self.reporter.failed_at = time.time()
        if self.reporter.started and self.reporter.phase != FINISHING:
            self.reporter.phase = FINISHING
            self._sync(last=True)
        silent, second = self.reporter.blame(time.sleep) if failure else (None, False)
        if self._preempted():
            return INTERRUPTED, "the host was told to shut down: it is being preempted, restarted or deleted", True
        if failure is None or second:
            return CANCELLED, "the attempt was ended by the supervisor or another host", True
        if silent is not None:
            return INTERRUPTED, f"lost contact with worker {silent}", True
        full = self.host.storage.exists() and shutil.disk_usage(self.host.storage).free < 10 << 20
        return (
            FAILED,
            str(failure) + ("; the disk is full, so add or enlarge `disk`" if full else ""),
            failure.retryable,
        )

    def _prepare(self) -> None:
        step, job, shell = self.reporter.step, self.job, self.shell
        boot_error = under_root("/opt/tpustack/boot-error")
        if boot_error.exists():
            raise Failure(boot_error.read_text().strip())
        self.host.work.mkdir(parents=True, exist_ok=True)
        if saver := self.saver:
            self._patiently(lambda: saver.take_over(self.fresh_from))
        if job.code:
            step("fetching the code")
            self._patiently(lambda: staging.stage_code(self.run.store, job.code or "", self.host))
        for name, value in self._patiently(lambda: contract.read_secrets(self.api, job.secrets)).items():
            self.log.hide(value)
            shell.env[name] = value
        self._restore()
        step("copying the data")
        self._patiently(lambda: staging.stage_data(self.api, job.inputs, self.host, self._progress("copying the data")))
        if self.kind == "gpu":
            self._await_driver()
        if job.apt:
            step("installing apt packages")
            environment.install_apt(shell, job.apt)
        step("building the Python environment")
        contract.save(shell.env, job.secrets)  # so that `exec` can look into a failed install
        built = environment.build(shell, job, self.kind)
        shell.env.update({**frameworks.variables(job, self.kind, self.hosts, self.host.slot, built), **job.env})
        contract.save(shell.env, job.secrets)
        if job.setup:
            step("running setup")
            if code := shell.run(_bash(job.setup), leave_children=True):
                raise Failure(f"setup {ending(code)}")
        if self.hosts > 1:
            step("waiting for the other hosts", READY)
            self.reporter.meet(shell.pause)

    def _restore(self) -> None:
        # Worker 0 fixes which snapshot this attempt starts from.
        while not (found := self._patiently(self.run.snapshots.get_or_none)) or found.attempt < self.number:
            self.shell.pause(self.host.beat / 2)
        source = self.results.run(self.job.resume_from) if self.job.resume_from and not found.latest else self.run
        if found.latest or source is not self.run:
            self.reporter.step(f"restoring MODEL_DIR from {source.url}")
        files = self._patiently(lambda: snapshots.restore(source, self.host.model, self._progress("restoring")))
        if source is not self.run:
            if not files:
                raise Failure(f"resumeFrom: {source.url} has saved nothing", retryable=False)
            (self.host.model / "result.json").unlink(missing_ok=True)
        elif self.saver:
            self.saver.restored(files)

    def _await_driver(self) -> None:
        self.reporter.step("waiting for the GPU driver")
        deadline = time.time() + self.host.patience
        while subprocess.run("nvidia-smi", shell=True, env=self.shell.env, capture_output=True).returncode:
            if time.time() > deadline:
                raise Failure("the GPU driver did not come up: nvidia-smi keeps failing")
            self.shell.pause(self.host.beat)

    def _run_job(self) -> None:
        if self.host.worker and frameworks.runs_on_first_host_only(self.job, self.hosts):
            self.reporter.step("serving worker 0, which runs the job")
            return
        if check := frameworks.device_check(self.job, self.kind, self.hosts):
            self.reporter.step("checking the devices")
            _clear_tpu_lock()
            if self.shell.run(["python", "-c", check]):
                raise Failure(f"{self.job.framework} cannot use the {self.kind.upper()}, and the job was not started")
        self.reporter.step("running the job", WORKING)
        _clear_tpu_lock()
        _repeat(self._sync, max(self.host.tick / 3, 1))
        code = self.shell.run(_bash(self.job.run))
        self.job_over.set()
        if self._preempted():  # a job that saves and exits with 0 on a shutdown signal has not finished
            raise Stopped
        if code:
            raise Failure(f"the job {ending(code)}", retryable=code != DO_NOT_RETRY)

    def _upload_results(self, saver: snapshots.Saver) -> None:
        with self.saving:
            self._patiently(saver.finish)

    def _sync(self, last: bool = False) -> None:
        with self.saving:
            if not self.saver or (self.job_over.is_set() and not last):
                return
            before = self.saver.manifest
            try:
                self.saver.save(settle=not last)
            except (ApiError, Conflict, OSError) as error:
                self.log.say(f"MODEL_DIR could not be uploaded this time: {error}")
            except (Failure, snapshots.Superseded) as error:
                self.sync_failure = error if isinstance(error, Failure) else None
                self.stop.set()
            if self.saver.manifest != before:
                self.log.touch()

    def _heed_status(self) -> None:
        """End the job when the supervisor has ended the attempt, even if the machine is held or slow to go.

        The ledger says so too, but a sweep's has a megabyte, and may be in another region.
        """
        with contextlib.suppress(ApiError):
            status = self.run.status.get_or_none()
            if status and any(each.number == self.number and not each.open for each in status.history.attempts):
                self.stop.set()

    def _preempted(self) -> bool:
        with contextlib.suppress(ApiError):
            if metadata.value("preempted") == "TRUE":
                return True
        return self.shutting_down.is_set()

    def _progress(self, doing: str) -> Callable[[int, int], None]:
        def report(done: int, total: int) -> None:
            self.reporter.doing = f"{doing}: {done / 1e6:,.0f}" + (f" of {total / 1e6:,.0f} MB" if total else " MB")
            self.log.touch()
            self.shell.pause(0)

        return report

    def _patiently(self, call: Callable[[], T]) -> T:
        deadline = time.time() + self.host.patience
        while True:
            try:
                return call()
            except ApiError as error:
                if error.status not in (401, 403, *TRANSIENT) or time.time() > deadline or self.shutting_down.is_set():
                    raise
            time.sleep(self.host.beat)


def _bash(script: str) -> list[str]:
    return ["bash", "-e", "-o", "pipefail", "-c", script]


def _clear_tpu_lock() -> None:
    with contextlib.suppress(OSError):
        under_root("/tmp/libtpu_lockfile").unlink()


def _repeat(call: Callable[[], None], seconds: float) -> None:
    def loop() -> None:
        while True:
            try:
                call()
            except Exception:  # to the journal; a thread that died would silence the host for good
                traceback.print_exc()
            time.sleep(seconds)

    threading.Thread(target=loop, daemon=True).start()
