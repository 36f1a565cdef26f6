"""Checks the inputs that are on this computer, before a machine is rented."""

import itertools
from collections.abc import Sequence

from ..checks import DataReport
from ..files import File, some_names
from ..records import tfrecord
from ..text.labels import listed
from ..text.lines import CHECK_BYTES, files_to_peek_at, text_bytes
from . import hparams, shards, sources
from .hparams_sets import SETS
from .settings import Params
from .shards import Shards
from .text_files import Texts

PREVIEW_BYTES = 30 << 20
_FIRST_EXAMPLES = 1000


def inspect(params: Params, files: Sequence[File], devices: int | None = None) -> DataReport:
    """A preview reads little. `check` gives the number of `devices`, and reads the data as the job will."""
    if sources.is_sample(files):
        return DataReport()
    source = sources.find(params, files)
    if isinstance(source, Texts):
        if params.vocab_filename:
            shards.named_vocabulary(params.vocab_filename, files)
        return _text(source, CHECK_BYTES if devices else PREVIEW_BYTES)
    everything = [*source.dev, *source.train]
    if devices and params.hparams_set in SETS and sum(file.size for file in everything) <= CHECK_BYTES:
        return _all_records(params, source, devices)
    for file, total in zip(everything, itertools.accumulate(file.size for file in everything), strict=True):
        if total <= PREVIEW_BYTES:
            tfrecord.check_whole(file.location)
        else:
            tfrecord.peek(file.location)
    return DataReport([f"{source.problem}: only the first records of its {len(everything):,} shards were read"])


def _text(texts: Texts, most_bytes: int) -> DataReport:
    groups = [*texts.train, *texts.dev]
    if sum(map(text_bytes, groups)) <= most_bytes:
        summary = sources.summarise(texts)
        report = DataReport(summary.notes, summary.warnings)
    else:
        chosen = set(files_to_peek_at([group[0] for group in groups]))
        for group in groups:
            if group[0] in chosen:
                list(itertools.islice(texts.samples([group]), _FIRST_EXAMPLES))
        report = DataReport([f"only the first {_FIRST_EXAMPLES:,} examples of {len(chosen):,} file(s) were read"])
    if texts.unused:
        report.notes.append(f"not used: {some_names(texts.unused)}")
    return report


def _all_records(params: Params, source: Shards, devices: int) -> DataReport:
    from . import dataset  # NumPy would slow down a preview

    h = hparams.resolve(SETS[params.hparams_set], dict(params.hparams))
    data = dataset.load(source, h, devices, params.eval_steps)
    classes = [f"{len(data.classes):,} classes: {listed(data.classes)}"] if data.classes else []
    return DataReport([f"{source.problem}: {data.train.records:,} training records for {source.task}", *classes])
