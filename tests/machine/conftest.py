import pytest

from tpustack.agent.host import Host


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("TPUSTACK_ROOT", str(tmp_path))
    host = Host("", "slot", 0, "", 1)
    host.work.mkdir(parents=True)
    return host
