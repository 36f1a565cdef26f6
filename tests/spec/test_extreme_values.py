"""Stack files that are valid YAML, but far from what anyone means."""

import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML
from typer.testing import CliRunner

from tpustack.cli.main import app
from tpustack.spec.loading import load
from tpustack.spec.parsing import sizes, stackfile
from tpustack.spec.parsing.values import typed
from tpustack.spec.problems import BadInput
from tpustack.spec.warnings import stack_warnings

HEAD = "config:\n  gcp:project: a-project\n  gcp:zone: us-east1-d\n"
THOUSAND = str(list(range(1000)))
REFUSED = {
    "deep list": ("params: {a: " + "[" * 300 + "]" * 300 + "}", "nested too deeply"),
    "deep map": ("params: " + "{a: " * 200 + "1" + "}" * 200, "nested too deeply"),
    "aliases": ("params: {a: &a " + "x" * 50_000 + ", b: [" + "*a," * 100 + "]}", "1,000,000 characters"),
    "variable": ("env: {BIG: " + "x" * 140_000 + "}", "env.BIG: takes 140,004 bytes"),
    "params as JSON": ("params: {big: " + "я" * 25_000 + "}", "params: takes 150,0"),
    "swept value": ("sweep: {a: [1, " + "x" * 140_000 + "]}", "params: takes 140,0"),
    "script": ("setup: echo " + "x" * 140_000, "setup: takes 140,005 bytes"),
    "settings": ("k: a" + "".join(f"\n  k{i}: a" for i in range(300)), "has 305 settings"),
    "swept names": (f"sweep: {{s: {THOUSAND}, " + "".join(f"k{i}: [1], " for i in range(300)) + "}", "301 names"),
    "dots": ("sweep:\n    ? " + ".".join("a" * 5000) + "\n    : [1, 2]", "over 20 dots"),
    "duration": ("maxDuration: " + "1" * 100_000, "has no unit"),
    "merge of text": ("params: {<<: text}", "<< merges maps"),
}


def read(folder, line, accelerator="v5e-4", encoding="utf-8"):
    path = folder / "Pulumi.x.yaml"
    path.write_text(f"{HEAD}  accelerator: {accelerator}\n  run: echo\n  {line}\n", encoding)
    return load(stackfile.read_file(path, folder))


@pytest.mark.parametrize("name", REFUSED)
def test_an_extreme_value_gets_a_short_refusal(tmp_path, name):
    line, expected = REFUSED[name]
    with pytest.raises(BadInput, match=expected) as refusal:
        read(tmp_path, line)
    assert len(str(refusal.value)) < 600
    assert len(CliRunner().invoke(app, ["check", "--json", str(tmp_path / "Pulumi.x.yaml")]).stdout) < 2000


def test_the_longest_variable_that_is_accepted_reaches_a_program(tmp_path):
    value = "x" * (sizes.LONGEST - len("BIG="))
    subprocess.run(["/bin/sh", "-c", ":"], env=read(tmp_path, f"env: {{BIG: {value}}}").settings.env, check=True)
    with pytest.raises(BadInput):
        read(tmp_path, f"env: {{BIG: {value}x}}")


def test_long_text_that_starts_like_numbers_is_swept_as_text(tmp_path):
    texts = ["1" * 50_000 + "x", "11111 " * 30 + "x"]
    assert read(tmp_path, f"sweep: {{a: [{', '.join(texts)}]}}").settings.sweep == {"a": tuple(texts)}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_changes_nothing(tmp_path, encoding):
    assert read(tmp_path, "params: {a: ü}", encoding=encoding).settings.params == {"a": "ü"}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(st.sampled_from("abcd"), st.integers(0, 9)), min_size=2, max_size=4))
def test_merges_agree_with_a_yaml_library(maps):
    *merged, own = maps
    anchors = "".join(f"m{i}: &m{i} {json.dumps(each)}\n" for i, each in enumerate(merged))
    entries = [f"<<: [{', '.join(f'*m{i}' for i in range(len(merged)))}]", *(f"{k}: {v}" for k, v in own.items())]
    source = f"{anchors}all: {{{', '.join(entries)}}}"
    assert typed(stackfile.parse_yaml(source, "x")) == YAML(typ="safe", pure=True).load(source)


@pytest.mark.parametrize(
    ("accelerator", "line", "expected"),
    [
        ("v6e-8", "runtimeVersion: tpu-ubuntu2204-base", "v2-alpha-tpuv6e"),
        ("v5e-8", "runtimeVersion: tpu-vm-tf-2.13.0", "v2-alpha-tpuv5-lite"),
        ("v6e-8", "tfVersion: 2.16.1", "older than v6e"),
        ("v6e-8", "framework: tensorflow", "does not start on v6e"),
        ("v6e-8", "runtimeVersion: v2-alpha-tpuv6e", None),
        ("v6e-8", "runtimeVersion: next-years-runtime", None),
    ],
)
def test_a_runtime_that_does_not_suit_the_tpu_gets_a_warning(tmp_path, accelerator, line, expected):
    found = [each for each in stack_warnings(read(tmp_path, line, accelerator)) if "Google lists" not in each]
    assert [expected in each for each in found] == ([True] if expected else [])
