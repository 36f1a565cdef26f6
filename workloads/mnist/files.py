"""Finds MNIST's four arrays in a folder and checks their headers."""

import ast
import contextlib
import gzip
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ..checks import Invalid, Problem, invalid

SIDE = 28
MAX_EXAMPLES = 2_000_000
IDX_NAMES = {
    "x_train": "train-images-idx3-ubyte",
    "y_train": "train-labels-idx1-ubyte",
    "x_test": "t10k-images-idx3-ubyte",
    "y_test": "t10k-labels-idx1-ubyte",
}

# Mirrors and unpacking tools write `train-images.idx3-ubyte`, `test_images_idx3_ubyte.gz` and the like.
_IDX_NAME = re.compile(r"(train|t10k|test)[-_. ](images|labels)[-_. ]idx", re.IGNORECASE)
_UNREADABLE = (OSError, EOFError, zlib.error, zipfile.BadZipFile, struct.error, ValueError, SyntaxError)


def find(data: Path) -> dict[str, Path]:
    """The file that holds each of x_train, y_train, x_test and y_test. All four may be one .npz."""
    paths = [data] if data.is_file() else sorted(path for path in data.rglob("*") if _is_visible_file(path, data))
    archives = [path for path in paths if path.suffix.lower() == ".npz"]
    found = _idx_files(paths)
    if len(found) == len(IDX_NAMES):
        shapes = {name: _idx_shape(path) for name, path in found.items()}
    elif archives := [path for path in archives if path.stem.lower() == "mnist"] or archives:
        if len(archives) > 1:
            raise invalid("data", str(data), f"has both {archives[0]} and {archives[1]}. Name the one to use.")
        found = dict.fromkeys(IDX_NAMES, archives[0])
        shapes = _npz_shapes(archives[0])
    else:
        missing = ", ".join(file for name, file in IDX_NAMES.items() if name not in found)
        message = f"is missing {missing}. Give a folder with the four IDX files (gzipped or not), or mnist.npz."
        raise invalid("data", str(data), message)
    if problems := _shape_problems(found, shapes):
        raise Invalid(problems)
    return found


def read_idx(path: Path) -> tuple[tuple[int, ...], bytes]:
    with readable(path), _open(path) as file:
        shape = _idx_header(file, path)
        body = file.read(math.prod(shape) + 1)
    _check_size(path, shape, len(body))
    return shape, body


@contextlib.contextmanager
def readable(path: Path) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        raise invalid("data", str(path), f"is truncated or corrupt ({error}). Download it again.") from None


def _is_visible_file(path: Path, folder: Path) -> bool:
    return path.is_file() and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)


def _idx_files(paths: list[Path]) -> dict[str, Path]:
    """A file may be there twice, packed and unpacked or in a folder of its own name, but not from two data sets."""
    found: dict[str, Path] = {}
    for path in paths:
        if match := _IDX_NAME.search(path.name):
            part, kind = map(str.lower, match.groups())
            name = f"{'x' if kind == 'images' else 'y'}_{'train' if part == 'train' else 'test'}"
            first = found.setdefault(name, path)
            if _data_set(first) != _data_set(path):
                raise invalid("data", str(path), f"and {first} could both be {name}. Give a folder with one set.")
    return found


def _data_set(path: Path) -> tuple[Path, str]:
    folder = path.parent.parent if _IDX_NAME.search(path.parent.name) else path.parent
    return folder, _IDX_NAME.split(path.name)[0]


def _is_gzip(path: Path) -> bool:
    """By content: browsers unpack a download and keep its name."""
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def _open(path: Path) -> IO[bytes] | gzip.GzipFile:
    return gzip.open(path) if _is_gzip(path) else path.open("rb")


def _idx_header(file: IO[bytes] | gzip.GzipFile, path: Path) -> tuple[int, ...]:
    magic = file.read(4)
    if magic not in (b"\0\0\x08\x01", b"\0\0\x08\x03"):
        raise invalid("data", str(path), f"is not an IDX file of bytes: it begins {magic!r}. Download it again.")
    return struct.unpack(f">{magic[3]}I", file.read(4 * magic[3]))


def _idx_shape(path: Path) -> tuple[int, ...]:
    with readable(path), _open(path) as file:
        shape = _idx_header(file, path)
        if not _is_gzip(path):
            _check_size(path, shape, path.stat().st_size - file.tell())
    return shape


def _check_size(path: Path, shape: tuple[int, ...], size: int) -> None:
    if size != math.prod(shape):
        state = "truncated" if size < math.prod(shape) else "too long"
        raise invalid("data", str(path), f"is {state} for the {shape[0]:,} examples it declares. Download it again.")


def _npz_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    shapes = {}
    with readable(path), zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                version = file.read(8)[6:7]
                length = int.from_bytes(file.read(2 if version == b"\1" else 4), "little")
                if (name := member.lower().removesuffix(".npy")) in IDX_NAMES:
                    shapes[name] = ast.literal_eval(file.read(length).decode())["shape"]
    if missing := [name for name in IDX_NAMES if name not in shapes]:
        raise invalid("data", str(path), f"is missing {', '.join(missing)}. Save all of {', '.join(IDX_NAMES)} in it.")
    return shapes


def _shape_problems(found: dict[str, Path], shapes: dict[str, tuple[int, ...]]) -> list[Problem]:
    problems = []
    for x, y in (("x_train", "y_train"), ("x_test", "y_test")):
        images, labels = shapes[x], shapes[y]
        if images[1:] not in ((SIDE, SIDE), (SIDE, SIDE, 1), (SIDE * SIDE,)):
            problems.append((x, f"{x} has the shape {images}. Give images of {SIDE} by {SIDE} pixels."))
        elif not 0 < images[0] <= MAX_EXAMPLES:
            problems.append((x, f"{x} has {images[0]:,} images. Give from 1 to {MAX_EXAMPLES:,}."))
        elif labels not in (images[:1], (images[0], 1)):
            problems.append((y, f"{y} has the shape {labels}, for {images[0]:,} images. Give one label for each."))
    return [Problem("data", str(found[name]), message) for name, message in problems]
