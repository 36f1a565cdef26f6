"""Loads MNIST into memory."""

import hashlib
import shutil
import tempfile
import urllib.request
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path

import numpy as np

from ..checks import Invalid, invalid
from ..trainer.task import Arrays
from . import files

CLASSES = 10
MIRRORS = ("https://storage.googleapis.com/cvdf-datasets/mnist", "https://ossci-datasets.s3.amazonaws.com/mnist")

# Of the pixels and labels alone, so that it does not matter how a mirror compressed them.
_SHA256 = {
    "x_train": "741c988805d008ac6e4c904b69001ba184c24b2c540a4ef403f4c71b676cf757",
    "y_train": "1feba77c54802fa5339a11837ea4b2866434b83314ec45192930f1df69120c13",
    "x_test": "6d87418db22cc8025d05968bec9bd5c3932904b23485740db143a061a2c9d161",
    "y_test": "ddeff807876a9661a1110d45c266c86239a3a1b7d37da0c3716a7a683c852ff5",
}


def load(folder: Path, mirrors: Sequence[str] = MIRRORS) -> tuple[Arrays, Arrays]:
    """The training and test sets, each as `image` and `label`. With nothing in the folder, MNIST is downloaded."""
    if folder.is_file() or any(folder.glob("*")):
        return _read(folder)
    with tempfile.TemporaryDirectory() as scratch:
        for name in files.IDX_NAMES:
            _download(name, Path(scratch), mirrors)
        return _read(Path(scratch))


def _read(folder: Path) -> tuple[Arrays, Arrays]:
    found = files.find(folder)
    train, test = (
        {"image": _images(f"x_{part}", found[f"x_{part}"]), "label": _labels(f"y_{part}", found[f"y_{part}"])}
        for part in ("train", "test")
    )
    return train, test


def _array(name: str, path: Path) -> np.ndarray:
    if path.suffix.lower() != ".npz":
        shape, body = files.read_idx(path)
        return np.frombuffer(body, np.uint8).reshape(shape)
    with files.readable(path), np.load(path) as archive:
        return archive[next(key for key in archive if key.lower() == name)].astype(np.float32)


def _images(name: str, path: Path) -> np.ndarray:
    pixels = _array(name, path)
    if not (pixels.min() >= 0 and pixels.max() <= 255):
        message = f"{name} has pixels from {pixels.min():g} to {pixels.max():g}. Give 0 to 255, or 0 to 1."
        raise invalid("data", str(path), message)
    if pixels.dtype != np.uint8 or pixels.max() <= 1:
        pixels = np.rint(pixels * (255 if pixels.max() <= 1 else 1)).astype(np.uint8)
    return pixels.reshape(-1, files.SIDE, files.SIDE)


def _labels(name: str, path: Path) -> np.ndarray:
    labels = _array(name, path).ravel()
    if len(wrong := np.flatnonzero(~np.isin(labels, range(CLASSES)))):
        message = f"example {wrong[0] + 1:,} of {name} has the label {labels[wrong[0]]:g}. Labels are 0 to 9."
        raise invalid("data", str(path), message)
    return labels.astype(np.int32)


def _download(name: str, folder: Path, mirrors: Sequence[str]) -> None:
    path, failures = folder / f"{files.IDX_NAMES[name]}.gz", []
    for mirror in mirrors:
        url = f"{mirror}/{path.name}"
        print(f"Downloading {url}")
        try:
            with urllib.request.urlopen(url, timeout=30) as response, path.open("wb") as file:
                shutil.copyfileobj(response, file)
            if hashlib.sha256(files.read_idx(path)[1]).hexdigest() == _SHA256[name]:
                return
            failures.append(f"{url}: wrong checksum")
        except (OSError, HTTPException, Invalid) as error:
            failures.append(f"{url}: {error}")
    raise invalid("data", None, f"MNIST could not be downloaded ({'; '.join(failures)}). Set `data` to a copy.")
