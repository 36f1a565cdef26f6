"""Fetching a run's files to this computer."""

import csv
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tpustack.cloud import transfer
from tpustack.cloud.api import ApiError
from tpustack.cloud.storage import Stored
from tpustack.record.buckets import RunFolder
from tpustack.runs import table
from tpustack.runs.client import DeployedStack
from tpustack.runs.views import RunView, tally
from tpustack.spec.problems import BadInput
from tpustack.workspace.progress import Progress, Say, format_size

LISTING_NOTE = "# The results of a sweep: not code.\n/.gitignore\n/runs.csv\n"


def is_empty(folder: Path) -> bool:
    return not folder.exists() or not any(folder.iterdir())


def write_run_list(views: list[RunView], folder: Path, may_replace: bool, say: Say) -> None:
    """Which folder holds which values, and whether its run has finished."""
    marker, listing = folder / ".gitignore", folder / "runs.csv"
    if may_replace and not marker.exists():
        marker.write_text(LISTING_NOTE)
    if listing.exists() and not (may_replace or (marker.exists() and marker.read_text() == LISTING_NOTE)):
        say(f"{listing} is left as it is. Replace it with --force.")
        return
    records = table.records(views)
    with listing.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, dict.fromkeys(name for record in records for name in record))
        writer.writeheader()
        writer.writerows(records)
    say(f"{listing} has each run's values, state and figures. {tally(views)}.")


def pull_into(deployed: DeployedStack, run_id: str, folder: Path, say: Say, force: bool = True) -> int:
    run = deployed.results.run(run_id)
    files = run.store.tree(run.model)
    # Results pulled into a workdir would otherwise count as new code, and start a new run.
    marker, note = folder / ".gitignore", f"# The results of run {run_id}: not code.\n*\n"
    fresh = is_empty(folder)
    ours = marker.exists() and marker.read_text() == note
    stale = outdated(files, folder)
    if not (force or ours) and (taken := [path for path in stale if path.exists()]):
        raise BadInput(f"{taken[0]} is not from run {run_id}. Choose another folder, or replace it with --force.")
    download(run, stale, Progress(say, "Downloading", sum(item.size for item in stale.values())))
    if folder.exists() and (fresh or (marker.exists() and marker.read_text().startswith("# The results of run"))):
        marker.write_text(note)
    total = format_size(sum(item.size for item in files.values()))
    say(f"{folder} holds the {len(files)} file(s) of run {run_id}, {total}.")
    return len(files)


def outdated(files: dict[str, Stored], folder: Path) -> dict[Path, Stored]:
    def current(path: Path, item: Stored) -> bool:
        if not path.is_file() or path.stat().st_size != item.size:
            return False
        with path.open("rb") as file:
            return transfer.md5_of(file, item.size) == item.md5

    targets = {transfer.inside(folder, name): item for name, item in files.items()}
    return {path: item for path, item in targets.items() if not current(path, item)}


def download(run: RunFolder, files: dict[Path, Stored], moved: Callable[[int], None] = lambda count: None) -> None:
    def fetch(path: Path, item: Stored | None) -> None:
        while item:
            try:
                return transfer.download(run.store, item, path, moved)
            except ApiError as error:  # a live run may have replaced or removed it since the listing
                if error.status != 404:
                    raise
                item = run.store.stat(item.name)
        return None

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fetch, files, files.values()))
