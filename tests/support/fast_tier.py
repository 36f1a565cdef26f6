"""The plugin of `make test-fast`, which keeps the Pulumi CLI and its download out of that tier."""

import pytest


@pytest.fixture(autouse=True)
def no_pulumi_cli(monkeypatch):
    def refuse():
        pytest.fail("this test needs the Pulumi CLI, so mark it with @pytest.mark.slow")

    monkeypatch.setattr("tpustack.workspace.pulumi_cli.pulumi_binary", refuse)
