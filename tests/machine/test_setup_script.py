"""What `setup` leaves for `run`, and what never leaves the host, under the real bash."""

import json
import os
import random
import threading
import urllib.parse

import pytest

from tpustack.agent import contract
from tpustack.agent.patient_api import PatientApi
from tpustack.agent.prepare import scripts
from tpustack.agent.report.log import Log
from tpustack.agent.shell import Shell
from tpustack.cloud import metadata
from tpustack.cloud.api import Api, ApiError

SECRET = 'made-up/"secret"+value'


@pytest.fixture
def shell(tmp_path):
    (tmp_path / ".bashrc").touch()
    env = {"HOME": str(tmp_path), "PATH": os.defpath, "MODEL_DIR": "/model", "JAX_PLATFORMS": "tpu"}
    return Shell(Log(None), threading.Event(), tmp_path, env)


@pytest.mark.parametrize("end", ["", "exit 0", "trap true EXIT", "cd /; set -ux # a comment"])
def test_run_has_what_setup_exported_or_put_into_bashrc(shell, end):
    setup = "export A='1\n2' PATH=/tools:$PATH MODEL_DIR=/lost JAX_PLATFORMS=cpu; echo 'false; export B=3' >>~/.bashrc"
    assert scripts.run_setup(shell, f"{setup}\n{end}") == 0
    assert shell.run(scripts.bash("echo $A $B ${PATH%%:*} $MODEL_DIR $JAX_PLATFORMS; test $PWD = ~")) == 0
    assert shell.log.tail()[-1] == "1 2 3 /tools /model tpu"


@pytest.mark.parametrize(
    ("script", "status"),
    [("yes | head -1", 0), ("yes | false", 1), ("false; true", 1), ("exit 3", 3), ("false && true", 1)],
)
def test_setup_keeps_its_exit_status_and_yes_is_no_failure(shell, script, status):
    assert scripts.run_setup(shell, script) == status


def test_a_secret_that_setup_copied_stays_off_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(contract, "home", lambda: tmp_path)
    contract.save({"TOKEN": SECRET, "HEADER": f"Bearer {SECRET}", "A": "b"}, {"TOKEN": "version"})
    assert json.loads((tmp_path / "job.json").read_text())[0] == {"A": "b"}


@pytest.mark.parametrize("seed", range(10))
def test_no_cut_leaves_a_part_of_a_secret(seed):
    choose, log = random.Random(seed), Log(None)
    log.hide(SECRET)
    for form in (SECRET, json.dumps(SECRET), urllib.parse.quote(SECRET, safe="")):
        line = ("x" * choose.choice([290, 590, 65530]) + form + "\n").encode()
        cut = len(line) - choose.randrange(len(form))
        log.feed(line[:cut])
        log.feed(line[cut:])
        log.warn(line.decode())
    assert "made" not in repr([log.tail(), log.warnings, log._pending])


def test_a_file_is_masked_only_where_that_cannot_break_a_result():
    log = Log(None)
    for secret in (SECRET, "true", "12345678"):
        log.hide(secret)
    result = {"loss": 0.12345678, "ok": True, "args": {"token": SECRET}}
    assert json.loads(log.secrets.in_file(json.dumps(result).encode())) == {**result, "args": {"token": "[secret]"}}
    assert log.secrets.in_file(binary := b"\0\1" + SECRET.encode()) == binary


def test_a_lasting_refusal_names_the_account_and_the_role(monkeypatch):
    def refuse():
        raise ApiError(403, "Permission 'storage.objects.get' denied.")

    monkeypatch.setattr(metadata, "value", {"service-accounts/default/email": "job@example.org"}.get)
    with pytest.raises(ApiError, match=r"job@example\.org needs roles/storage\.objectViewer") as refused:
        PatientApi(Api(dict), 0, threading.Event()).retry(refuse)
    assert refused.value.status == 403
