"""What programs that were written against the release import."""

import importlib

import pytest

COMPONENTS = "Bucket ComputeVm Disk Experiment Firewall Identity Network Project Supervisor TpuVm"
NAMES = {
    "tpustack.components": COMPONENTS,
    "tpustack.components.program": "main provider",
    "tpustack.components.dynamic": "_PinProvider _PauseProvider _ContentsProvider _GuardProvider",
    "tpustack.laptop.connection": "Connection connect lend_secrets",
    "tpustack.record.plan": "Slot",
    "tpustack.spec.experiment": "Experiment load locate",
    "tpustack.spec.problems": "BadInput Problem Problems",
    "tpustack.spec.stackfile": "StackFile read_file read_stack",
}


@pytest.mark.parametrize("module", NAMES)
def test_a_released_name_can_still_be_imported(module):
    loaded = importlib.import_module(module)
    assert [name for name in NAMES[module].split() if not callable(getattr(loaded, name, None))] == []


def test_a_stack_that_is_loaded_the_released_way_has_its_released_attributes(tmp_path):
    from tpustack.spec import stackfile
    from tpustack.spec.experiment import load

    (tmp_path / "Pulumi.yaml").write_text("name: mine\n")
    (tmp_path / "Pulumi.dev.yaml").write_text("config:\n  target: local\n  accelerator: v3-8\n  run: python -V\n")
    stack = load(stackfile.read_stack(tmp_path, "dev"))
    assert (stack.local, stack.project, stack.accelerator.name) == (True, "tpustack-rehearsal", "v3-8")
    assert stack.bucket.endswith("-results")
    assert stack.worst_case_cost == stack.hourly_cost * 24
