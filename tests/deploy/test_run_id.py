"""A run's id is the address of its results. These ids were computed by release 3152391, and must never change."""

import pytest

from tpustack.deploy.requests import prepare
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile

FILES = {
    "plain/train.py": "print('hello')\n",
    "with-jax/train.py": "import jax\nos.environ['PARAMS']\n",
    "with-jax/requirements.txt": "jax[tpu]>=0.4\nflax\n",
    "keyword/pyproject.toml": '[tool.notes]\nkeywords = ["torch"]\n',
    "corpus/part-1.txt": "One sentence.\n",
}
JOBS = {
    "a command": "accelerator: v3-8\nrun: echo hello",
    "every setting": (
        "accelerator: l4\nrun: python train.py\nworkdir: plain\nsetup: echo ready\napt: [git, curl]\n"
        "python: '3.12'\nenv: {MODE: fast}\nparams: {rate: 0.1, layers: {depth: 2}}\ndata: corpus\n"
        "framework: jax\nresumeFrom: exp-0123456789"
    ),
    "a sweep whose files name JAX": (
        "accelerator: v5e-4\nrun: python train.py\nworkdir: with-jax\nsweep: {seed: [1, 2]}"
    ),
    "a framework that is only a keyword": "accelerator: cpu\nrun: echo hello\nworkdir: keyword",
    "swept accelerators": "run: echo hello\nspot: true\nsweep: {accelerator: [v3-8, l4]}",
    "candidates": "accelerator: [v3-8, v2-8]\nprovisioning: [spot, on-demand]\nrun: echo hello",
    "a built-in": "accelerator: v3-8\nworkload: mnist\nparams: {learning_rate: 0.02}",
    "a built-in on TensorFlow": "accelerator: v3-8\nworkload: mnist\ntfVersion: 2.18.0",
    "stages": (
        "accelerator: v3-8\nstages:\n  first: {run: echo one, accelerator: cpu}\n"
        "  second: {run: echo two, data: 'stage://first'}"
    ),
}
IDS = {
    "a command": ["exp-a1b41e14fd"],
    "every setting": ["exp-b675f1d16d"],
    "a sweep whose files name JAX": ["exp-483c5b25dd", "exp-5df7425505"],
    "a framework that is only a keyword": ["exp-e4dea52787"],
    "swept accelerators": ["exp-b92572c38b", "exp-e364b983e0"],
    "candidates": ["exp-a1b41e14fd"],
    "a built-in": ["exp-265e4ff886"],
    "a built-in on TensorFlow": ["exp-ed389573a0"],
    "stages": ["exp-first-b8e304d2c8", "exp-second-f32e6278a0"],
}


def ids_of(job, root):
    for name, text in FILES.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    lines = ["gcp:project: my-project", "gcp:zone: us-central1-b", *JOBS[job].splitlines()]
    (root / "Pulumi.exp.yaml").write_text("config:\n" + "".join(f"  {line}\n" for line in lines))
    stack = load(stackfile.read_stack(root, "exp"), lenient=True)  # which resolves no packages
    return [request.id for request in prepare(stack, None, print).requests]


@pytest.mark.parametrize("job", JOBS)
def test_a_job_keeps_its_id(job, tmp_path):
    assert ids_of(job, tmp_path) == IDS[job]
