"""Variables, parameters and tokens in a stack file."""

import json
import random
import string
import subprocess

import pytest

from tests.support.stacks import stack
from tpustack.deploy.requests import prepare
from tpustack.record import job_variables
from tpustack.spec import tokens
from tpustack.spec.problems import BadInput, Problems

HF, HEX = "hf_" + "MadeUp" * 6, "0123456789abcdef" * 2 + "01234567"


def refusal(read, *lines, job="run: echo"):
    with pytest.raises(BadInput) as refused:
        prepare(read(stack(*lines, job=job)), None, print)
    return str(refused.value) + json.dumps([each.as_json() for each in getattr(refused.value, "problems", [])])


def test_each_plain_parameter_has_a_variable_unless_two_would_share_it():
    params = {"lr": 1e-4, "model": {"drop-out": 0, "tied": True}, "name": "a b", "none": None, "n": 1, "N": 2, "l": [1]}
    assert job_variables.of_params(params) == {
        "PARAM_LR": "0.0001",
        "PARAM_MODEL_DROP_OUT": "0",
        "PARAM_MODEL_TIED": "true",
        "PARAM_NAME": "a b",
        "PARAM_NONE": "null",
    }


@pytest.mark.parametrize(
    ("run", "code", "unread"),
    [
        ("python train.py", "PARAMS = {'lr': 0.1}", ["sweep.lr", "sweep.net.depth"]),
        ("python train.py --lr $PARAM_LR", "", ["sweep.net.depth"]),
        ("python train.py --lr ${PARAM_LR}", "os.getenv('PARAM_NET_DEPTH')", []),
        ("python train.py", 'json.loads(os.environ["PARAMS"])', []),
        ("python train.py", 'os.environ[f"PARAM_{name}"]', []),
        ("export PARAMS; python train.py", "", []),
        ("python train.py $PARAM_LR $PARAM_NET_DEPTH $PARAM_RL ${PARAM_OTHER:-1}", "", ["run"]),
    ],
)
def test_a_sweep_is_refused_for_each_name_that_nothing_reads(read, tmp_path, run, code, unread):
    (tmp_path / "train.py").write_text(code)
    (tmp_path / "README.md").write_text("It could read $PARAMS.")
    found = read(stack("workdir: .", "sweep: {lr: [1, 2], net.depth: [1, 2], one: [1]}", job=f"run: {run}"))
    try:
        prepare(found, None, print)
        refused = []
    except Problems as error:
        refused = [each.key for each in error.problems]
    assert refused == unread


@pytest.mark.parametrize("value", ["${MODEL_DIR}/out", '$MODEL_DIR/"a b"', "$HOME/`x`", "lib:$OUT", "$PARAM_LR"])
def test_a_value_in_env_that_names_a_variable_is_refused_with_a_line_that_works(read, value):
    said = refusal(read, "params: {lr: 1}", f"env: {{OUT: {json.dumps(value)}}}")
    line = said.partition("start `run` with: ")[2].partition('[{"key"')[0]
    known = {"MODEL_DIR": "/m", "HOME": "/h", "OUT": "o", "PARAM_LR": "1"}
    printed = subprocess.check_output(["/bin/bash", "-c", f'{line}; printf %s "$OUT"'], env=known, text=True)
    assert printed == string.Template(value).substitute(known)


@pytest.mark.parametrize("name", ["MODEL_DIR", "CHECKPOINT_URL", "SLICE_ID", "PARAM_LR"])
def test_a_variable_of_the_job_cannot_be_set(read, name):
    assert f"export {name}=x" in refusal(read, "sweep: {lr: [1]}", f"env: {{{name}: x}}")


def test_a_parameter_is_not_expanded_either(read):
    assert "`params` is not expanded" in refusal(read, "params: {out: $MODEL_DIR/a}", job="run: cp a $PARAM_OUT")


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        (f"env: {{A: {HF}}}", HF),
        (f"env: {{WANDB_API_KEY: '{HEX}'}}", HEX),
        ("env: {HF_TOKEN: made-up-made-up}", "made-up"),
        ("env: {DB: 'postgres://ada:made-up@db.example.org/x'}", "made-up"),
        (f"params: {{hub: {{token: '{HEX}'}}}}", HEX),
        ("params: {password: Made-up-1}", "Made-up"),
        (f"sweep: {{a: [{HF}, b]}}", HF),
        (f"setup: wandb login {HEX}", HEX),
        (f"setup: python a.py --api-key={HEX}", HEX),
        (f"rehearsal: {{run: 'A={HF} python a.py'}}", HF),
        (f"stages: {{a: {{env: {{A: {HF}}}}}}}", HF),
        # These are refused for another reason, and the message shows the value.
        (f"setup: echo {'x' * 60} {HF} 'open", HF[:12]),
        (f"env: {{WANDB_API_KEY: '{HEX}', a-b: c}}", HEX[:12]),
        (f"env: {{{HF}}}", HF),
        (f"secrets: {{A: {HF}}}", HF),
        ("git: 'https://ada:made-up@example.org/r.git'", "made-up"),
        ("git: 'ssh://ada:made-up@example.org/r.git'", "made-up"),
        ("git: 'https://made-up@example.org/r.git'", "made-up"),
        ("data: 'https://ada:made/up@example.org/a'", "made/up"),
        ("data: 'http://example.org/a?signature=made-up'", "made-up"),
        ("data: 'http://127.0.0.1:9/a?signature=made-up'", "made-up"),
    ],
)
def test_a_token_is_refused_and_never_repeated(read, line, secret):
    assert secret not in refusal(read, line)


def test_what_only_resembles_a_token_is_accepted(read):
    params = {
        "pad_token": "<|endoftext|>",
        "extra_token": "reserved_special_token_10",
        "use_auth_token": True,
        "revision": HEX,
        "tool": "hf_checkpoint_converter_for_llama3",
        "name": "task-with-a-long-name-2024",
        "password": "/run/password",
    }
    run = 'git clone "https://ada:${GH_TOKEN}@example.org/r"; a --token "$T" --price 5$; PASSWORD=$(cat f) b'
    assert read(stack(f"params: {json.dumps(params)}", "env: {P: $5, Q: $ORIGIN}", job=f"run: {json.dumps(run)}")).runs


@pytest.mark.parametrize("seed", range(20))
def test_a_url_is_shown_without_its_password_and_query(seed):
    choose = random.Random(seed)
    password, query = ("".join(choose.choices(string.ascii_letters + "@:%!&=/#", k=12)) for _ in "ab")
    for url, shown in (
        (f"https://ada:{password}@example.org/a", "https://example.org/a"),
        (f"https://example.org:8443/a?{query}", "https://example.org:8443/a?..."),
        ("git+ssh://git@example.org/a@main",) * 2,
    ):
        assert tokens.hidden(f"see {url} now") == f"see {shown} now"
