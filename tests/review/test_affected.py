"""Which stacks a change affects, in a real git repository."""

import shutil
import tempfile
from pathlib import Path

import pytest

from tpustack.cli.init import init
from tpustack.review import affected, history
from tpustack.spec.problems import BadInput


@pytest.fixture
def lab(repository):
    for name in ("code/train.py", "code/notes.md", "corpus/a.txt", "README.md", "shared/util.py"):
        repository.file(name, "first")
    repository.file("code/.tpustackignore", "*.md\n")
    repository.file(".gitignore", "*.log\n")
    (repository.root / "code/util.py").symlink_to("../shared/util.py")
    repository.write("prepare", data="corpus")
    repository.write("train", workdir="code", data="stack://prepare/shards")
    repository.write("score", data={"model": "stack://train"})
    return repository.commit()


def found(repository, base=None, within=""):
    with tempfile.TemporaryDirectory() as scratch:
        change = history.since(base, repository.root / within, Path(scratch))
        return {each.name: each.because for each in affected.find(change)}


@pytest.mark.parametrize(
    ("touched", "stacks"),
    [
        ("README.md", ""),
        ("code/notes.md", ""),
        ("code/run.log", ""),
        ("code/gha-creds-0123abcd.json", ""),
        ("Pulumi.score.yaml", "score"),
        ("code/train.py", "score train"),
        ("code/새 파일.py", "score train"),
        ("shared/util.py", "score train"),
        ("corpus/a.txt", "prepare score train"),
        ("__main__.py", "dev prepare score train"),
        (".github/tpustack/requirements.txt", "dev prepare score train"),
    ],
)
def test_a_file_affects_the_stacks_that_use_it_and_those_that_read_their_results(lab, touched, stacks):
    lab.file(touched, "not: [valid")
    assert list(found(lab)) == [f"Pulumi.{each}.yaml" for each in stacks.split()]


def test_removed_and_renamed_files_count(lab):
    lab.git("switch", "--create", "change")
    lab.git("mv", "Pulumi.score.yaml", "Pulumi.grade.yaml")
    lab.git("rm", "code/train.py")
    lab.git("commit", "--message=change")
    assert found(lab, within="corpus") == {
        "Pulumi.grade.yaml": "It is new.",
        "Pulumi.score.yaml": "It was removed.",
        "Pulumi.train.yaml": "code/train.py changed.",
    }


def test_what_the_base_gained_since_is_not_part_of_the_change(lab):
    lab.git("branch", "change")
    lab.file("corpus/a.txt", "on main")
    lab.commit().git("switch", "change")
    lab.write("score", maxCost=3)
    lab.commit()
    assert list(found(lab)) == ["Pulumi.score.yaml"]
    lab.git("switch", "--detach", "main")
    lab.git("merge", "--no-ff", "--message=as GitHub checks it out", "change")
    assert list(found(lab, "HEAD^1")) == ["Pulumi.score.yaml"]


def test_projects_in_folders_are_found_and_other_pulumi_projects_are_not(lab):
    init(lab.root / "labs/vision")
    lab.file("website/Pulumi.yaml", "name: website\nruntime: nodejs\n")
    lab.file("website/Pulumi.prod.yaml", "config: {}\n")
    assert found(lab) == {"labs/vision/Pulumi.dev.yaml": "It is new."}


def test_a_missing_base_or_repository_is_explained(lab):
    for base in ("no-such-branch", "--all"):
        with pytest.raises(BadInput, match="Give --base"):
            found(lab, base)
    shutil.rmtree(lab.root / ".git")
    with pytest.raises(BadInput, match="not in a git repository"):
        found(lab)
