"""Turns the hosts' changes into one snapshot that holds no half-made checkpoint folder."""

from __future__ import annotations

import bisect
import collections
import posixpath
import re
from typing import Sequence

from tpustack.record.layout import parents, without_clashes
from tpustack.record.snapshots import FILE, FOLDER, LINK, HostChanges, Saved, Tree

_NUMBER = re.compile(r"\d+")


def series(path: str) -> str:
    """The same for paths that differ only in their numbers, such as `step_9/w` and `step_10/w`."""
    return _NUMBER.sub("0", path)


def _in_order(path: str) -> list[int]:
    return [int(number) for number in _NUMBER.findall(path)]


def _is_numbered(path: str) -> bool:
    return bool(_NUMBER.search(posixpath.basename(path)))


def has_new_content(base: Tree, path: str, saved: Saved) -> bool:
    """False for an empty file, and for one of which only the mode or the time has changed."""
    return saved.size > 0 and (path not in base or base[path].content_md5 != saved.content_md5)


def combined(base: Tree, hosts: Sequence[HostChanges]) -> Tree:
    """A write counts over a deletion, the lowest worker over the others, and new content over none."""
    deleted = {path for host in hosts for path in host.deleted}
    written: Tree = {}
    for host in hosts:
        for path, each in host.changed.items():
            chosen = written.get(path)
            if not chosen or (
                chosen.is_file and has_new_content(base, path, each) and not has_new_content(base, path, chosen)
            ):
                written[path] = each
    return without_clashes({**{path: each for path, each in base.items() if path not in deleted}, **written})


def overruled(base: Tree, tree: Tree, hosts: Sequence[HostChanges]) -> list[str]:
    """Paths where some host's file is not the one in the tree."""
    return sorted(
        {
            path
            for host in hosts
            for path, each in host.changed.items()
            if has_new_content(base, path, each) and (path not in tree or tree[path].content_md5 != each.content_md5)
        }
    )


class _Folders:
    """Looks into the folders of a tree."""

    def __init__(self, tree: Tree) -> None:
        self.tree, self._paths = tree, sorted(tree)
        self._numbered = [path for path, each in tree.items() if each.kind == FOLDER and _is_numbered(path)]
        self._numbered.sort(key=lambda path: (series(path), _in_order(path)))

    def within(self, folder: str) -> list[str]:
        start = bisect.bisect_left(self._paths, folder + "/")
        return self._paths[start : bisect.bisect_left(self._paths, folder + "0")]  # "0" is the character after "/"

    def part(self, path: str) -> Tree:
        return {each: self.tree[each] for each in (path, *self.within(path)) if each in self.tree}

    def shape(self, folder: str) -> collections.Counter[str]:
        return collections.Counter(series(path) for path in self.within(folder) if self.tree[path].is_file)

    def has_log(self, folder: str) -> bool:
        return any(self.tree[path].grows for path in self.within(folder))

    def being_removed(self, among: set[str]) -> set[str]:
        """Folders that lack a file of the next in their series, and have lost something since that one was written."""
        return {
            folder
            for folder, following in zip(self._numbered, self._numbered[1:])
            if folder in among
            and series(folder) == series(following)
            and self._last_change(folder, FOLDER) > self._last_change(folder, FILE)
            and self._last_change(folder, FOLDER) >= self._last_change(following, FILE)
            and self.shape(following) - self.shape(folder)
            and not self.has_log(folder)
        }

    def _last_change(self, folder: str, kind: str) -> int:
        return max((each.modified or 0 for each in self.part(folder).values() if each.kind == kind), default=0)


class Gate:
    """Decides what is left out of a snapshot because the job has not finished it.

    Nothing waits for longer than `patience`, as some files stay open and some folders are smaller for good. A folder
    that was written to a moment ago waits for `rest`.
    """

    def __init__(self, patience: float, rest: float) -> None:
        self.patience, self.rest = patience, rest
        self.held: list[str] = []
        self._since: dict[tuple[str, str], float] = {}
        self._waiting: dict[tuple[str, str], float] = {}
        self._now = 0.0

    def choose(self, last: Tree, wanted: Tree, hosts: Sequence[HostChanges], now: float) -> Tree:
        """`last` is the latest snapshot, and `wanted` is all that the hosts have uploaded."""
        self._now, self._since, self._waiting = now, self._waiting, {}
        old, new = _Folders(last), _Folders(wanted)
        busy = {path for host in hosts for path in (*host.unfinished, *host.claimed) if path not in wanted}
        self.held = self._incomplete_folders(old, new, busy, hosts)
        tree = dict(wanted)
        for folder in self.held:
            for path in new.part(folder):
                del tree[path]
        for folder in self._half_deleted_folders(old, new):
            tree.update(old.part(folder))
        missing = [*self.held, *(path for path in busy if self._waits("file", path, self.patience))]
        for path in _replaced_by(missing, last, tree):
            tree.update(old.part(path))
        _keep_links(last, tree, set(missing))
        return without_clashes(tree)

    def _waits(self, reason: str, subject: str, limit: float) -> bool:
        since = self._waiting[reason, subject] = self._since.get((reason, subject), self._now)
        return self._now - since < limit

    def _incomplete_folders(
        self, old: _Folders, new: _Folders, busy: set[str], hosts: Sequence[HostChanges]
    ) -> list[str]:
        created = {path for path, each in new.tree.items() if each.kind == FOLDER and path not in old.tree}
        created = {path for path in created if not old.within(path)}  # release 1 did not list folders
        recent = {path for host in hosts for path in host.recent}
        renamed = set(hosts[0].renamed) if len(hosts) == 1 else set()
        being_written = {_unit([f for f in parents(path) if f in created or f not in new.tree]) for path in busy}
        units = {_unit([f for f in (*parents(path), path) if f in created]) for path in created}
        earlier = sorted((path for path, each in old.tree.items() if each.kind == FOLDER), key=_in_order)
        newest = {series(path): (old, path) for path in earlier if _is_numbered(path)}
        outer = {parent for unit in units for parent in parents(unit)}
        emptied = {folder for folder in _shrunk_folders(old, new) if not new.shape(folder)}
        held = {path for path in new.being_removed(units | emptied) if self._waits("deleting", path, self.patience)}
        for unit in sorted(units - held, key=_in_order):
            source, sibling = newest.get(series(unit), (None, ""))
            shape, expected = new.shape(unit), source.shape(sibling) if source else collections.Counter()
            may_be_partial = unit not in renamed and not (source and shape == expected) and not new.has_log(unit)
            is_smaller = may_be_partial and bool(expected) and not shape - expected
            is_recent = may_be_partial and unit in recent and unit not in outer
            if (
                (unit in being_written and self._waits("writing", unit, self.patience))
                or (is_smaller and self._waits("smaller", series(unit), self.patience))
                or (is_recent and self._waits("recent", series(unit), self.rest))
            ):
                held.add(unit)
            else:
                newest[series(unit)] = (new, unit)
        return sorted(unit for unit in held if held.isdisjoint(parents(unit)))

    def _half_deleted_folders(self, old: _Folders, new: _Folders) -> list[str]:
        """A numbered folder that has only lost files is being removed, so it stays as it was until it is gone."""
        found = []
        for folder in _shrunk_folders(old, new):
            left = [path for path in new.within(folder) if new.tree[path].is_file]
            only_lost = all(old.tree.get(path) == new.tree[path] and not new.tree[path].grows for path in left)
            if left and only_lost and self._waits("deleting", folder, self.patience):
                found.append(folder)
        return found


def _shrunk_folders(old: _Folders, new: _Folders) -> set[str]:
    gone = [path for path, each in old.tree.items() if each.is_file and path not in new.tree]
    return {folder for path in gone for folder in parents(path) if _is_numbered(folder) and folder in new.tree}


def _unit(new: list[str]) -> str:
    """Of nested new folders, the one that is a checkpoint: the outermost with a number, or else the outermost."""
    return next(filter(_is_numbered, new), new[0] if new else "")


def _replaced_by(missing: list[str], last: Tree, tree: Tree) -> list[str]:
    """What the job has deleted may be the only good copy of what it is still writing."""
    if not missing:
        return []
    present = {series(path) for path in tree}
    unreplaced = [path for path in missing if series(path) not in present]
    numbered = {series(path) for path in unreplaced}
    plain = {_place(path) for path in unreplaced if not _is_numbered(path)}
    return [path for path in last if path not in tree and (series(path) in numbered or _place(path) in plain)]


def _place(path: str) -> tuple[str, str]:
    return posixpath.dirname(path), posixpath.splitext(path)[1]


def _keep_links(last: Tree, tree: Tree, missing: set[str]) -> None:
    """`latest` must not lead to a checkpoint that is not in the snapshot yet."""
    for path, each in list(tree.items()) if missing else ():
        if each.kind == LINK:
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), each.target))
            if target not in tree and not missing.isdisjoint([*parents(target), target]):
                del tree[path]
                tree.update({path: last[path]} if path in last else {})
