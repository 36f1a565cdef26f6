"""Commands in `run` that fail the second time. After a preemption, the job finds its earlier files in place."""

import re
from collections.abc import Iterator

_ONCE = {  # each command, the options that make it safe, and the advice
    r"git\s+clone": ("", "Move it to `setup`."),
    r"git\s+apply": ("", "Move it to `setup`."),
    r"mkdir": (r"-\w*p|--parents", "Add `-p`."),
    r"ln": (r"-\w*f|--force", "Use `ln -sfn`."),
    r"unzip": (r"-\w*[onplt]", "Add `-o`, or move it to `setup`."),
}
_NOT_KEPT = re.compile(r"""\s["']?(/|~|\$\{?(HOME|TMPDIR|DATA_DIR)\b)\S*\s*$|\$\{?ATTEMPT|\$\(""")
_GUARDED = re.compile(r"\|\||^\s*(\[|test\s)")


def warnings(run: str, outputs: tuple[str, ...] | None) -> Iterator[str]:
    """A command after a test or an `rm -r`, or within an `if`, is taken to be meant that way."""
    depth = 0
    for line in re.split(r"[\n;]", run.replace("\\\n", " ")):
        depth += bool(re.match(r"\s*(if|case)\s", line)) - bool(re.match(r"\s*(fi|esac)\b", line))
        for command in [] if depth > 0 or _GUARDED.search(line) else line.partition(" #")[0].split("&&"):
            if re.match(r"\s*rm\s+-\w*[rf]", command):
                return
            is_kept = not _NOT_KEPT.search(command) and (outputs != () or "MODEL_DIR" in command)
            for name, (safe, advice) in _ONCE.items():
                is_safe = safe and re.search(rf"\s({safe})", command)
                if is_kept and re.match(rf"\s*{name}\s", command) and not is_safe:
                    start = " ".join(re.findall(r"[a-z]+", command)[: 1 + name.startswith("git")])
                    yield f"`{start}` in `run` fails after a preemption, when its files are already there. {advice}"
