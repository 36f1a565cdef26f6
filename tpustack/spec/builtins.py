"""The built-in workloads' own checks. Their `params` modules need no framework, so they can run at preview."""

import dataclasses
import importlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tpustack.spec.catalog.accelerators import Accelerator
from tpustack.spec.problems import Problem

BUILTINS = ("mnist", "electra", "t2t", "matmul", "notebook")
SINGLE_HOST = ("matmul", "notebook")


class Builtin:
    def __init__(self, name: str, accelerator: Accelerator, framework: str, stand_in: bool) -> None:
        """On a `stand_in` for another accelerator, parameters need not agree with this one."""
        self._module = importlib.import_module(f"tpustack.workloads.{name}.params")
        self._checks = importlib.import_module("tpustack.workloads.checks")
        self._hardware = self._checks.Hardware(
            accelerator.kind, accelerator.devices, accelerator.hosts, framework, stand_in
        )
        self.needs_data: bool = self._module.NEEDS_DATA
        self.sample: str | None = self._module.SAMPLE

    def problems(self, params: Mapping[str, Any], folders: Mapping[str, Path] | None) -> list[Problem]:
        """What is wrong with the parameters or, if they are valid, with the inputs that are on this computer."""
        try:
            parsed = self._module.parse(params, self._hardware)
        except self._checks.Invalid as error:
            return [Problem(f"params.{each.key}", each.value, each.message) for each in error.problems]
        found = () if folders is None else self._module.check_data(parsed, folders)
        return [Problem(each.key, each.value, each.message) for each in found]

    def warnings(self, params: Mapping[str, Any], inputs: Collection[str]) -> list[str]:
        """Of parameters that are allowed, but seldom meant. Not every built-in has any."""
        if not hasattr(self._module, "warnings"):
            return []
        parsed = self._module.parse(params, self._hardware)
        return [f"params.{each}" for each in self._module.warnings(parsed, self._hardware, inputs)]

    def describe_data(
        self, params: Mapping[str, Any], folders: Mapping[str, Path], complete: bool, models: Mapping[str, Path]
    ) -> Any:
        """A `DataReport` from reading the local inputs to their end, or None if the built-in makes none."""
        if not hasattr(self._module, "describe_data"):
            return None
        parsed = self._module.parse(params, self._hardware)
        return self._module.describe_data(parsed, folders, self._hardware, complete, models)

    def model_problems(self, params: Mapping[str, Any], name: str, folder: Path, files: Collection[str]) -> list[str]:
        """What is wrong with a model on the Hub, judged by the small files in `folder` and the names of all `files`."""
        if not hasattr(self._module, "check_model"):
            return []
        found = self._module.check_model(self._module.parse(params, self._hardware), name, folder, files)
        return [str(each).removeprefix("data: ").replace(f"{folder}/", "") for each in found]

    def cut(self, params: Mapping[str, Any], inputs: Collection[str]) -> dict[str, Any]:
        return dict(self._module.for_rehearsal(params, self._hardware, inputs))

    def identity(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """What tells this run from another. Spelling out a default, or adding one later, changes nothing."""
        parsed = self._module.parse(params, self._hardware)
        resolved, defaults = dataclasses.asdict(parsed), dataclasses.asdict(type(parsed)())
        names = [field.name for field in dataclasses.fields(parsed) if field.metadata.get("identity", True)]
        return {name: resolved[name] for name in names if resolved[name] != defaults[name]}
