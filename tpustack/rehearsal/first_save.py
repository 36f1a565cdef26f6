"""Notices an attempt's first checkpoint in the bucket, for faults at `@checkpoint`."""

import re
import time

from tpustack.record import codec
from tpustack.record.snapshots import FILE, Snapshots
from tpustack.rehearsal.storage.buckets import Bucket
from tpustack.rehearsal.web import HttpError

# What a job writes before it has trained. Anything else in MODEL_DIR is taken for a checkpoint.
OTHER_FILE = re.compile(
    r"(?i)(^|/)(config|hparams|args|vocab|tokenizer|logs?\b|wandb/)|tfevents"
    r"|\.(jsonl?|log|out|[ct]sv|ya?ml|labels|md|py|png)$"
)
CHECKPOINT = re.compile(r"(?i)ckpt|checkpoint|state|step")
QUIET_SECONDS = 2  # for a library that does not mark the end of a save in CHECKPOINT_URL


class FirstSave:
    def __init__(self, home: Bucket, heartbeat: str, bucket: Bucket) -> None:
        """`heartbeat` is the name of worker 0's, which says whose attempt this is. `bucket` gets its files."""
        self._bucket = bucket
        self._run, _, rest = heartbeat.rpartition("attempts/")
        self._attempt = rest.partition("/")[0]
        self._began = int(home.get(heartbeat.replace("heartbeat.json", "claim.json"))["generation"])

    def has_happened(self) -> bool:
        try:
            return self._is_in_model_dir() or self._is_in_checkpoint_url()
        except (HttpError, OSError, codec.Unreadable):  # there is no manifest, or the job has damaged it
            return False

    def _is_in_model_dir(self) -> bool:
        files = codec.load(Snapshots, self._bucket.read(f"{self._run}snapshots/manifest.json")).latest
        own = (path for path, each in files.items() if each.size and f"/files/{self._attempt}-" in each.blob)
        return any(
            files[path].kind == FILE and (CHECKPOINT.search(path) or not OTHER_FILE.search(path)) for path in own
        )

    def _is_in_checkpoint_url(self) -> bool:
        """The stand-in's generations are times in microseconds."""
        items = self._bucket.items.copy()
        written = {
            name: int(items[name]["generation"]) for name in items if name.startswith(f"{self._run}checkpoint-url/")
        }
        own = {name: generation for name, generation in written.items() if generation > self._began}
        if any(name.endswith(("/_CHECKPOINT_METADATA", "/commit_success.txt")) for name in written):  # Orbax
            return any(name.endswith("/commit_success.txt") for name in own)
        return bool(own) and max(own.values()) / 1e6 < time.time() - QUIET_SECONDS
