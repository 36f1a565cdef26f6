"""A run that release 3152391 began resumes with the vocabulary and the data that it had."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RELEASE = "3152391"

# Runs a workload up to where it would train, and prints what it would train and evaluate on.
WHAT_IT_READS = """
import hashlib, importlib, json, sys, types
from workloads.trainer import devices
from workloads.trainer.job import Job

def digest(rows):
    return {name: hashlib.sha256(str(values.tolist()).encode()).hexdigest() for name, values in rows.items()}

def pretrain(_, params, corpus):
    return {"pieces": corpus.vocabulary.pieces, "train": digest(next(corpus.train.batches(64, 0)))}

def finetune(_, params, examples):
    found = {"pieces": examples.vocabulary.pieces, "labels": examples.labels.names}
    return found | {"train": digest(examples.train), "dev": digest(examples.held_out)}

def train(_, params, h, data):
    found = {"pieces": data.shards.vocabulary.entries, "labels": data.classes, "dev": data.dev}
    return found | {"train": digest(next(data.train.batches(64, 0)))}

devices.start = lambda *_: None
for name, stand_in in {"electra.pretrain": pretrain, "electra.finetune": finetune, "t2t.training": train}.items():
    sys.modules[f"workloads.{name}"] = types.SimpleNamespace(**{stand_in.__name__: stand_in})
print(json.dumps(importlib.import_module(f"workloads.{sys.argv[1]}.__main__").run(Job.from_environment())))
"""


def lines(word, count=200, length=6):
    return "".join(f"{word} Köln {number % 150}{' má' * length}\n" for number in range(count))


TABLE = "label\ttext\n" + "".join(
    f"{['Pos', 'pos', 'NEG.', '1.0'][number % 4]}\t{line}"
    for number, line in enumerate(lines("a", 60, 150).splitlines(True))
)
CORPUS = {"a.txt": lines("one", length=150), "valid.txt": lines("two"), "test.txt": lines("three"), "b.md": lines("md")}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASE, "workloads"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("it needs the full git history")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.mark.parametrize(
    ("workload", "params", "files"),
    [
        ("electra", {}, CORPUS),
        ("electra", {"task": "finetune", "from_scratch": True}, {"train.tsv": TABLE}),
        ("t2t", {"hparams": "max_length=512"}, {"train.tsv": TABLE}),
        ("t2t", {}, {"train.txt": lines("a"), "newstest.txt": lines("b"), "dev.txt": lines("a", 9), "b.md": "c"}),
    ],
    ids=["pretrain", "finetune", "classify", "language model"],
)
def test_it_reads_what_the_release_read_and_a_new_run_does_not(released, tmp_path, workload, params, files):
    (tmp_path / "data").mkdir()
    for name, text in files.items():
        (tmp_path / "data" / name).write_text(text)

    def reads(source, model):
        (tmp_path / model).mkdir(exist_ok=True)
        contract = {
            "PARAMS": json.dumps(params),
            "DATA_DIR": str(tmp_path / "data"),
            "MODEL_DIR": str(tmp_path / model),
        }
        command = [sys.executable, "-c", WHAT_IT_READS, workload]
        return subprocess.run(command, cwd=source, env=os.environ | contract, capture_output=True, text=True)

    before = reads(released, "model").stdout.splitlines()[-1]
    save = "checkpoint.save(Path(sys.argv[1]), checkpoint.Checkpoint(1, 1.0, {'task': 'any'}, {}))"
    imports = "import sys; from pathlib import Path; from workloads.trainer import checkpoint"
    subprocess.run([sys.executable, "-c", f"{imports}; {save}", tmp_path / "model"], cwd=released, check=True)
    resumed = reads(ROOT, "model")
    assert "tpustack warning: An earlier release began this run" in resumed.stdout, resumed.stderr
    assert json.loads(resumed.stdout.splitlines()[-1]) == json.loads(before), resumed.stderr
    assert before not in reads(ROOT, "new").stdout
