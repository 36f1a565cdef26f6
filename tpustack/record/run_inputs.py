"""A run's results as the input of another. `model/` holds only plain files, and the manifest knows the rest."""

from __future__ import annotations

import re
from typing import NamedTuple

from tpustack.cloud.storage import Store
from tpustack.record.buckets import RunFolder
from tpustack.record.layout import resolved
from tpustack.record.snapshots import FOLDER, LINK, Tree, plain_paths

CHECKPOINTS, OTHER_PLACE = "checkpoints", "checkpoint-url"  # for CHECKPOINT_URL; the second if MODEL_DIR has the first


class Located(NamedTuple):
    name: str  # of the object or folder in the bucket
    tree: Tree  # what the snapshot has there, by the paths within it


def locate(store: Store, name: str) -> Located:
    """Follows links and finds CHECKPOINT_URL, if `name` is within a run's `model/`."""
    match = re.fullmatch(r"runs/([^/]+)/model(?:/(.*))?", name)
    manifest = match and RunFolder(store, match[1]).snapshots.get_or_none()
    if not match or not manifest:
        return Located(name, {})
    tree = {path: manifest.latest[key] for key, path in plain_paths(manifest.latest).items()}
    asked = (match[2] or "").strip("/")
    top, _, rest = asked.partition("/")
    if top in (CHECKPOINTS, OTHER_PLACE) and manifest.checkpoints and not _below(tree, top) and top not in tree:
        return Located((manifest.checkpoints + rest).rstrip("/"), {})
    path = resolved(tree, asked)
    if path in tree and tree[path].kind != FOLDER:
        path, entry = asked if asked in tree else path, tree[path]  # a link to a file has a copy under its own name
        return Located(f"runs/{match[1]}/model/{path}", {path.rpartition("/")[2]: entry})
    below = _below(tree, path)
    # For a link to a file outside this part, the copy in `model/` has to do.
    own = {key: each for key, each in below.items() if each.kind != LINK or not _leads_out(below, key)}
    return Located(f"runs/{match[1]}/model/{path}".rstrip("/"), own)


def _below(tree: Tree, folder: str) -> Tree:
    prefix = f"{folder}/" if folder else ""
    return {path[len(prefix) :]: each for path, each in tree.items() if path.startswith(prefix)}


def _leads_out(tree: Tree, link: str) -> bool:
    return resolved(tree, link).startswith("../")
