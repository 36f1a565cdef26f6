"""The plugin of `make test-fast`, which keeps the Pulumi CLI and the rehearsed cloud's process out of that tier."""

import pytest


@pytest.fixture(autouse=True)
def nothing_slow(monkeypatch):
    def refuse(*given):
        pytest.fail("this test needs the Pulumi CLI or a rehearsed cloud, so mark it with @pytest.mark.slow")

    monkeypatch.setattr("tpustack.workspace.pulumi_cli.pulumi_binary", refuse)
    monkeypatch.setattr("tpustack.workspace.rehearsal_process._start", refuse)
