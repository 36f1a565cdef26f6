"""A checkout that lacks data must arrive at the id of the run that had it, unless something did change."""

import shutil

import pytest

from tests.support.project import STACK
from tpustack.deploy.requests import prepare
from tpustack.deploy.uploads import upload
from tpustack.record.ledger import Board
from tpustack.rehearsal.provider import kinds
from tpustack.review.affected import Affected
from tpustack.review.assess import Assessor
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile
from tpustack.spec.problems import Problems

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize {}\n"


def launch(project, lenient):
    stack = load(stackfile.read_stack(project.root, STACK), lenient=lenient)
    return stack, prepare(stack, project.cloud, print)


def test_what_git_leaves_behind_is_taken_from_the_last_run(repository):
    project, data = repository, repository.root / "data"
    project.write(workdir=".", data="data")
    project.file(".gitignore", "*.bin\n")
    files = {"data/shard.bin": "ignored", "data/vocab.txt": "tracked", "data/large.txt": "in LFS"}
    for name, content in files.items():
        project.file(name, content)
    stack, first = launch(project.commit(), lenient=False)
    bucket = {
        "type": kinds.BUCKET,
        "inputs": {"name": stack.bucket, "location": stack.region, "uniformBucketLevelAccess": True},
    }
    project.cloud.api.call("POST", "", "/_rehearsal/resources/create", body=bucket)
    upload(first, project.cloud, stack.bucket, print)
    (request,) = first.requests
    project.stack.results.board(stack.names.base).put(Board(index=first.index(stack)))
    project.stack.results.run(request.id).request.put(request)
    project.file("gha-creds-0123abcd.json", "left by the workflow's sign-in")

    def same_run(checkout):
        shutil.rmtree(data, ignore_errors=True)
        for name, content in checkout.items():
            project.file(f"data/{name}", content)
        return launch(project, lenient=True)[1].requests == first.requests

    assert same_run({".gitkeep": "", "README.md": "Fetch the corpus."})
    assert same_run({"vocab.txt": "tracked", "large.txt": "in LFS"})
    assert same_run({"vocab.txt": "tracked", "large.txt": POINTER.format(6)})
    assert not same_run({"vocab.txt": "edited", "large.txt": "in LFS"})
    assert not same_run({"vocab.txt": "tracked", "large.txt": POINTER.format(7)})
    assert not same_run({"large.txt": "in LFS"})
    assert same_run({})
    with pytest.raises(Problems, match="is not a file or folder"):
        launch(project, lenient=False)
    project.write(workdir=".", data="data", params={"seed": 2})
    assert not same_run({})


def test_a_built_in_does_not_refuse_the_part_of_its_data_that_git_brought(repository):
    repository.write(run=None, workload="mnist", data="data")
    repository.file("data/train-labels-idx1-ubyte.gz", POINTER.format(28881))
    file = repository.root / f"Pulumi.{STACK}.yaml"
    assessor = Assessor(False, (), lambda before, after, review: None, print)
    review = assessor.review(Affected(file.name, "It is new.", None, file, False))
    assert not review.problems
    assert any(note.startswith("With the data that is in this checkout") for note in review.notes)
