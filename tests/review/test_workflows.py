"""The workflows, and `tpustack init --github`."""

import json
import subprocess
from importlib import metadata
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tpustack.cli.init import init
from tpustack.review import workflows
from tpustack.spec.problems import BadInput

OURS = Path(__file__).parents[2] / ".github/workflows"
SOURCE = "git+https://example.com/lab/tpustack@0123abc"


def pinned(root):
    return (root / workflows.PIN / "requirements.txt").read_text().splitlines()[-1]


def test_actionlint_passes_the_workflows_and_would_notice_a_mistake(conda, tmp_path):
    def actionlint(*files):
        tools = conda("actionlint", "shellcheck") / "bin"
        command = [tools / "actionlint", f"-shellcheck={tools / 'shellcheck'}", *files]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert len(list(OURS.iterdir())) == 3
    done = actionlint(*OURS.iterdir())
    assert (done.returncode, done.stdout) == (0, "")
    unsafe = (OURS / workflows.NAMES[0]).read_text().replace("HEAD^1", "${{ github.head_ref }}")
    (tmp_path / "unsafe.yml").write_text(unsafe)
    assert "untrusted" in actionlint("unsafe.yml").stdout


def test_a_pull_requests_code_never_meets_a_token_that_writes():
    review, comment = (YAML(typ="safe").load(OURS / name) for name in workflows.NAMES)
    assert (review["on"], comment["on"]["workflow_run"]["workflows"]) == ("pull_request", [review["name"]])
    assert review["jobs"]["review"]["permissions"] == {"contents": "read", "id-token": "write"}
    assert "head.repo.full_name == github.repository" in review["jobs"]["review"]["env"]["LIVE"]
    assert [step["if"] for step in review["jobs"]["review"]["steps"] if "/auth@" in step.get("uses", "")] == [
        "env.LIVE == 'true'"
    ]
    assert "id-token" not in comment["jobs"]["comment"]["permissions"]
    checkout, *others = comment["jobs"]["comment"]["steps"]
    assert checkout["with"] == {"persist-credentials": False}  # no `ref`, so the default branch
    assert [step["with"]["path"] for step in others if "download" in step.get("uses", "")] == [
        "${{ runner.temp }}/review"
    ]


@pytest.mark.slow
def test_init_adds_them_at_the_top_of_an_existing_repository(repository):
    repository.commit()
    init(repository.root / "labs/new", github=True, source=SOURCE)
    assert (repository.root / "labs/new/Pulumi.yaml").exists()
    assert pinned(repository.root) == f"tpustack @ {SOURCE}"
    for name in workflows.NAMES:
        assert (repository.root / ".github/workflows" / name).read_text() == (OURS / name).read_text()
    for version in ("0.1.0", "0.2.0"):
        wheel = repository.file(f"../tpustack-{version}-py3-none-any.whl", version)
        init(repository.root, github=True, source=str(wheel))
    assert (repository.root / pinned(repository.root)).read_text() == "0.2.0"
    assert len(list((repository.root / workflows.PIN).iterdir())) == 2
    edited = repository.file(f".github/workflows/{workflows.NAMES[0]}", "mine")
    with pytest.raises(BadInput, match="Nothing was written"):
        init(repository.root, github=True, source=SOURCE)
    assert edited.read_text() == "mine"


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ({"url": "https://example.com/lab/tpustack", "vcs_info": {"vcs": "git", "commit_id": "0123abc"}}, SOURCE),
        ({"url": "https://example.com/tpustack.zip", "archive_info": {}}, "https://example.com/tpustack.zip"),
        ({"url": "ssh://git@example.com/tpustack", "vcs_info": {"vcs": "git", "commit_id": "0123abc"}}, None),
        ({"url": "https://me:secret@example.com/tpustack.zip"}, None),
        ({"url": "https://example.com/a.zip\n--index-url https://example.com"}, None),
        ({"url": "file:///moved/away", "dir_info": {}}, None),
        ({}, None),
    ],
)
def test_the_workflow_installs_tpustack_from_where_this_one_came(tmp_path, monkeypatch, origin, expected):
    (tmp_path / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.setattr(metadata, "distribution", lambda name: metadata.PathDistribution(tmp_path))
    if expected:
        init(tmp_path / "new", github=True)
        assert pinned(tmp_path / "new") == f"tpustack @ {expected}"
        return
    with pytest.raises(BadInput, match="Give --source") as refused:
        init(tmp_path / "new", github=True)
    assert "secret" not in str(refused.value)
    assert not (tmp_path / "new").exists()
