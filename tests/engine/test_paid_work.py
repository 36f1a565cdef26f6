"""A changed job and paid work, with the real engine, agent and repository."""

from tests.support.project import STACK, eventually
from tests.support.repository import Repository

JOB = 'cat train.txt >> "$MODEL_DIR/seen.txt"; while sleep 1; do echo step; done'
COSTLY = {"run": JOB, "git": {"url": "./upstream"}, "hourlyPrice": 36_000, "maxCost": 900_000, "waitFor": "started"}


def test_neither_a_push_nor_an_edit_gives_up_a_costly_run_unless_the_stack_says_so(deployed):
    upstream = Repository(deployed.root / "upstream")
    for name in ("train.txt", "README.md", "old.txt"):
        upstream.file(name, "one\n")
    upstream.commit()
    old = deployed.submit(**COSTLY).run_id
    eventually(lambda: deployed.model().get("seen.txt") and deployed.status.cost > 10)

    for name in ("train.txt", "notes ü.txt"):
        upstream.file(name, "two\n")
    (upstream.root / "old.txt").unlink()
    upstream.commit()
    assert deployed.submit(**COSTLY | {"maxCost": 950_000}).run_id == old

    newer = COSTLY | {"git": {"url": "./upstream", "ref": "main"}}
    deployed.write(**newer)
    said = deployed.pulumi("preview", "-s", STACK, status=None)
    for line in (f"run {old}: running", "train.txt (changed)", "notes ü.txt (new)", "old.txt (removed)"):
        assert line in said
    assert "README.md" not in said
    assert "Traceback" not in said

    assert deployed.submit(**newer, onChange="keep").run_id == old
    assert deployed.status.attempts == 1
    assert deployed.submit(**newer, onChange="resume").run_id != old
    eventually(lambda: deployed.model().get("seen.txt") == b"one\ntwo\n")
