"""Which files and rows are for training, and which for evaluation. One rule serves every format and workload."""

import fnmatch
import hashlib
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from .checks import invalid
from .files import File, bad_data, some_names
from .text.lines import plain_name
from .text.options import DataOptions, paste

EVALUATED_BY_NAME = "for evaluation and not for training, because of a word such as dev, val or eval in the path"

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SPLIT = re.compile(
    r"(?:(?P<train>train|training)|(?P<dev>dev|devel|newsdev|val|valid|validation|eval|evaluation|heldout|holdout)"
    r"|(?P<test>test[ab]?|testing|tst|devtest|newstest))(?:set|data)?"
)
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|notice|copying|vocab|\w*sums)(\..*)?|metrics\.jsonl|.*\.(ya?ml|py|sh|log|safetensors|model|vocab)"
    r"|(\w*(config|info|infos|_map|_dict|_tokens)|tokenizer|state|result|index|model|modules|hparams|meta(data)?)\.json"
)
_TEXT_SUFFIXES = (".txt", ".md", ".tsv", ".csv", ".json", ".jsonl", ".parquet")
_SHARD = re.compile(r"(.*?)(\d+)-of-(\d+)[^/]*")


def split_of(file: File) -> str:
    """`train`, `dev` or `test`. All of eval/ is `dev`. Elsewhere, the last such word in the path decides."""
    if file.split or file.path.lower().startswith("eval/"):
        return file.split or "dev"
    named = (_SPLIT.fullmatch(word.lower()) for word in reversed(_WORDS.findall(file.path)))
    return next((str(match.lastgroup) for match in named if match), "train")


def is_data(file: File) -> bool:
    """Not a README, a licence, a vocabulary, code, or the settings of a model or a data set."""
    return not _NOT_DATA.fullmatch(plain_name(file.name))


def without_ignored(files: Sequence[File], options: DataOptions) -> list[File]:
    def is_ignored(file: File) -> bool:
        return any(fnmatch.fnmatch(name, glob) for glob in options.ignore_files for name in (file.path, file.name))

    return [file for file in files if not is_ignored(file)]


def not_read_notes(files: Sequence[File]) -> list[str]:
    """For `check`, about the files from which no rows come."""
    by_reason = defaultdict[str, list[File]](list)
    for file in files:
        if not file.name.lower().startswith(("vocab", "tokenizer")):
            by_reason[_why_not_read(file)].append(file)
    return [f"{some_names(unread)}: not read, because {reason}" for reason, unread in by_reason.items()]


def _why_not_read(file: File) -> str:
    if not is_data(file):
        return "such a name is usual for notes, code or settings"
    return (
        "a word such as test is in the path" if split_of(file) == "test" else "the task takes its rows from other files"
    )


def refuse_passed_over(unused: Sequence[File], reason: str, options: DataOptions) -> None:
    """Only test files may go unread."""
    files = [file for file in unused if split_of(file) != "test"]
    if files and not options.earlier_rules:
        endings = sorted({f"*.{file.name.rpartition('.')[2]}" for file in files})
        ignored = paste(ignore_files=[*options.ignore_files, *(endings if files[6:] else (f.path for f in files))])
        message = f"has {some_names(files)}, which would not be read, because {reason}."
        raise invalid("data", None, f"{message} Convert or remove them, or set {ignored}.")


def text_beside_records(files: Sequence[File]) -> list[str]:
    """Only a warning, because a data folder often keeps the text that its records were made from."""
    text = [file for file in files if is_data(file) and split_of(file) == "train"]
    text = [file for file in text if plain_name(file.name).endswith(_TEXT_SUFFIXES)]
    advice = "To train on it, give the text without the records."
    return [f"Training reads only the records, and not {some_names(text)}. {advice}"] if text else []


def refuse_missing_shards(used: Iterable[File], present: Iterable[File], options: DataOptions) -> None:
    """Every numbered set of which a file is used, such as train-00003-of-00100, must be complete."""
    numbers = defaultdict[tuple[str, int], set[int]](set)
    for match in filter(None, (_SHARD.fullmatch(file.path) for file in present)):
        numbers[match[1], int(match[3])].add(int(match[2]))
    for match in filter(None, (_SHARD.fullmatch(file.path) for file in used)):
        found, count = numbers[match[1], int(match[3])], int(match[3])
        if len(found) < count and not options.allow_missing_shards:
            message = f"has only {len(found):,} of its {count:,} shards, and lacks {_missing_shards(match, found)}."
            advice = f"Copy the others, or set {paste(allow_missing_shards=True)}."
            raise bad_data(f"{match[1]}*-of-{match[3]}", f"{message} {advice}")


def _missing_shards(example: re.Match[str], found: set[int]) -> str:
    """The first few names. The numbers begin at 0, unless there is one as high as the count."""
    prefix, number, count = example.groups()
    start, digits = int(int(count) in found), len(number) if number.startswith("0") else 0
    missing = itertools.filterfalse(found.__contains__, range(start, start + int(count)))
    names = [f"{prefix}{str(each).zfill(digits)}-of-{count}" for each in itertools.islice(missing, 6)]
    return ", ".join(names) + (" and more" if len(found) + len(names) < int(count) else "")


def text_hash(*texts: str) -> int:
    """64 bits, which are the same for texts that differ only in case or in spaces."""
    plain = " ".join(" \0 ".join(texts).lower().split())
    return int.from_bytes(hashlib.blake2b(plain.encode(), digest_size=8).digest())


def held_out_hashes(hashes: Iterable[int], share: float, most: int) -> set[int]:
    """The smallest hashes, which cover `share` of the rows but about `most` at the most. Equal texts stay together."""
    rows, total, bound = Counter[int](), 0, 2**64
    for each in hashes:
        total += 1
        if each <= bound:
            rows[each] += 1
        if len(rows) > 2 * most:
            rows = Counter(dict(sorted(rows.items())[: most + 1]))
            bound = max(rows)
    if len(rows) < 2:
        raise invalid("data", None, "has only one distinct text, so none can be held out to evaluate on. Add rows.")
    chosen, wanted = set(), min(most, max(1, round(share * total)))
    for each in sorted(rows)[:-1]:
        if wanted > 0:
            chosen.add(each)
            wanted -= rows[each]
    return chosen


def overlap_warnings(left_out: int, kept: int) -> list[str]:
    """About the training rows that are left out because the evaluation has their text."""
    if not kept and left_out:
        raise invalid("data", None, "has nothing to train on, as all of it is also in the evaluation. Add other rows.")
    sentence = f"{left_out:,} of {left_out + kept:,} training rows are also in the evaluation, so they are left out."
    return [sentence] if left_out > kept / 100 else []
