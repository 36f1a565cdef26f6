import pytest

from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile


@pytest.fixture
def read(tmp_path):
    def read(content, **how):
        (tmp_path / "Pulumi.exp.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(stackfile.read_stack(tmp_path, "exp"), **how)

    return read
