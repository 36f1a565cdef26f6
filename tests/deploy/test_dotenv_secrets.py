"""`tpustack secrets`, against the stand-in's Secret Manager."""

import pytest
from typer.testing import CliRunner

from tests.support.stacks import stack
from tpustack.agent import contract
from tpustack.cli.main import app
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile
from tpustack.spec.problems import BadInput
from tpustack.workspace import connection

DOTENV = """\
# ours
export HF_TOKEN="made up #1"
DB=postgres://ada:made-up@db.example.org/x
OTHER=a1b2c3d4e5f6a7b8c9d0
WANDB_PROJECT=tinylm  # a comment
VERSION=1.10
EMPTY=
"""
LINES = ("env: {HF_TOKEN: old, KEPT: '0123'}  # stays", "params: {rate: 1e-4, scale: 1.50, code: '012'}", "maxCost: 5")


@pytest.fixture
def move(tmp_path, monkeypatch, storage_server):
    monkeypatch.setattr(connection, "connect", lambda local, root: storage_server)
    (file := tmp_path / "Pulumi.exp.yaml").write_text(stack(*LINES))

    def move(content):
        (tmp_path / ".env").write_bytes(content)
        arguments = ["secrets", str(tmp_path / ".env"), "-s", str(file)]
        printed = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
        return load(stackfile.read_stack(tmp_path, "exp")), printed + file.read_text()

    return move


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_one_command_gives_the_job_every_variable_and_shows_no_secret(move, storage_server, encoding):
    move(b"HF_TOKEN=earlier")
    found, shown = move(DOTENV.replace("\n", "\r\n").encode(encoding))
    assert contract.read_secrets(storage_server.api, found.secrets) == {
        "HF_TOKEN": "made up #1",
        "DB": "postgres://ada:made-up@db.example.org/x",
        "OTHER": "a1b2c3d4e5f6a7b8c9d0",
    }
    assert found.settings.env == {"KEPT": "0123", "WANDB_PROJECT": "tinylm", "VERSION": "1.10"}
    assert found.settings.params == {"rate": 1e-4, "scale": 1.5, "code": "012"}
    assert "# stays" in shown and "left out: EMPTY" in shown
    assert "made" not in shown and "a1b2" not in shown


def test_a_line_that_is_no_variable_is_named_but_not_repeated(move):
    with pytest.raises(BadInput, match=r"\.env, line 2, is not like NAME=value") as refused:
        move(b"A=1\nmade-up-token\n")
    assert "made-up" not in str(refused.value)
