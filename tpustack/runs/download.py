"""Fetching a run's files to this computer."""

import csv
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import google_crc32c

from tpustack.cloud import transfer
from tpustack.cloud.api import ApiError
from tpustack.cloud.storage import Store, Stored
from tpustack.record import layout
from tpustack.record.buckets import RunFolder
from tpustack.record.ledger import SUCCEEDED
from tpustack.record.run_inputs import CHECKPOINTS, OTHER_PLACE
from tpustack.record.snapshots import FOLDER, LINK, UNFINISHED, Saved, Snapshots, Tree, plain_paths
from tpustack.runs import stored_code, table
from tpustack.runs.client import DeployedStack
from tpustack.runs.standing import by_stage, tally
from tpustack.runs.views import CLEANED, RunView
from tpustack.spec.problems import BadInput
from tpustack.workspace.progress import Progress, Say, format_size

LISTING_NOTE = "# The results of a sweep: not code.\n/.gitignore\n/runs.csv\n"
MARKER_START = "# The results of run"
CODE, OTHER_CODE = "code", "run-code"  # the second if MODEL_DIR has the first


def pull(
    deployed: DeployedStack, ids: list[str], folder: Path, say: Say, force: bool, checkpoints: bool, code: bool
) -> None:
    """Raises BadInput if there is nothing to fetch."""
    if not (views := deployed.views(ids)):
        raise BadInput("No run was named, so there is nothing to pull.")
    targets = places(views, folder)
    swept = [(view, target.parent) for view, target in targets if target != folder and target.name == view.status.id]
    is_fresh, count = bool(swept) and is_empty(swept[0][1]), 0
    for view, target in targets:
        if code:
            target.mkdir(parents=True, exist_ok=True)  # so that it is marked as results, even if there are none
        if view.status.attempts or len(views) == 1 or code:
            count += pull_run(deployed.files(view), view.status.id, target, say, force, checkpoints)
    listed = {view.status.id for view, _ in swept}  # runs.csv has their states
    unfinished = [view for view in views if view.status.state != SUCCEEDED and view.status.id not in listed]
    if count and unfinished:
        say(f"These are not final results. Run {unfinished[0].status.id}: {unfinished[0].line()}.")
    if code:
        count += _pull_code(deployed, targets, say, force)
    if count and swept and swept[0][1].exists():
        write_run_list([view for view, _ in swept], swept[0][1], force or is_fresh, say)
    if not count and views[0].status.reason == CLEANED:
        raise BadInput(f"There is nothing to pull: {CLEANED}. {views[0].status.advice}")
    if not count:
        state = f"Run {views[0].status.id} has no files ({views[0].status.state})" if len(views) == 1 else tally(views)
        raise BadInput(f"{state}, so there is nothing to pull.")


def _pull_code(deployed: DeployedStack, targets: list[tuple[RunView, Path]], say: Say, force: bool) -> int:
    """Returns the number of files. An archive is fetched once, for all the runs that had it."""
    by_archive: dict[str | None, list[tuple[RunView, Path]]] = {}
    for view, target in targets:
        if view.job is None:
            raise BadInput(f"The code of run {view.status.id} is not known, as its request.json is missing or damaged.")
        by_archive.setdefault(view.job.code, []).append((view, target))
    count = 0
    for archive, own in by_archive.items():
        if archive is None:
            say(f"Run {own[0][0].status.id} had no code, only its command.")
            continue
        with stored_code.unpacked(deployed.results.store, archive) as code:
            if code is None:
                raise BadInput(f"The code of run {own[0][0].status.id} has been deleted from the bucket ({archive}).")
            files = len(stored_code.files_in(code))
            for view, target in own:
                place = target / (OTHER_CODE if _has_saved_a_code_folder(deployed.files(view)) else CODE)
                stored_code.copy(code, place, view.status.id, force)
                say(f"{place} holds the {files:,} file(s) of its code.")
                count += files
    return count


def _has_saved_a_code_folder(run: RunFolder) -> bool:
    tree, files = _saved_files(run, run.snapshots.get_or_none() or Snapshots(0))
    return any(path.split("/")[0] == CODE for path in (*tree, *files))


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


def pull_run(run: RunFolder, run_id: str, folder: Path, say: Say, force: bool = True, checkpoints: bool = False) -> int:
    """Fetch the latest snapshot, and CHECKPOINT_URL if asked. Returns the number of files."""
    manifest = run.snapshots.get_or_none() or Snapshots(0)
    tree, files = _saved_files(run, manifest)
    if checkpoints and manifest.checkpoints:
        place = CHECKPOINTS if not any(path.split("/")[0] == CHECKPOINTS for path in (*files, *tree)) else OTHER_PLACE
        files |= {f"{place}/{path}": item for path, item in run.store.tree(manifest.checkpoints).items()}
    elif manifest.checkpoints and next(run.store.listing(manifest.checkpoints), None):
        say(f"Run {run_id} also has files in CHECKPOINT_URL. Add --checkpoints to fetch them.")
    tree = layout.without_clashes({path: Saved(item.name, item.size, item.md5) for path, item in files.items()} | tree)
    files = {path: item for path, item in files.items() if path in tree and tree[path].is_file}

    # Results pulled into a workdir would otherwise count as new code, and start a new run.
    marker, note = folder / ".gitignore", f"{MARKER_START} {run_id}: not code.\n*\n"
    found_note = marker.read_text(errors="replace") if marker.is_file() and not marker.is_symlink() else ""
    needs_marker = is_empty(folder) or found_note.startswith(MARKER_START)
    stale, in_the_way = outdated(files, folder), _in_the_way(tree, folder)
    if not (force or found_note == note) and (taken := [*in_the_way, *filter(Path.exists, stale)]):
        raise BadInput(f"{taken[0]} is not from run {run_id}. Choose another folder, or replace it with --force.")
    for path in in_the_way:
        if path.is_symlink() or not path.is_dir():
            path.unlink()
        elif force or is_empty(path):
            shutil.rmtree(path)
        else:
            raise BadInput(f"{path} is a folder here, but not in run {run_id}. Move it, or replace it with --force.")
    download(run.store, stale, Progress(say, "Downloading", sum(item.size for item in stale.values())))
    layout.complete(folder, tree, folder_bits=0o700)  # so that the next pull can write to every folder
    if folder.exists() and needs_marker and not marker.is_dir():
        marker.unlink(missing_ok=True)
        marker.write_text(note)
    total = format_size(sum(item.size for item in files.values()))
    if files:
        say(f"{folder} holds the {len(files)} file(s) of run {run_id}, {total}.")
    return len(files)


def _saved_files(run: RunFolder, manifest: Snapshots) -> tuple[Tree, dict[str, Stored]]:
    """By their paths here. `model/` may be halfway between two snapshots, so a snapshot's own objects come first."""
    saved = manifest.tree() | {UNFINISHED + key: each for key, each in manifest.unfinished.items()}
    tree = {path: saved[key] for key, path in plain_paths(saved).items()}
    gone = set(plain_paths(manifest.tree_before()).values()) - tree.keys()
    files = {path: item for path, item in run.store.tree(run.model).items() if path not in gone}
    objects = {item.name: item for item in (*run.store.objects(run.blobs), *files.values())}
    return tree, files | {path: objects[each.blob] for path, each in tree.items() if each.blob in objects}


def _in_the_way(tree: Tree, folder: Path) -> list[Path]:
    """What is here as another kind of thing than in the run, such as a link where the run has a folder."""
    found = set()
    for name, saved in tree.items():
        path = transfer.inside(folder, name)
        if above := layout.obstacle(folder, path):
            found.add(above)
        elif path.is_symlink():
            if saved.kind != LINK or path.readlink() != Path(saved.target):
                found.add(path)
        elif path.exists() and (saved.kind == LINK or path.is_dir() != (saved.kind == FOLDER)):
            found.add(path)
    return sorted(found)


def outdated(files: dict[str, Stored], folder: Path) -> dict[Path, Stored]:
    def is_current(path: Path, item: Stored) -> bool:
        if path.is_symlink() or not path.is_file() or layout.obstacle(folder, path):
            return False
        return path.stat().st_size == item.size and _crc32c(path) == item.crc32c

    targets = {transfer.inside(folder, name): item for name, item in files.items()}
    return {path: item for path, item in targets.items() if not is_current(path, item)}


def _crc32c(path: Path) -> str:
    """Every object has this checksum. One that was joined from parts has no MD5."""
    checksum = google_crc32c.Checksum()
    with path.open("rb") as file:
        while block := file.read(transfer.BLOCK):
            checksum.update(block)
    return transfer.encoded(checksum)


def download(store: Store, files: dict[Path, Stored], moved: Callable[[int], None] = lambda count: None) -> None:
    """Not with Google's transfer_manager, which writes in place, and starts a file again after Ctrl-C."""

    def fetch(path: Path, item: Stored | None) -> None:
        while item:
            try:
                transfer.download(store, item, path, moved)
                break
            except ApiError as error:  # a live run may have replaced or removed it since the listing
                if error.status != 404:
                    raise
                item = store.stat(item.name)
        if item and not (item.md5 or item.gzipped) and _crc32c(path) != item.crc32c:
            path.unlink()
            raise transfer.Damaged(f"{path} was damaged on its way from the bucket; pull it again")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fetch, files, files.values()))


def places(views: list[RunView], folder: Path) -> list[tuple[RunView, Path]]:
    """Where each run's files go. Several stages get a folder each, and so do the runs of a sweep."""
    stages = by_stage(views)
    return [
        (view, folder / (stage if len(stages) > 1 else "") / (view.status.id if len(own) > 1 else ""))
        for stage, own in stages.items()
        for view in own
    ]
