"""Tensor2Tensor's `TranslateProblem`, whose subclasses list their files in `source_data_files`."""

import re
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..text.lines import read_lines
from .data import text_files
from .problem_classes import DatasetSplit, Sample, Text2TextProblem, maybe_download, text2text_txt_iterator

Source = Sequence[Any]
"""An archive's URL, then either (source file, target file) or ("tsv", source column, target column, pattern)."""


class TranslateProblem(Text2TextProblem):
    is_generate_per_split = True
    datatypes_to_clean: Sequence[str] | None = None

    def source_data_files(self, dataset_split: str) -> Sequence[Source]:
        raise NotImplementedError("a TranslateProblem must define source_data_files")

    def vocab_data_files(self) -> Sequence[Source]:
        return self.source_data_files(DatasetSplit.TRAIN)

    def generate_samples(
        self,
        data_dir: str,
        tmp_dir: str,
        dataset_split: str,
        custom_iterator: Callable[[str, str], Iterable[Sample]] = text2text_txt_iterator,
    ) -> Iterable[Sample]:
        is_train = dataset_split == DatasetSplit.TRAIN
        name = f"{self.dataset_filename()}-compiled-{'train' if is_train else 'dev'}"
        stem = compile_data(tmp_dir, self.source_data_files(dataset_split), name, self.datatypes_to_clean)
        return custom_iterator(f"{stem}.lang1", f"{stem}.lang2")

    def generate_text_for_vocab(self, data_dir: str, tmp_dir: str) -> Iterator[str]:
        if type(self).source_data_files is TranslateProblem.source_data_files:  # it has its own generate_samples
            yield from super().generate_text_for_vocab(data_dir, tmp_dir)
            return
        for url, names in self.vocab_data_files():
            if names[0] == "tsv":
                yield from (text for pair in _pairs(tmp_dir, url, names) for text in pair)
            else:
                yield from (line for name in names for line in _lines(_found(tmp_dir, url, name)[0]))


def compile_data(
    tmp_dir: str, datasets: Sequence[Source], filename: str, datatypes_to_clean: Sequence[str] | None = None
) -> str:
    """Join the sources into FILENAME.lang1 and FILENAME.lang2, without the pairs that have an empty side."""
    if datatypes_to_clean:
        raise ValueError("datatypes_to_clean is not supported. Remove it, and clean the files first")
    stem = Path(tmp_dir, filename)
    paths = Path(f"{stem}.lang1"), Path(f"{stem}.lang2")
    if all(map(Path.exists, paths)):  # they came with the data
        return str(stem)
    with paths[0].open("w", encoding="utf-8") as sources, paths[1].open("w", encoding="utf-8") as targets:
        for url, names in datasets:
            for source, target in filter(all, _pairs(tmp_dir, url, names)):
                print(source, file=sources)
                print(target, file=targets)
    return str(stem)


def _pairs(tmp_dir: str, url: str, names: Sequence[Any]) -> Iterator[tuple[str, str]]:
    if names[0] == "tmx":
        raise ValueError("TMX files are not supported. Convert them to two text files")
    if names[0] == "tsv":
        _, source, target, pattern = names
        rows = (line.split("\t") for path in _found(tmp_dir, url, pattern) for line in read_lines(path))
        yield from ((row[source].strip(), row[target].strip()) for row in rows if len(row) > max(source, target))
    else:
        first, second = (_found(tmp_dir, url, name)[0] for name in names)
        yield from ((pair.inputs[0], pair.target) for pair in text_files.parallel(str(first), str(second), _lines))


def _lines(path: str | Path) -> Iterator[str]:
    """Of WMT's SGML files, only the segments are text."""
    if not str(path).endswith(".sgm"):
        return read_lines(path)
    segments = (re.fullmatch(r"<seg[^>]*>(.*)</seg>", line.strip()) for line in read_lines(path))
    return (segment[1] for segment in segments if segment)


def _found(tmp_dir: str, url: str, pattern: str) -> list[Path]:
    """Files in the stack's data, or else in the archive, which is downloaded only if it is not in the data either."""
    folder = Path(tmp_dir)
    if url and not any(folder.glob(pattern)):
        archive = Path(maybe_download(tmp_dir, url.rpartition("/")[2], url))
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder)
        elif tarfile.is_tarfile(archive):
            _untar(archive, folder)
    if found := sorted(folder.glob(pattern)):
        return found
    raise FileNotFoundError(f"{pattern} is not in the stack's data" + (f" or in {url}" if url else ""))


def _untar(archive: Path, folder: Path) -> None:
    """Only into the folder, and a link as a copy. Debian 12's Python has no `filter` that would see to this."""
    with tarfile.open(archive) as tarred:
        for member in tarred:
            path = (folder / member.name.lstrip("/")).resolve()
            if not path.is_relative_to(folder.resolve()):
                raise ValueError(f"{archive.name} has the file {member.name}, which would lie outside its folder")
            if content := tarred.extractfile(member):
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
