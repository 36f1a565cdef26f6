"""The last release deploys a stack through the real engine, and today's code takes it over."""

import json

import pytest

from tests.support import release
from tests.support.project import STACK, eventually
from tpustack.deploy.requests import prepare
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile

# The job adds its attempt to a file that it restored, then waits for a file that the test creates.
JOB = """\
echo "$ATTEMPT" >> "$MODEL_DIR/attempts.txt"
mkdir -p "$MODEL_DIR/step_1"; [ -e "$MODEL_DIR/step_1/weights" ] || echo "from $ATTEMPT" > "$MODEL_DIR/step_1/weights"
echo "$PARAMS"
until [ -e "$GO" ]; do sleep 0.2; done
echo '{"score": 2}' > "$MODEL_DIR/result.json"
"""


@pytest.fixture(scope="session")
def release_source(tmp_path_factory):
    return release.extract(tmp_path_factory.mktemp("release"))


@pytest.fixture
def old(release_source, tmp_path):
    with release.ReleasedProject(tmp_path / "my project", release_source) as project:
        yield project


def deploy(project, **settings):
    project.write(run=JOB, env={"GO": str(project.root / "go")}, disk=None, maxCost=50, **settings)
    project.pulumi("stack", "init", STACK)
    project.up()


def runs(project, status=0):
    return json.loads(project.cli("status", "--json", status=status).out)["runs"]


def machines(project):
    """What differs between two machines of one name, and between two agents."""
    return sorted((each["operation"], each["body"]["metadata"]["startup-script"]) for each in project.machines)


def upgrade(old):
    new = old.upgraded()
    said = new.pulumi("preview", "-s", STACK) + new.up()
    assert "ends run" not in said
    assert [line for line in said.splitlines() if "Guard" in line and "replac" in line] == []
    return new


def test_a_live_run_keeps_its_machine_and_then_resumes_from_the_releases_snapshot(old):
    deploy(old, waitFor="started", spot=True)
    eventually(lambda: "step_1/weights" in old.model())
    (before,), first = runs(old), machines(old)

    new = upgrade(old)
    (after,) = runs(new)
    assert (after["id"], after["state"], after["attempts"]) == (before["id"], "running", 1)
    assert after["cost"] > before["cost"] > 0
    assert machines(new) == first
    new.cli("pull", "early")
    assert (new.root / "early/step_1/weights").read_text() == "from 1\n"

    new.conditions(strike="preempt")
    eventually(lambda: new.status.attempts == 2 and new.status.state == "running")
    (new.root / "go").touch()
    new.ends("succeeded")
    new.destroy()
    assert not new.machines
    (ended,) = runs(new)
    assert (ended["id"], ended["result"]) == (before["id"], {"score": 2})
    assert ended["cost"] > after["cost"]
    new.cli("pull", "late")
    assert (new.root / "late/attempts.txt").read_text() == "1\n2\n"
    assert (new.root / "late/step_1/weights").read_text() == "from 1\n"


def test_a_finished_run_is_not_run_again_and_keeps_its_results(old):
    old.file("go")
    deploy(old, waitFor="finished")
    (before,) = runs(old)
    old.expect_no_process()  # so today's stand-in must open the files of the release's

    new = upgrade(old)
    assert not new.machines
    new.destroy()
    (after,) = runs(new)
    assert {name: after[name] for name in before} == before
    new.cli("pull", "out")
    assert json.loads((new.root / "out/result.json").read_text()) == {"score": 2}
    assert (new.root / "out/attempts.txt").read_text() == "1\n"


def test_a_sweep_finishes_on_old_and_new_agents(old):
    deploy(old, waitFor="started", sweep={"seed": [1, 2, 3]}, maxParallel=2)
    before = eventually(lambda: (found := runs(old))[0]["state"] == found[1]["state"] == "running" and found)
    first = machines(old)

    new = upgrade(old)
    assert machines(new) == first
    (new.root / "go").touch()
    new.cli("wait")
    new.destroy()
    after = runs(new)
    assert [(run["id"], run["state"], run["attempts"]) for run in after] == [
        (run["id"], "succeeded", 1) for run in before
    ]
    assert all(late["cost"] > early["cost"] for late, early in zip(after, before, strict=True))
    new.cli("pull", "out")
    assert len(list(new.root.glob("out/*/result.json"))) == 3


def test_a_live_run_refuses_a_new_name_and_can_be_destroyed_without_an_up(old):
    """Pulumi then loads the providers that the release stored in its state, beside the release's supervisor."""
    deploy(old, waitFor="started")
    (before,) = runs(old)
    new = old.upgraded()
    new.pulumi("stack", "rename", "better", "-s", STACK)
    assert "was renamed" in new.pulumi("preview", "-s", "better", status=None)
    new.pulumi("stack", "rename", STACK, "-s", "better")
    new.destroy()
    assert not new.machines
    (after,) = runs(new, status=1)
    assert (after["id"], after["state"], after["attempts"]) == (before["id"], "stopped", 1)
    assert after["cost"] > before["cost"]


def test_a_run_keeps_its_id_though_today_would_upload_other_files_and_find_another_framework(old):
    old.file("go")
    old.file("repository/.gitignore", ".env\n")
    old.file("repository/code/.env", "A=1\n")
    old.file("repository/code/pyproject.toml", '[tool.notes]\nkeywords = ["jax"]\n')
    old.run("git", "init", "-q", "repository")
    deploy(old, workdir="repository/code", waitFor="created")
    (before,) = runs(old)

    new = upgrade(old)
    assert [run["id"] for run in runs(new)] == [before["id"]]
    new.destroy()
    stack = load(stackfile.read_stack(new.root, STACK))
    kept = prepare(stack, new.cloud, print)
    assert (kept.requests[0].id, kept.requests[0].job.framework) == (before["id"], "jax")
    new.file("repository/code/train.py")
    changed = prepare(stack, new.cloud, print)
    assert (".env" in kept.code.by_name, ".env" in changed.code.by_name) == (True, False)
    assert changed.requests[0].job.framework is None
