"""Pulumi's state outlives `git clean` and the checkout, and is never lost or shared on the way."""

import json
import shutil
import subprocess

import pytest

from tests.support.project import STACK, TPUSTACK, Project
from tpustack.workspace import state_folder

REAL = {"target": "gcp", "gcp:project": "my-project", "gcp:zone": "us-central1-b"}
STACKS = ".pulumi/stacks/lab"


@pytest.fixture(autouse=True)
def data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


def checkout(folder, **settings):
    project = Project.create(folder / "lab")
    project.write(**REAL | settings)
    return project


def with_old_state(folder, note=""):
    """As an earlier release left it."""
    project = checkout(folder)
    for stack, target in ((STACK, "gcp"), ("dev", "local")):
        pin = {"target": target, "project": "my-project", "note": note}
        project.file(f".tpustack/state/{STACKS}/{stack}.json", json.dumps(pin))
    project.file(f".tpustack/state/.pulumi/history/lab/{STACK}/1.json", "past")
    project.file(".tpustack/cloud/resources.json", "{}")
    return project.root


def files(state):
    return {str(path.relative_to(state)): path.read_text() for path in state.rglob("*.json")}


def stacks(root):
    return sorted(path.stem for path in state_folder.of(root).glob(f"{STACKS}/*.json"))


def test_old_state_is_moved_whole_but_not_while_pulumi_writes_it(tmp_path):
    root = with_old_state(tmp_path)
    old = root / ".tpustack/state"
    before, lock = files(old), Project(root).file(f".tpustack/state/.pulumi/locks/organization/lab/{STACK}/a.json")
    assert state_folder.of(root) == old
    lock.unlink()
    assert state_folder.of(root).is_relative_to(tmp_path / "data")
    assert files(state_folder.of(root)) == files(old) == before
    assert sorted(path.name for path in old.parent.iterdir()) == [".gitignore", "cloud", "state"]


def test_git_clean_takes_only_the_rehearsed_stacks(tmp_path):
    root = with_old_state(tmp_path)
    state_folder.of(root)
    shutil.rmtree(root / ".tpustack")
    assert stacks(root) == [STACK]


def test_a_moved_checkout_takes_its_state_along_and_a_copy_gets_its_own(tmp_path):
    root = with_old_state(tmp_path)
    first = state_folder.of(root)
    moved = root.rename(tmp_path / "moved")
    assert stacks(moved) == ["dev", STACK]
    assert not first.exists()
    copied = shutil.copytree(moved, tmp_path / "copied", symlinks=True)
    (state_folder.of(copied) / STACKS / "dev.json").unlink()
    assert (stacks(copied), stacks(moved)) == ([STACK], ["dev", STACK])


def test_a_new_checkout_takes_over_only_the_same_stack_of_one_that_is_gone(tmp_path):
    root = with_old_state(tmp_path / "first")
    before = files(state_folder.of(root))
    second, unrelated = checkout(tmp_path / "second"), checkout(tmp_path / "other", **{"gcp:project": "another-one"})
    assert stacks(second.root) == []
    shutil.rmtree(root)
    assert stacks(unrelated.root) == []
    del before[f"{STACKS}/dev.json"]
    assert files(state_folder.of(second.root)) == before


def test_state_that_is_restored_into_a_checkout_overwrites_nothing(tmp_path):
    root = with_old_state(tmp_path, "earlier")
    state_folder.of(root)
    shutil.rmtree(root)
    assert "restored" in files(state_folder.of(with_old_state(tmp_path, "restored")))[f"{STACKS}/{STACK}.json"]
    assert any("earlier" in text for text in files(tmp_path / "data").values())


def test_a_data_folder_that_has_gone_is_pointed_out(tmp_path, capsys):
    root = with_old_state(tmp_path)
    shutil.rmtree(state_folder.of(root))
    assert stacks(root) == []
    assert "which is not there" in capsys.readouterr().err


@pytest.mark.slow
def test_pulumi_finds_a_real_stack_after_git_clean_and_in_a_new_clone_and_python_stays_the_users(tmp_path):
    project = checkout(tmp_path)
    project.env["GOOGLE_APPLICATION_CREDENTIALS"] = str(tmp_path / "missing.json")
    project.pulumi("stack", "init", STACK)
    assert "no Google Cloud credentials" in project.up(status=None)  # by then its state says that it is real
    script = f"""
        look() {{ eval "$("{TPUSTACK}" env)"; pulumi stack export -s {STACK} | grep -q my-project; }}
        before=$(which python3 pip || true)
        git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a; git clean -qxdf; look
        git clone -q . ../again; cd ../again; rm -rf ../lab; look
        test "$before" = "$(which python3 pip || true)"; tpustack --help"""
    done = subprocess.run(["bash", "-ec", script], cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
