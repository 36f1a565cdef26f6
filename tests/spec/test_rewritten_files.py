"""`pulumi stack init` and `pulumi config set` write a stack file anew. It must still be the same experiment."""

import os
import re
import subprocess

import pytest

from tests.support.stacks import stack
from tpustack.cli.common import examples
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile
from tpustack.spec.problems import Problems
from tpustack.workspace import pulumi_cli

UNSORTED = """\
config:
  tpustack:target: local
  tpustack:accelerator: cpu
  tpustack:run: echo $PARAMS
  tpustack:env: {Z: "1.10", A: b, DAY: "2024-01-31", FLAG: "True", ID: "007"}
  tpustack:params: {z: {y: 1e-4, b: [2, 1, "010"]}, a: 0.50, on: True, day: "2024-01-31"}
  tpustack:stages:
    prepare: {data: {z: "gs://some/z", a: "gs://some/a"}}
    train: {data: "stage://prepare"}
    evaluate: {after: [train], sweep: {seed: [2, 1], rate: [0.1, 0.01]}}
"""


def described(path):
    """With the order of every map. Pulumi writes 1.0 as 1."""
    runs = load(stackfile.read_file(path, path.parent), lenient=True).runs
    return [(run.stage, repr(run.values), re.sub(r"\.0\b", "", repr(run.settings))) for run in runs]


@pytest.mark.slow
def test_every_example_is_the_same_after_pulumi_has_rewritten_it(tmp_path):
    def pulumi(*arguments):
        env = {**os.environ, **pulumi_cli.environment(tmp_path, isolated=True)}
        subprocess.run(["pulumi", "--non-interactive", *arguments], cwd=tmp_path, env=env, check=True)

    (tmp_path / "Pulumi.yaml").write_text("name: tpustack\nruntime: python\n")
    for folder in filter(lambda path: path.is_dir(), examples()["mnist"].parent.iterdir()):
        (tmp_path / folder.name).symlink_to(folder)
    pulumi("stack", "init", "exp")
    path = tmp_path / "Pulumi.exp.yaml"
    texts = {name: example.read_text() for name, example in examples().items()} | {"unsorted": UNSORTED}
    for name, text in texts.items():
        path.write_text(text)
        before = described(path)
        pulumi("config", "set", "pulumi:unused", "1", "--stack", "exp")
        assert path.read_text() != text
        assert described(path) == before, name


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("env: {VERSION: 1.10}", 'env.VERSION: 1.10 would be changed .* in quotes: "1.10"'),
        ("env: {OFFLINE: True}", "env.OFFLINE: True would be changed"),
        ("params: {shards: [009, 010]}", "params.shards: 010 would be changed"),
        ("params: {id: 123456789012345678901234}", "params.id: .* would be changed"),
        ("sweep: {since: [2024-01-31, 2024-02-29]}", "sweep.since: 2024-01-31 would be changed"),
        ("git: {url: ../code, ref: 1.10}", "git.ref: 1.10 would be changed"),
        ("stages: {a: {env: {DAY: 2024-01-31}}, b: {after: [a]}}", "stages.a.env.DAY: 2024-01-31 would be changed"),
        ("env: {DAY: 2024-01-31 00:00:00 +0000 UTC}", 'Pulumi has rewritten. Write it in quotes, as in "2024-01-31"'),
    ],
)
def test_a_value_that_would_reach_the_job_changed_is_refused(read, line, said):
    with pytest.raises(Problems, match=said):
        read(stack(line))
