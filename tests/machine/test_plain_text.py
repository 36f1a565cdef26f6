"""A job's output is text: it cannot steer a terminal, and a colour code cannot bring a secret past the mask."""

import re
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from tpustack.agent.report import log
from tpustack.formatting import plain_line, plain_text

SECRET = "hf_SeCrEt1234567890"
CODES = ["\x1b[0m", "\x1b[38;5;196m", "\x1b[2J", "\x1b[?25l", "\x1b]0;TITLE\x07", "\x1b]8;;url\x1b\\", "\x1b(B", "\x07"]
JOB = r"""
printf 'before \033[31mred \033]0;TITLE\007<{%%fg 1%%}>after\n'
printf 'token %s\033[0m%s\n' "${TOKEN:0:8}" "${TOKEN:8}"
echo '{"step": 1, "\u001b]0;TITLE\u0007\u001b[31mloss": 1}' >> "$MODEL_DIR/metrics.jsonl"
echo '{"\u001b[31mk": "\u001b]0;TITLE\u0007v"}' > "$MODEL_DIR/result.json"
exit 3"""


def logged(chunks):
    parts = {}
    kept = log.Log(SimpleNamespace(store=SimpleNamespace(write=parts.__setitem__), log=str))
    kept.hide(SECRET)
    for chunk in chunks:
        kept.feed(chunk)
    kept.end_line()
    kept.flush()
    return b"".join(parts.values()).decode()


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(1, len(SECRET) - 1), st.sampled_from(CODES), st.integers(0, 40), st.sampled_from([0, 1]))
def test_a_secret_is_masked_wherever_a_code_and_a_read_split_it(place, code, cut, long_lines):
    start = b"x" * long_lines * log.LINE_BYTES
    output = f"{SECRET[:place]}{code}{SECRET[place:]} end".encode()
    assert logged([start + output[:cut], output[cut:]]).replace("\n", "") == f"{start.decode()}[secret] end"


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*CODES, "\x1b", "\x9b", "[", "]", "<{", "%", "a", "\n", "精"])))
def test_no_control_character_survives(pieces):
    text = "".join(pieces)
    assert plain_text(text).replace("\n", "").isprintable()
    assert plain_line(text).isprintable()
    assert "<{%" not in plain_line(text)


def test_no_command_shows_a_jobs_escape_codes_or_its_secret(deployed):
    deployed.env["TOKEN"] = SECRET
    deployed.write(run=JOB, secrets={"TOKEN": "a-token"})
    shown = [deployed.up(status=None), deployed.cli("wait", status=1).text, deployed.cli("logs").text]
    for text in shown:
        assert "before red" in text
        assert "fg 1%}>after" in text
        assert "token [secret]" in text
        assert not re.search(r"[\x00-\x08\x1b]|TITLE|SeCrE", text)
