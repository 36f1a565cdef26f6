"""Reads the same rows from text, JSONL and Parquet, as labelled rows and as a corpus (Linux).

    .venv/jobs/bin/python -m benchmarks.formats

Each trial is its own process. Its time is the CPU time of the best of three passes, after the libraries are loaded.
"""

import gzip
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from benchmarks.figures import report
from benchmarks.workload_runs import SHARED
from workloads.text import structured
from workloads.text.labelled import Table
from workloads.text.layout import TableOptions

ROWS = {"rows": 50_000, "corpus": 5000}
DOCUMENT_LINES = 40


def write(stem: Path, kind: str, count: int) -> dict[str, Path]:
    """SST-2's sentences, numbered so that Parquet cannot store them as a dictionary."""
    import pyarrow.parquet

    lines = gzip.decompress((SHARED / "data/sentiment/sst2.train.tsv.gz").read_bytes()).decode().splitlines()
    sentences, random = [line.partition("\t")[2] for line in lines], Random(0)
    length = DOCUMENT_LINES if kind == "corpus" else 1
    texts = ["\n".join(random.choices(sentences, k=length)) + f" {number}" for number in range(count)]
    rows = [{"label": number % 2, "text": text} for number, text in enumerate(texts)]
    paths = {name: stem.with_suffix(f".{name}") for name in ("txt", "jsonl", "parquet")}
    form = "{text}\n\n" if kind == "corpus" else "{label}\t{text}\n"
    paths["txt"].write_text("".join(form.format(**row) for row in rows))
    paths["jsonl"].write_text("".join(json.dumps(row) + "\n" for row in rows))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), paths["parquet"])
    return paths


def trial(kind: str, path: str, passes: int) -> dict[str, float]:
    import pyarrow.json
    import pyarrow.parquet  # noqa: F401

    seconds = []
    for _ in range(passes):
        started = time.process_time()
        count = sum(1 for _ in (Table(path, TableOptions()) if kind == "rows" else structured.read_text(path, ())))
        seconds.append(time.process_time() - started)
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return {"rate": count / min(seconds), "peak_mb": int(peak) / 1024}


def measured(kind: str, path: Path, passes: int) -> dict[str, float]:
    return json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.formats", kind, path, str(passes)]))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for kind, count in ROWS.items():
            small = {name: measured(kind, path, 3) for name, path in write(Path(folder, "a"), kind, count).items()}
            large = write(Path(folder, "b"), kind, 10 * count)
            for name in ("jsonl", "parquet"):
                rates = f"{small[name]['rate']:,.0f} against {small['txt']['rate']:,.0f} a second"
                report(
                    f"{kind}, {name} relative to text ({rates})", small[name]["rate"] / small["txt"]["rate"], least=1
                )
                before, after = small[name]["peak_mb"], measured(kind, large[name], 1)["peak_mb"]
                report(f"{kind}, {name}, memory at ten times the size ({after:.0f} MB)", after / before, most=1.2)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(trial(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
    else:
        main()
