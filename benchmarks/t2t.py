"""The Transformer's quality and speed on real data, each figure beside its target.

    .venv/jobs/bin/python -m benchmarks.t2t [speed] [tiny] [bleu] [classify] [--work DIR]

Each part runs the workload as a job would. With `--work`, an interrupted part resumes from its checkpoint.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sacrebleu import corpus_bleu

from benchmarks.figures import report
from benchmarks.workload_runs import SHARED, run
from workloads.text.lines import read_lines

ORIGINAL_TOKENS_PER_SECOND = 2320  # on two Xeon cores
NO_INNER_DROPOUT = {"attention_dropout": 0, "relu_dropout": 0}


def train(folder: Path, files: list[Path], params: Mapping[str, Any]) -> dict[str, Any]:
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for file in files:
        if not (link := folder / "data" / file.name).exists():
            link.symlink_to(file.resolve(strict=True))
    params = {"hparams_set": "transformer_tiny", "random_seed": 1, "save_checkpoints_secs": 30, **params}
    return run("t2t", params, folder / "data", folder / "model")


def warm_up_then_decay(peak: float, warmup: int, decay: int) -> dict[str, Any]:
    return {
        "learning_rate_schedule": "constant*linear_warmup*linear_decay",
        "learning_rate_constant": peak,
        "learning_rate_warmup_steps": warmup,
        "learning_rate_decay_steps": decay,
    }


def multi30k() -> list[Path]:
    return [SHARED / f"data/multi30k/{split}.{language}.gz" for split in ("train", "val") for language in ("en", "de")]


def tiny_run(folder: Path, **changes: Any) -> dict[str, Any]:
    """The original's run, with its vocabulary, so that a token is the same thing."""
    oracle = SHARED / "oracles/t2t/tiny_run"
    original = json.loads((oracle / "result.json").read_text())
    params = {name: original[name] for name in ("model", "hparams_set", "hparams", "train_steps", "random_seed")}
    params |= {"source": "en", "target": "de", "log_step_count_steps": 10, "beam_size": 1}
    return train(folder, [*multi30k(), *oracle.glob("vocab.*")], params | changes)


def tiny(folder: Path) -> None:
    result = tiny_run(folder)
    report("tiny_run: nats a token (the original: 3.571)", result["nats_per_token"], most=3.65)
    report("tiny_run: token accuracy (the original: 0.408)", result["accuracy"])
    report("tiny_run: padding", result["padding"], most=0.15)


def speed(folder: Path) -> None:
    """Every step has the same shape, so the start of the run shows its rate."""
    result = tiny_run(folder, train_steps=160, eval_steps=0)
    logged = map(json.loads, (folder / "model/metrics.jsonl").read_text().splitlines())
    steps_per_second = statistics.harmonic_mean(line["steps_per_second"] for line in logged if 20 < line["step"] <= 150)
    tokens_per_second = steps_per_second * result["predictions_per_step"]
    report("tiny_run: target tokens a second, steps 21-150", tokens_per_second, least=2 * ORIGINAL_TOKENS_PER_SECOND)


def bleu(folder: Path) -> None:
    """From plain files to a pulled model's translation of text that the run never saw."""
    hparams = {"batch_size": 1024, "max_length": 64, "layer_prepostprocess_dropout": 0.05, **NO_INNER_DROPOUT}
    hparams |= warm_up_then_decay(0.003, 200, 600)
    params = {"source": "en", "target": "de", "approx_vocab_size": 4096, "train_steps": 1800, "hparams": hparams}
    result = train(folder, multi30k(), params | {"local_eval_frequency": 600})
    test = SHARED / "data/multi30k/test_2016_flickr"
    command = [sys.executable, "-m", "workloads.t2t.decode", str(folder / "model"), f"{test}.en.gz"]
    translations = subprocess.check_output(command, encoding="utf-8").splitlines()
    score = corpus_bleu(translations, [list(read_lines(f"{test}.de.gz"))]).score
    report("Multi30k en-de: BLEU on val", result["bleu"])
    report("Multi30k en-de: BLEU on test 2016", score, least=20)


def classify(folder: Path) -> None:
    hparams = {"batch_size": 1024, "max_length": 128, "num_hidden_layers": 1, "layer_prepostprocess_dropout": 0.3}
    hparams |= {"hidden_size": 64, "filter_size": 64, "num_heads": 2, **NO_INNER_DROPOUT}
    hparams |= warm_up_then_decay(0.004, 30, 300)
    params = {"model": "transformer_encoder", "approx_vocab_size": 8192, "train_steps": 400, "hparams": hparams}
    result = train(folder, [SHARED / f"data/sentiment/sst2.{split}.tsv.gz" for split in ("train", "dev")], params)
    report("SST-2: accuracy on dev", result["accuracy"], least=0.7)


def main() -> None:
    parts = {part.__name__: part for part in (speed, tiny, bleu, classify)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--work", type=Path)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.parts or parts:
            parts[name]((arguments.work or Path(scratch)) / name)


if __name__ == "__main__":
    main()
