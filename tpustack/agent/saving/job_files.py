"""An attempt's saved files, with the thread that saves them while the job runs."""

from __future__ import annotations

import contextlib
import threading
import time
import traceback
from typing import Callable, Iterator, Sequence

from tpustack.agent.host import Failure
from tpustack.agent.report.reporter import Reporter
from tpustack.agent.saving.compile_cache import CompileCache
from tpustack.agent.saving.manifest import Superseded
from tpustack.agent.saving.notes import Notes
from tpustack.agent.saving.saver import Saver, Setup
from tpustack.agent.saving.writers import JobWatch
from tpustack.agent.shell import Shell, Stopped
from tpustack.cloud.api import ApiError
from tpustack.cloud.storage import Conflict
from tpustack.cloud.transfer import Damaged
from tpustack.record.buckets import Results
from tpustack.record.ledger import Run
from tpustack.record.plan import Request
from tpustack.record.reports import FINISHING, WORKING

SHUTDOWN_WAIT = 8  # seconds that worker 0 waits for the other hosts' last saves


class JobFiles:
    def __init__(self, results: Results, request: Request, history: Run, reporter: Reporter, shell: Shell) -> None:
        self.reporter, self.shell, self.host, self.log = reporter, shell, reporter.host, reporter.log
        self.run, resume_from = results.run(request.id), request.job.resume_from
        setup = Setup(
            run=self.run,
            attempt=len(history.attempts),
            folder=self.host.model,
            worker=self.host.worker,
            hosts=request.machine.hosts,
            fresh_from=history.fresh_from,
            previous_from=history.previous_from,
            resume_from=results.run(resume_from) if resume_from else None,
            data=self.host.data,
            interval=self.host.save_interval,
            patience=self.host.patience,
        )
        self.watch = JobWatch()
        self.saver = Saver(setup, self.watch, Notes(self.log.say, self.log.warn), shell.pause, self._waiting)
        self.cache = CompileCache(self.run, self.host.compile_cache, self.watch)
        self.failure: Failure | None = None  # why the saving thread stopped the job
        self._saving, self._job_over = threading.Lock(), threading.Event()
        self._newest_checkpoint = 0  # by its generation
        checkpoints = self.saver.manifest.checkpoints.rstrip("/")
        shell.env.setdefault("CHECKPOINT_URL", f"gs://{self.run.store.bucket}/{checkpoints}")
        shell.env.setdefault("JAX_COMPILATION_CACHE_DIR", str(self.host.compile_cache))

    def take_over(self) -> None:
        self.saver.take_over()

    def restore(self, report: Callable[[int, int], None]) -> None:
        self.saver.restore(lambda: self.reporter.step(f"restoring MODEL_DIR from {self.run.url}"), report)
        with self._optional("JAX's compilation cache could not be restored"):
            self.cache.restore()

    def run_job(self, command: Sequence[str]) -> int:
        self.saver.begin()
        threading.Thread(target=self._keep_saving, daemon=True).start()
        try:
            code = self.shell.run(command, watch=self.watch)
        finally:
            self._job_over.set()
        if self.watch.background:
            self.log.warn(
                f"The job ended while `{self.watch.background[0][:100]}` was still running in the background. A run "
                "ends when its `run` script does, so remove `&` and `nohup`, or end the script with `wait`."
            )
        return code

    def upload_results(self) -> None:
        with self._saving:
            self.reporter.beat()  # worker 0 may show this host's last metrics
            self.reporter.step("uploading the results", FINISHING)
            self.saver.upload_results()
            self.saver.wait_for_others(self._after_merge)
            self.saver.complete()

    def save_last(self) -> None:
        self._job_over.set()
        with self._saving:
            self._guarded(self.saver.save_last)
            with self._optional("JAX's compilation cache could not be saved"):
                self.cache.save()

    def merge_late_changes(self, shutting_down: threading.Event) -> None:
        seconds = SHUTDOWN_WAIT if shutting_down.is_set() else self.host.patience
        with self._saving:
            self._guarded(lambda: self.saver.merge_late_changes(time.time() + seconds))

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        """An upload counts as progress for stallTimeout, but a wait must not, as the other host may hang."""
        self.log.touch()
        self.reporter.doing, self.reporter.phase = "waiting for the other hosts to finish", WORKING
        yield  # after an exception the phase stays, so that the attempt makes its last save
        self.reporter.doing, self.reporter.phase = "uploading the results", FINISHING

    def _keep_saving(self) -> None:
        """All hosts look at the same times by the clock, so that they see the same checkpoints."""
        interval = self.host.save_interval
        while not self._job_over.wait(interval - time.time() % interval):
            with self._saving:
                if not self._job_over.is_set():
                    self._guarded(self._save)

    def _save(self) -> None:
        if self.saver.save():
            self.log.touch()
        self._after_merge()
        with self._optional("JAX's compilation cache could not be saved"):
            self.cache.save()

    def _after_merge(self) -> None:
        self.reporter.advice = self.saver.notes.advice
        if self.host.worker == 0:
            self.reporter.metrics_worker = self.saver.writer_of("metrics.jsonl") or 0
            self._count_checkpoints_as_progress()

    def _count_checkpoints_as_progress(self) -> None:
        """The folder may be large, so it is listed only while the job is otherwise quiet."""
        if time.time() - self.log.progress_at > self.host.tick:
            listed = self.run.store.listing(self.saver.manifest.checkpoints)
            newest = max((item.generation for item in listed), default=0)
            if newest != self._newest_checkpoint:
                self.log.touch()
            self._newest_checkpoint = newest

    def _guarded(self, save: Callable[[], None]) -> None:
        try:
            save()
        except (ApiError, Conflict, OSError) as error:
            self.log.say(f"MODEL_DIR could not be uploaded this time: {error}")
        except (Failure, Superseded, Stopped) as error:
            self.failure = error if isinstance(error, Failure) else self.failure
            self.shell.stop.set()
        except Exception:  # a thread that died would stop the saving for good
            self.log.say(f"MODEL_DIR could not be uploaded this time:\n{traceback.format_exc()}")

    @contextlib.contextmanager
    def _optional(self, problem: str) -> Iterator[None]:
        try:
            yield
        except (ApiError, Damaged, OSError) as error:
            self.log.say(f"{problem}: {error}")
