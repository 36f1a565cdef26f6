import os

import pytest

from tests.support.repository import Repository


@pytest.fixture(autouse=True)
def no_outer_settings(monkeypatch):
    """Neither the developer's Pulumi backend, nor the workflow that runs these tests."""
    for name in [
        name for name in os.environ if name.startswith(("GITHUB_", "AWS_", "PULUMI_BACKEND", "PULUMI_CONFIG"))
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def repository(tmp_path):
    with Repository.create(tmp_path / "my project") as made:
        yield made


@pytest.fixture
def deployed_repository(template, tmp_path):
    with Repository.copy(template, tmp_path / "my project") as made:
        yield made
