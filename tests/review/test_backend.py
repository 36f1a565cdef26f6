"""Where Pulumi's state is kept."""

import pytest

from tpustack.spec.problems import BadInput
from tpustack.workspace import pulumi_cli


def name_backend(project, backend):
    project.file("Pulumi.yaml", pulumi_cli.PROJECT_FILE.format(name="lab") + f"backend: {backend}\n")


@pytest.mark.slow
def test_a_projects_backend_does_not_follow_the_shell_into_another_project(repository, tmp_path, monkeypatch):
    name_backend(repository, "{url: 'gs://team-state'}")
    monkeypatch.setenv("PULUMI_BACKEND_URL", pulumi_cli.environment(repository.root)["PULUMI_BACKEND_URL"])
    assert pulumi_cli.chosen_backend(repository.root) == "gs://team-state"
    assert pulumi_cli.Pulumi(repository.root, isolated=True).keeps_state_here
    assert pulumi_cli.Pulumi(tmp_path).keeps_state_here
    monkeypatch.setenv("PULUMI_BACKEND_URL", "s3://mine")
    assert pulumi_cli.environment(repository.root)["PULUMI_BACKEND_URL"] == "s3://mine"


@pytest.mark.slow
def test_a_real_stack_that_a_new_backend_would_hide_is_pointed_out(repository, capsys):
    for stack, target in (("first", "gcp"), ("dev", "local")):
        repository.file(f".tpustack/state/.pulumi/stacks/lab/{stack}.json", f'{{"inputs": {{"target": "{target}"}}}}')
    name_backend(repository, "{url: 'gs://team-state'}")
    pulumi_cli.environment(repository.root)
    (warning,) = capsys.readouterr().err.splitlines()
    assert "the stack first still has resources" in warning
    name_backend(repository, "gs://team-state")
    with pytest.raises(BadInput, match="no url"):
        pulumi_cli.environment(repository.root)
