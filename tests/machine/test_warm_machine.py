"""What a run finds on a machine that another run has had."""

import json
import os
import shutil

import pytest

from tests.support.project import eventually
from tpustack.agent.prepare.caches import RESERVE_BYTES

LITTER = """
echo x > "$HOME/token"; mkdir -p "$HOME/.cache/huggingface/hub"; echo x > "$HOME/.cache/huggingface/token"
echo x > "$HOME/.cache/huggingface/hub/model"; echo "export LEFT=1" >> "$HOME/.bashrc"; echo x > stray
mkdir -p locked/in; chmod 500 locked; echo x > "$MODEL_DIR/weights-$WORKER_ID"; echo x > "$TMPDIR/libtpu_lockfile"
echo changed >> "$DATA_DIR/b"
env -i setsid sleep 9001 > /dev/null 2>&1 < /dev/null &
echo "started, secret ${#TOKEN}"; sleep 9002
"""
LOOK = """
source "$HOME/.bashrc"; test -z "${LEFT:-}${TOKEN:-}${OLD:-}"
for gone in "$HOME/token" "$HOME/.cache/huggingface/token" stray locked "$TMPDIR/libtpu_lockfile"; do
    if test -e "$gone"; then echo "$gone is left"; exit 1; fi
done
test -z "$(ls -A "$MODEL_DIR")"; test -e "$HOME/.cache/huggingface/hub/model"
test -e "$HOME/by-setup"; test -e by-setup
test "$(cat "$DATA_DIR/a" "$DATA_DIR/b")" = ab; python -c "import six"
"""


def machine_of(project, run_id):
    return project.stack.view(run_id).as_json()["machine"]


@pytest.mark.parametrize("accelerator", ["v3-8", "v4-16"])
def test_the_next_run_starts_clean_and_keeps_only_the_caches(deployed, monkeypatch, accelerator):
    if shutil.disk_usage(deployed.root).free < RESERVE_BYTES and not os.environ.get("CI"):
        pytest.skip("with less than 10 GiB free, a host drops its caches")
    monkeypatch.setenv("TOKEN", "hunter2")
    for name in "ab":
        deployed.file(f"data/{name}", name)
    deployed.file("src/requirements.txt", "six==1.16.0\n")
    common = {"accelerator": accelerator, "disk": None, "workdir": "src", "data": "data"}
    common["setup"] = 'touch by-setup "$HOME/by-setup"'
    deployed.grant_secret("token")
    deployed.submit(run=LITTER, env={"OLD": "1"}, secrets={"TOKEN": "token"}, **common).until("running")
    first, said = deployed.run_id, eventually(lambda: "started, " in deployed.log() and deployed.log())
    eventually(lambda: ["sleep", "9001"] in deployed.processes())
    assert "secret 7" in said

    deployed.file("src/edit.txt")
    assert deployed.submit(run=LOOK, **common).ends("succeeded").attempts == 1
    log = deployed.log()
    assert "the environment is already on this machine" in log and "installing" not in log
    assert "1 file(s) of the data were already on this machine" in log
    assert machine_of(deployed, first) == machine_of(deployed, deployed.run_id)
    assert ["sleep", "9001"] not in deployed.processes()
    old = deployed.stack.results.run(first)
    weights = {f"weights-{worker}" for worker in range(deployed.status.history.attempts[0].hosts)}
    saved = old.snapshots.get()  # a job that is ended just after it has written may be in the middle of a save
    assert {key for key, each in (saved.latest | saved.unfinished).items() if each.is_file} == {
        *weights,
        "/workdir/stray",
    }


def test_an_environment_that_a_job_has_changed_is_built_again(deployed):
    spoil = """echo "raise SystemExit(1)" > "$(python -c 'import site; print(site.getsitepackages()[0])')/json5.py\""""
    stages = {
        "spoil": {"run": spoil},
        "use": {"after": "spoil", "run": "python -c 'import importlib.util as u; assert not u.find_spec(\"json5\")'"},
    }
    deployed.submit(run=None, stages=stages).ends("succeeded")
    runs = json.loads(deployed.cli("status", "--json").out)["runs"]
    assert runs[0]["machine"] == runs[1]["machine"]
    assert "already on this machine" not in deployed.log()
