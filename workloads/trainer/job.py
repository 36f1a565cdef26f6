"""The job contract as a workload sees it: where it runs, what it reads and writes, and how it ends.

It imports no framework, so that bad parameters and data are refused before a framework is loaded.
"""

import contextlib
import json
import os
import shutil
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from ..checks import Hardware, Invalid, invalid

EXIT_REFUSED = 65


@dataclass(frozen=True)
class Job:
    hardware: Hardware = field(default_factory=Hardware)
    params: Mapping[str, object] = field(default_factory=dict)
    data_dir: Path = Path("data")
    model_dir: Path = Path("model")
    worker_id: int = 0
    coordinator: str = ""

    @classmethod
    def from_environment(cls) -> "Job":
        """Read the contract's variables. Unset ones describe one CPU, so that a workload also runs by hand."""
        env = os.environ
        hardware = Hardware(
            device_kind=env.get("DEVICE_KIND", "cpu"),
            device_count=int(env.get("DEVICE_COUNT", "1")),
            worker_count=int(env.get("WORKER_COUNT", "1")),
            framework=env.setdefault("KERAS_BACKEND", "jax"),
            rehearsal=env.get("REHEARSAL") == "1",
        )
        return cls(
            hardware,
            _params(env.get("PARAMS") or "{}"),
            Path(env.get("DATA_DIR", "data")),
            Path(env.get("MODEL_DIR", "model")),
            int(env.get("WORKER_ID", "0")),
            env.get("COORDINATOR_ADDRESS", ""),
        )

    @property
    def is_chief(self) -> bool:
        """Only worker 0's MODEL_DIR is kept, so only it writes results."""
        return self.worker_id == 0

    def require_devices(self, kind: str, count: int) -> None:
        """Fail if the framework found other devices than the stack asked for. There is no fallback."""
        expected = self.hardware
        if (kind, count) != (expected.device_kind, expected.device_count):
            raise RuntimeError(
                f"This job requires {expected.device_count} {expected.device_kind} device(s), "
                f"but {expected.framework} finds {count} {kind} device(s). "
                "Check the runtime version and the driver, and that no other process is using the devices."
            )


def main(run: Callable[[Job], Mapping[str, Any]]) -> NoReturn:
    """Run a workload, write what it returns to result.json, and exit as the contract asks."""
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    warnings.filterwarnings("ignore", category=FutureWarning, module="google")  # about a Python that users do not pick
    job = Job()
    try:
        job = Job.from_environment()
        if job.hardware.framework == "jax":  # Keras imports any TensorFlow that it finds, which takes many seconds
            sys.modules.setdefault("tensorflow", None)  # type: ignore[arg-type]
        job.model_dir.mkdir(parents=True, exist_ok=True)
        (job.model_dir / "result.json").unlink(missing_ok=True)  # it may be another run's, through resumeFrom
        result = run(job)
        if job.is_chief:
            write_json(job.model_dir / "result.json", {"format": 1, **result})
    except Invalid as error:
        print(error, file=sys.stderr)
        if job.is_chief and job.hardware.worker_count > 1:
            time.sleep(1)  # the others abort if the coordinator goes before they have reported the same error
        _exit_now(EXIT_REFUSED)
    except Exception:
        traceback.print_exc()
        _exit_now(1)
    sys.exit(0)


@contextlib.contextmanager
def reporting_progress(doing: str, minutes: int = 25) -> Iterator[None]:
    """Print a line a minute during a wait that shows no progress. The lines run out, so a hang still counts as one."""
    done = threading.Event()

    def remind() -> None:
        for minute in range(1, minutes):
            if done.wait(60):
                return
            print(f"Still {doing} after {minute} min")

    threading.Thread(target=remind, daemon=True).start()
    try:
        yield
    finally:
        done.set()


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """A place to write a file or folder, which takes the place of `path` only once it is complete."""
    scratch = path.with_name(path.name + ".tmp")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        yield scratch / path.name
        if path.is_dir():
            path.rename(scratch / f"{path.name}.old")
        (scratch / path.name).replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_json(path: Path, value: object) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def _params(text: str) -> Mapping[str, object]:
    with contextlib.suppress(ValueError):
        if isinstance(params := json.loads(text), dict):
            return params
    raise invalid("PARAMS", text, 'is not a JSON object. Write it like {"seed": 1}.')


def _exit_now(status: int) -> NoReturn:
    """Exit at once. An ordinary exit from a pod would wait for hosts that may never get there."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
