"""Which files of a folder are the job's code, and why the others are not.

Inside a repository git decides, so that all its ignore rules count and tracked files are kept. Elsewhere the
`.gitignore` files are read here. A `.tpustackignore` overrides both. Credentials, and links that lead out of
the project or to an ignored file, are withheld unless a `.tpustackignore` names them.
"""

import contextlib
import itertools
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from tpustack.deploy.code import credentials, ignore_files, links
from tpustack.deploy.code.file_tree import NEVER, File
from tpustack.deploy.code.ignore_files import GITS, OURS, IgnoreFile

MOST_FILES = 20_000
PLOT_MARK = "Drawn by tpustack plot"
STACK_FILE = "it is a stack file"
GIT_IGNORES = "git ignores it"
BROKEN_LINK = "it is a link that leads nowhere"
CONDA = "it is a conda environment"
_STACK_FILE = re.compile(r"Pulumi(\..*)?\.ya?ml", re.S)
_WORKFLOW_KEY = re.compile(r"gha-creds-\w+\.json")  # Google's sign-in action leaves it in a workflow's checkout


@dataclass
class Listing:
    files: list[File] = field(default_factory=list)  # it ends early, with one more than MOST_FILES
    empty_folders: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # a name and the reason; a folder's name ends in /
    git_error: str = ""  # why git could not list a repository
    withheld: list[File] = field(default_factory=list)  # the credentials, and what is behind links that are left out
    empty_submodules: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Place:
    """A folder, with the rules that apply in it."""

    path: Path
    prefix: str = ""
    above: frozenset[Path] = frozenset()
    ignore_files: tuple[IgnoreFile, ...] = ()
    in_git: set[str] | None = None  # the files that git keeps and their folders, or None where git was not asked
    ask_git: bool = False  # whether this may be the top of another repository


def list_code(top: Path, apart: Mapping[Path, str], root: Path | None) -> Listing:
    """`apart` holds paths to leave out, with the reasons. Raises OSError.

    `root` is the folder of the stack file, or None if `top` is in a clone that was just fetched.
    """
    lister = _Lister({path.resolve(): why for path, why in apart.items()}, root is None, links.Project(top, root))
    listing = lister.listing
    files = list(itertools.islice(lister.visit(_Place(top, ask_git=True)), MOST_FILES + 1))
    secret = credentials.among(files, lister.linked) if len(files) <= MOST_FILES else set()
    for file in files:
        if file.name in secret and not ignore_files.bring_back_file(lister.ignore_files, file.name):
            listing.left_out[file.name] = credentials.REASON
            listing.withheld.append(file)
        else:
            listing.files.append(file)
    return listing


class _Lister:
    """Without a `project`, it follows every link that forms no loop."""

    def __init__(self, apart: Mapping[Path, str], fresh_clone: bool, project: links.Project | None) -> None:
        self.listing = Listing()
        self.ignore_files: list[IgnoreFile] = []
        self.linked: dict[str, Path] = {}  # the target of each link to a file
        self._apart, self._fresh_clone, self._project = apart, fresh_clone, project
        self._apart_names = {path.name for path in apart}
        self._top_in_git: set[str] | None = None
        self._followed: list[Path] = []  # the targets of the links that were brought back

    def visit(self, place: _Place) -> Iterator[File]:
        real = place.path.resolve()
        if why := self._not_a_code_folder(place, real):
            self.listing.left_out[place.prefix or "./"] = why
            return
        place = self._with_its_rules(place)
        for entry in self._entries(place):
            name, is_folder = place.prefix + entry.name, _is_folder(entry)
            if why := self._unwanted(entry, is_folder, place, real):
                self.listing.left_out[name + ("/" if is_folder else "")] = why
            elif entry.is_symlink() and (why := self._objection_to_link(entry, is_folder, place)):
                self.listing.left_out[name + ("/" if is_folder else "")] = why
                self._withhold(entry, place, real)
            elif is_folder:
                yield from self.visit(_inside(place, entry, real))
            elif not entry.is_file():
                self.listing.left_out[name] = "it is not a regular file"
            elif _is_our_plot(file := File(name, Path(entry), entry.stat())):
                self.listing.left_out[name] = "`tpustack plot` drew it"
            else:
                yield file

    def _objection_to_link(self, entry: os.DirEntry[str], is_folder: bool, place: _Place) -> str | None:
        if not os.path.exists(entry):  # noqa: PTH110
            return BROKEN_LINK
        name, target = place.prefix + entry.name, Path(entry).resolve()
        if self._project is None:
            return None
        if not is_folder:
            self.linked[name] = target
        why = self._project.objection(target, self._top_in_git)
        is_named = ignore_files.bring_back_link(place.ignore_files, name + ("/" if is_folder else ""))
        stays_behind = any(target.is_relative_to(each) for each in self._followed)
        if why and why != links.OUT_OF_CLONE and (is_named or stays_behind):
            self._followed.append(target)
            return None
        return why

    def _withhold(self, entry: os.DirEntry[str], place: _Place, real: Path) -> None:
        """What is behind a link is only listed, for the run's id."""
        with contextlib.suppress(OSError):
            if entry.is_dir():
                behind = _Lister(self._apart, self._fresh_clone, None).visit(_inside(place, entry, real))
                self.listing.withheld += itertools.islice(behind, max(MOST_FILES + 1 - len(self.listing.withheld), 0))
            elif entry.is_file():
                self.listing.withheld.append(File(place.prefix + entry.name, Path(entry), entry.stat()))

    def _entries(self, place: _Place) -> list[os.DirEntry[str]]:
        """In order. Files that git ignores can be very many, so they are set aside before any other work."""
        entries = list(os.scandir(place.path))
        if not entries and place.prefix:
            self.listing.empty_folders.append(place.prefix[:-1])
            if place.ask_git and not place.path.is_symlink():
                self.listing.empty_submodules.append(place.prefix[:-1])
        may_bring_back = any(each.has_exceptions for each in place.ignore_files)
        if place.in_git is not None and not may_bring_back:
            in_git, prefix, left_out, wanted = place.in_git, place.prefix, self.listing.left_out, []
            for entry in entries:
                name = prefix + entry.name
                if name in in_git or entry.name in self._apart_names or not entry.is_file(follow_symlinks=False):
                    wanted.append(entry)
                else:
                    left_out[name] = GIT_IGNORES
            entries = wanted
        return sorted(entries, key=lambda entry: entry.name)

    def _not_a_code_folder(self, place: _Place, real: Path) -> str | None:
        if real in place.above:
            return "it is a link to a folder that contains it"
        if (real / "pyvenv.cfg").exists():
            return "it is a virtual environment"
        if (real / "conda-meta").is_dir():
            return CONDA
        return None

    def _with_its_rules(self, place: _Place) -> _Place:
        uses_git = not self._fresh_clone  # all that a fresh clone holds is tracked
        if uses_git and (place.ask_git or (place.in_git is None and (place.path / ".git").exists())):
            place = replace(place, in_git=self._ask_git(place))
        if not place.prefix:
            self._top_in_git = place.in_git
        names = [GITS, OURS] if place.in_git is None and not self._fresh_clone else [OURS]
        found = ignore_files.read(place.path, place.prefix, names)
        self.ignore_files += found
        return replace(place, ignore_files=(*place.ignore_files, *found)) if found else place

    def _ask_git(self, place: _Place) -> set[str] | None:
        """None outside a repository, and in a folder that its repository ignores as a whole."""
        files = self._git_files(place.path)
        if not files:
            return None
        kept = {place.prefix + name for name in files}
        for folder in {name.rstrip("/").rpartition("/")[0] for name in kept}:
            while folder and folder + "/" not in kept:
                kept.add(folder + "/")
                folder = folder.rpartition("/")[0]
        return kept

    def _git_files(self, folder: Path) -> list[str]:
        settings = ["-c", "core.fsmonitor=false", "-c", "core.precomposeUnicode=false"]
        command = ["git", *settings, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        try:
            done = subprocess.run(command, cwd=folder, env=os.environ | {"LC_ALL": "C"}, capture_output=True)
        except FileNotFoundError:
            return []
        if done.returncode and b"not a git repository" not in done.stderr:
            self.listing.git_error = done.stderr.decode(errors="replace").partition("\n")[0]
        return os.fsdecode(done.stdout).split("\0")[:-1]

    def _unwanted(self, entry: os.DirEntry[str], is_folder: bool, place: _Place, real: Path) -> str | None:
        name = place.prefix + entry.name
        if entry.name in NEVER:
            return "it is never uploaded"
        if entry.name in self._apart_names and real / entry.name in self._apart:
            return self._apart[real / entry.name]
        if not is_folder and _STACK_FILE.fullmatch(entry.name):
            return STACK_FILE
        if not is_folder and _WORKFLOW_KEY.fullmatch(entry.name):
            return "it holds a workflow's credentials"
        if decision := ignore_files.deciding(place.ignore_files, name + ("/" if is_folder else "")):
            file, is_ignored = decision
            return f"{file.prefix}{file.name} names it" if is_ignored else None
        if place.in_git is None or name in place.in_git or name + "/" in place.in_git:
            return None
        if is_folder and _holds_only_folders(entry.path) and not links.git_ignores(place.path, entry.name):
            return None
        return GIT_IGNORES


def _inside(place: _Place, entry: os.DirEntry[str], real: Path) -> _Place:
    """Git lists a submodule, a repository within its own, or a link to a folder, but not what is in them."""
    name, in_git = place.prefix + entry.name, place.in_git
    is_opaque = in_git is not None and (name in in_git or Path(entry.path, ".git").exists())
    if in_git is not None and name + "/" not in in_git:
        in_git = None
    return _Place(Path(entry), name + "/", place.above | {real}, place.ignore_files, in_git, is_opaque)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112  A link may lead to itself.


def _holds_only_folders(folder: str) -> bool:
    try:
        with os.scandir(folder) as entries:
            return all(entry.is_dir(follow_symlinks=False) and _holds_only_folders(entry.path) for entry in entries)
    except OSError:
        return False


def _is_our_plot(file: File) -> bool:
    """Looking at a live run's curves must not make the next `pulumi up` end it."""
    if not file.name.lower().endswith((".png", ".svg")):
        return False
    with file.open() as content:
        return PLOT_MARK.encode() in content.read(2048)
