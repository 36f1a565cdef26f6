"""The metrics of regression, of tagging, and of several labels for a row."""

from collections.abc import Iterator, Sequence

import numpy as np

Tags = Sequence[str]


def correlations(predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    return {"pearson": _pearson(predicted, true), "spearman": _pearson(_ranks(predicted), _ranks(true))}


def label_set_scores(predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """From booleans [rows, labels]. A row is accurate if all its labels are. `f1` is the micro average."""
    correct, found, wanted = (predicted & true).sum(0), predicted.sum(0), true.sum(0)
    return {
        "accuracy": float((predicted == true).all(1).mean()),
        "precision": float(correct.sum() / max(1, found.sum())),
        "recall": float(correct.sum() / max(1, wanted.sum())),
        "f1": float(2 * correct.sum() / max(1, found.sum() + wanted.sum())),
        "macro_f1": float(np.mean(2 * correct / np.maximum(1, found + wanted))),
    }


def entity_scores(predicted: Sequence[Tags], true: Sequence[Tags]) -> dict[str, float]:
    """An entity is correct if its type, its start and its end all are. This is the default mode of seqeval."""
    found, wanted = (
        {(number, *entity) for number, tags in enumerate(sentences) for entity in _entities(tags)}
        for sentences in (predicted, true)
    )
    correct = len(found & wanted)
    return {
        "precision": correct / max(1, len(found)),
        "recall": correct / max(1, len(wanted)),
        "f1": 2 * correct / max(1, len(found) + len(wanted)),
    }


def _entities(tags: Tags) -> Iterator[tuple[str, int, int]]:
    """The type, start and end of each entity, in the IOB1, IOB2 or IOBES scheme."""
    start = 0
    open_type: str | None = None
    for place, tag in enumerate([*tags, "O"]):
        prefix, _, kind = tag.partition("-")
        if open_type is not None and (prefix in "OBS" or kind != open_type):
            yield open_type, start, place
            open_type = None
        if prefix != "O" and open_type is None:
            start, open_type = place, kind
        if prefix in "ES":
            yield kind, start, place + 1
            open_type = None


def _pearson(first: np.ndarray, second: np.ndarray) -> float:
    """0 if either side is constant, because JSON has no NaN."""
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share their mean rank."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[places]
