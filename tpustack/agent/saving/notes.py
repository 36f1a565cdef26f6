"""What the user is told about saved files."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Callable, Sequence

from tpustack.agent.saving.scan import Scan
from tpustack.agent.saving.uploader import Uploader
from tpustack.record.buckets import REPORT_BYTES

SHOWN = 3
USE_CHECKPOINT_URL = (
    "Orbax needs one folder that all hosts share, and each host has its own MODEL_DIR, so a save there hangs. "
    "Give Orbax the gs:// folder in CHECKPOINT_URL."
)


class Notes:
    """`say` writes to the log. `warn` also puts a sentence in the run's status."""

    def __init__(self, say: Callable[[str], None], warn: Callable[[str], None]) -> None:
        self.say, self.warn = say, warn
        self.own_advice = ""  # the likely cause, if the attempt ends badly
        self.advice = ""  # that of any host
        self._orbax_folders: dict[str, float] = {}

    def after_pass(self, uploader: Uploader, scan: Scan, hosts: int, succeeded: bool) -> None:
        for path, problem in sorted(uploader.problems.items())[:SHOWN]:
            self.warn(f"{_names([path])} in MODEL_DIR was not saved: {problem}.")
        if len(uploader.problems) > SHOWN:
            self.warn("More files in MODEL_DIR were not saved, for reasons like these.")
        now = time.time()
        for path in sorted(path for path, since in uploader.unfinished.items() if now - since > 2 * uploader.patience):
            if path in scan.found:
                self.warn(f"{_names([path])} in MODEL_DIR could not be saved for a long time, as it was being written.")
        if hosts > 1:
            self._look_for_orbax(scan, now, uploader.patience / 5)
        if succeeded:
            self._after_success(uploader, scan)

    def left_out(self, paths: Sequence[str]) -> None:
        if paths:
            self.say(f"{_names(sorted(paths))}: not finished when the job ended, so any earlier copy is kept")

    def overruled(self, paths: Sequence[str]) -> None:
        if paths:
            self.warn(
                f"Several hosts wrote different content to {_names(paths)} in MODEL_DIR, and only the copy of the "
                "lowest worker was kept. To keep them all, put WORKER_ID in the name."
            )

    def _look_for_orbax(self, scan: Scan, now: float, seconds: float) -> None:
        folders = [path for path in scan.temporary if ".orbax-checkpoint-tmp" in path]
        self._orbax_folders = {path: self._orbax_folders.get(path, now) for path in folders}
        is_stuck = any(now - since > seconds for since in self._orbax_folders.values())
        self.own_advice = USE_CHECKPOINT_URL if is_stuck else ""
        if is_stuck:
            self.warn(USE_CHECKPOINT_URL)

    def _after_success(self, uploader: Uploader, scan: Scan) -> None:
        if unfinished := sorted(uploader.unfinished.keys() & scan.found.keys()):
            self.warn(
                f"A background process was still writing {_names(unfinished)} in MODEL_DIR when the job ended, so the "
                "last changes were not saved."
            )
        if scan.temporary:
            # A folder with such a name is the usual place for scratch files. A file is more likely a lost result.
            tell = self.say if all(Path(scan.root, path).is_dir() for path in scan.temporary) else self.warn
            tell(f"Temporary names in MODEL_DIR are never saved: {_names(sorted(scan.temporary))}.")
        if "result.json" in scan.found and (problem := _result_problem(Path(scan.root, "result.json"))):
            self.warn(f"result.json is saved, but it is not shown as the result, because {problem}.")


def _result_problem(path: Path) -> str:
    try:
        if path.stat().st_size > REPORT_BYTES:
            return f"it is larger than {REPORT_BYTES >> 20} MB"
        json.loads(path.read_bytes())
    except (ValueError, RecursionError, OSError) as error:
        return f"it is not valid JSON ({error})"
    return ""


def _names(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - SHOWN:,} more" if len(paths) > SHOWN else ""
    return ", ".join(f"{path!r:.120}" for path in paths[:SHOWN]) + more
