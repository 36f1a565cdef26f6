"""What `tpustack check` says about a built-in workload's data."""

import json

import pytest

pytestmark = pytest.mark.slow
FINETUNE = {"run": None, "workload": "electra", "params": {"task": "finetune", "from_scratch": True}}
ROWS = "text,label\n" + "".join(f"dull {number % 99},neg\ngood {number % 99},pos\n" for number in range(10_001))


def test_check_prints_the_columns_the_rows_and_the_classes(project):
    project.file("rows/train.csv", ROWS + ",pos\nodd film,Odd\nred film,\x1b[31mred\n")
    project.write(**FINETUNE, data="rows")
    printed = project.cli("check").out
    assert "train.csv: 20,004 rows; text in text; label in label; 1 blank row(s) skipped" in printed
    assert "4 classes: red, Odd, neg, pos" in printed
    assert "rows of up to 8 tokens; 0.0% of the tokens are cut" in printed


def test_check_finds_a_bad_row_at_the_end_of_a_file(project):
    project.file("rows/train.csv", ROWS + "last film,NaN\n")
    project.write(**FINETUNE, data="rows")
    answer = json.loads(project.cli("check", "--json", status=2).out)
    assert "line 20,004 has the label 'NaN'" in answer["problems"][0]["message"]


def test_check_says_which_inputs_it_did_not_read(project):
    project.write(**FINETUNE | {"params": {"task": "finetune"}}, data={"rows": "sample://authors"})
    assert "has no pretrained model" in project.cli("check", status=2).err
    project.write(
        **FINETUNE | {"params": {"task": "finetune"}}, data={"rows": "sample://authors", "pretrained": "gs://models/a"}
    )
    assert "gs://models/a: not read" in json.loads(project.cli("check", "--json").out)["read"][-1]
