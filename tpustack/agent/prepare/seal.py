"""Tells whether the environment of the last run on this machine is what the next run would build."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import replace
from pathlib import Path

from tpustack.recipes.frameworks import Recipe
from tpustack.record.environment import Environment
from tpustack.record.plan import Job


class Seal:
    """It is made after `setup`, and holds the recipe and every file's size and time. A job's change breaks it."""

    def __init__(self, folder: Path, job: Job, recipe: Recipe, project: Environment, work: Path) -> None:
        self._folder, self._file = folder, folder / "seal"
        words = [*job.locks, *project.arguments, *re.findall(r"[\w./-]{1,200}", job.setup or "")]
        files = [(word, (work / word).read_bytes()) for word in words if (work / word).is_file()]
        installer = sorted((name, value) for name, value in job.env.items() if name.startswith(("UV_", "PIP_")))
        packages = replace(project, key="", warnings=[])  # its key changes with every edit of the code
        self._recipe = repr((recipe, packages, job.packages, job.setup, job.apt, installer, files))

    def make(self) -> None:
        self._file.write_text(self._digest())

    def take(self) -> bool:
        """Remove it, and say whether it was whole."""
        if not self._file.is_file():
            return False
        stored = self._file.read_bytes()
        self._file.unlink()
        return stored == self._digest().encode()

    def _digest(self) -> str:
        digest = hashlib.sha256(self._recipe.encode())
        for parent, folders, files in os.walk(self._folder):
            folders[:] = sorted(name for name in folders if name != "__pycache__")
            for path in (f"{parent}/{name}" for name in sorted(files)):
                status = os.lstat(path)
                digest.update(f"{path!a} {status.st_size} {status.st_mtime_ns}".encode())
        return digest.hexdigest()
