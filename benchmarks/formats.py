"""Reads the same rows from text, JSONL and Parquet, and prepares a corpus, beside release 3152391 (Linux).

    .venv/jobs/bin/python -m benchmarks.formats

Each trial is its own process, and the two versions take turns. Times are CPU time, and the best of three counts.
"""

import gzip
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

from benchmarks.figures import report
from benchmarks.workload_runs import ROOT, SHARED

RELEASE = "3152391"
ROWS = {"rows": 50_000, "corpus": 5000}
DOCUMENT_LINES = 40

# It runs in either version's folder, so it finds each name wherever that version has it.
TRIAL = r"""
import json, re, sys, time
from pathlib import Path
import pyarrow.json, pyarrow.parquet
from workloads.electra import settings
from workloads.files import listing
from workloads.text import labelled, structured
if Path("workloads/electra/data").is_dir():
    from workloads.electra.data import prepare
else:
    from workloads.electra import prepare

kind, path = sys.argv[1:]
read_text = getattr(structured, "read_text", None) or sys.modules["workloads.text.sheet"].read_text
started = time.process_time()
if kind == "prepare":
    prepare.run(settings.Prepare(num_processes=1), listing(path), Path(path + "-records"))
else:
    sum(1 for _ in (labelled.Table(path, labelled.TableOptions()) if kind == "rows" else read_text(path, ())))
seconds = time.process_time() - started
peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
print(json.dumps({"seconds": seconds, "peak_mb": int(peak) / 1024}))
"""


def write(stem: Path, kind: str, count: int) -> dict[str, Path]:
    """SST-2's sentences, numbered so that Parquet cannot store them as a dictionary."""
    import pyarrow.parquet

    lines = gzip.decompress((SHARED / "data/sentiment/sst2.train.tsv.gz").read_bytes()).decode().splitlines()
    sentences, random = [line.partition("\t")[2] for line in lines], Random(0)
    length = DOCUMENT_LINES if kind == "corpus" else 1
    texts = ["\n".join(random.choices(sentences, k=length)) + f" {number}" for number in range(count)]
    rows = [{"label": number % 2, "text": text} for number, text in enumerate(texts)]
    forms = {"txt": "{text}\n\n"} if kind == "corpus" else {"tsv": "{label}\t{text}\n", "csv": '{label},"{text}"\n'}
    paths = {name: stem.with_suffix(f".{name}") for name in (*forms, "jsonl", "parquet")}
    for name, form in forms.items():
        paths[name].write_text("".join(form.format(**row) for row in rows))
    paths["jsonl"].write_text("".join(json.dumps(row) + "\n" for row in rows))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), paths["parquet"])
    return paths


def write_novels(folder: Path, copies: int) -> dict[str, Path]:
    """Each copy has other lines, so that it adds to the held-out text."""
    folder.mkdir()
    text = gzip.decompress((SHARED / "data/prose/en.train.txt.gz").read_bytes()).decode()
    for copy in range(copies):
        (folder / f"{copy}.txt").write_text(text.replace(".\n", f" {copy}.\n"))
    shutil.copyfile(SHARED / "oracles/electra/vocab/bert-base-uncased.txt", folder / "vocab.txt")
    return {"txt": folder}


def measured(version: Path, kind: str, path: Path) -> dict[str, float]:
    output = subprocess.check_output([sys.executable, "-c", TRIAL, kind, path], cwd=version)
    return json.loads(output.splitlines()[-1])


def compare(released: Path, kind: str, small: dict[str, Path], large: dict[str, Path]) -> None:
    for name, path in small.items():
        turns = [[measured(version, kind, path) for version in (released, ROOT)] for _ in range(3)]
        before, now = (min(turn[side]["seconds"] for turn in turns) for side in (0, 1))
        report(f"{kind}, {name}, speed relative to {RELEASE} ({now:.3f} s against {before:.3f})", before / now, least=1)
        peak = measured(ROOT, kind, large[name])["peak_mb"]
        growth = peak / turns[0][1]["peak_mb"]
        report(f"{kind}, {name}, memory at ten times the size ({peak:.0f} MB)", growth, most=1.2)


def main(kinds: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        archive = subprocess.check_output(["git", "archive", RELEASE, "workloads"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for kind in kinds:
            if kind == "prepare":
                compare(folder, kind, write_novels(folder / "one", 1), write_novels(folder / "ten", 10))
            else:
                compare(folder, kind, write(folder / "a", kind, ROWS[kind]), write(folder / "b", kind, 10 * ROWS[kind]))


if __name__ == "__main__":
    main(sys.argv[1:] or [*ROWS, "prepare"])
