"""The manual and the messages use the words that people search for."""

import re
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
PATTERNS = ("README.md", "docs/*.md", "components/*.py", "tpustack/**/*.py", "workloads/**/*.py", "examples/*.yaml")
INSTEAD = {
    r"mend(s|ed|ing)?": "fix",
    r"(is|are|a) sound": "valid",
    r"dear(er|est)": "more expensive",
    r"of ours": "created by tpustack",
    r"(laid|lays?) over": "overrides",
    r"gives? way to": "is overridden by",
    r"carr(y|ies|ied) on": "resume, or continue",
    r"in a circle": "in a loop",
    r"afresh": "from the beginning",
}


def private_words(text):
    text = " ".join(text.split())
    found = ((re.search(rf"(?i)\b{pattern}\b", text), standard) for pattern, standard in INSTEAD.items())
    return [f"'{match[0]}': write '{standard}'" for match, standard in found if match]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_no_private_word_is_used(pattern):
    paths = list(CHECKOUT.glob(pattern))
    found = {str(path.relative_to(CHECKOUT)): private_words(path.read_text()) for path in paths}
    assert found
    assert {path: words for path, words in found.items() if words} == {}


def test_a_private_word_is_noticed_across_lines_but_not_inside_another_word():
    assert len(private_words("Mend it, then carry\non.")) == 2
    assert not private_words("We recommend an amendment.")
