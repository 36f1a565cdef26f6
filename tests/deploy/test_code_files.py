"""Which files are uploaded, by the real git, and what `check` says of them."""

import json
import random
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from tpustack.cli.main import app

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12345\n"
CRLF = "#!/bin/bash\r\nset -e\r\nfalse\r\n"


class Repository:
    def __init__(self, folder):
        self.top, self.stack = folder / "my repo", folder / "Pulumi.x.yaml"
        self.top.mkdir()
        self.git("init", "-q")

    def git(self, *arguments, within=""):
        return subprocess.run(["git", *arguments], cwd=self.top / within, check=True, capture_output=True, text=True)

    def write(self, files):
        for name, content in (files if isinstance(files, dict) else dict.fromkeys(files, "")).items():
            (self.top / name).parent.mkdir(parents=True, exist_ok=True)
            (self.top / name).write_bytes(content.encode())

    def shown(self, *flags, within="", **chosen):
        config = {"target": "local", "accelerator": "cpu", "workdir": f"my repo/{within}", "run": "true", **chosen}
        self.stack.write_text(json.dumps({"config": config}))
        return CliRunner().invoke(app, ["check", "--files", *flags, str(self.stack)], catch_exceptions=False).stdout

    def check(self, **chosen):
        return json.loads(self.shown("--json", **chosen))


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


def test_every_ignore_rule_of_git_counts_and_a_tracked_file_is_kept(repository):
    repository.write({".gitignore": ".env\ndata/\n", ".git/info/exclude": "notes.txt\n"})
    repository.write(
        f"code/{name}" for name in (".env", "notes.txt", "new.py", "data/reader.py", "data/rows", "gone.py")
    )
    repository.git("add", "-f", "code/data/reader.py", "code/gone.py")
    (repository.top / "code/gone.py").unlink()
    answer = repository.check(within="code")
    assert answer["files"] == ["data/reader.py", "new.py"]
    assert answer["leftOut"] == dict.fromkeys([".env", "data/rows", "notes.txt"], "git ignores it")


@pytest.mark.parametrize("seed", range(5))
def test_the_upload_is_what_git_would_add(repository, seed):
    chance = random.Random(seed)
    folders, rules = ["", "a/", "a/b/", "c/", "c/ü d/"], ["*.log", "!x.log", "b/", "/c", "x.*", "**/y.py", "!c/"]
    repository.write(folder + name for folder in folders for name in ("x.py", "y.py", "x.log", "y.log"))
    repository.git("add", chance.choice(folders) + "y.log")
    repository.write(
        {f"{folder}.gitignore": "\n".join(chance.sample(rules, 2)) for folder in chance.sample(folders, 3)}
    )
    files = repository.check()["files"]
    repository.git("add", ".")
    assert sorted(files) == sorted(repository.git("ls-files", "-z").stdout.split("\0")[:-1])


def test_a_tpustackignore_overrides_git_in_both_directions(repository):
    repository.write({".gitignore": "*.bin\nassets/\n", ".tpustackignore": "*.md\n.*ignore\n!vocab.bin\n!assets/\n"})
    repository.write(["a.md", "vocab.bin", "model.bin", "assets/a.png"])
    repository.git("add", "a.md")
    assert repository.check()["files"] == ["assets/a.png", "vocab.bin"]


def test_inner_repositories_and_linked_folders_are_listed_by_their_own_rules(repository):
    repository.write({"code/inner/.gitignore": "*.tmp\n.gitignore", "code/inner/a.py": "", "code/inner/a.tmp": ""})
    repository.write({"common/b.py": "", "common/b.log": "", ".gitignore": "*.log"})
    repository.git("init", "-q", within="code/inner")
    (repository.top / "code/linked").symlink_to("../common")
    assert repository.check(within="code")["files"] == ["inner/a.py", "linked/b.py"]


def test_a_workdir_that_its_repository_ignores_as_a_whole_is_still_uploaded(repository):
    repository.write({".gitignore": "*", "code/train.py": "", "code/.gitignore": ".*\n*.log", "code/a.log": ""})
    assert repository.check(within="code")["files"] == ["train.py"]


def test_the_list_shows_empty_folders_and_the_reason_for_each_omission(repository):
    repository.write({".gitignore": "build/", "train.py": "", "venv/pyvenv.cfg": "", "lab/conda-meta/history": ""})
    for name in ("logs", "build"):
        (repository.top / name).mkdir()
    (repository.top / "data").symlink_to("/no/such/folder")
    (repository.top / "itself").symlink_to("itself")
    shown = repository.shown()
    uploaded, left_out = shown.partition("Uploaded:")[2].split("Left out:")
    assert uploaded.split() == [".gitignore", "(6", "bytes)", "train.py", "(0", "bytes)", "logs/", "(empty)"]
    for line in (
        "build/: git ignores",
        "data: it is a link that leads",
        "lab/: it is a conda",
        "venv/: it is a virtual",
    ):
        assert line in left_out
    assert "These links lead nowhere, and are not uploaded: data, itself." in shown


def test_lfs_pointers_are_refused_until_they_are_ignored_and_lookalikes_are_not(repository):
    repository.write({"vocab.txt": LFS_POINTER, "short.txt": "x" * len(LFS_POINTER)})
    (problem,) = repository.check()["problems"]
    assert "content: vocab.txt. Run `git lfs pull`" in problem["message"]
    repository.write({".tpustackignore": "vocab.txt\n"})
    assert repository.check()["ok"]


KEY = json.dumps({"type": "service_account", "private_key": "-----BEGIN PRIVATE KEY-----" + "x" * 200})
CREDENTIALS = {
    **dict.fromkeys([".env", ".env.local", "distributed.env", ".envrc", "id_rsa", "token.txt", ".npmrc", ".boto"], "a"),
    **dict.fromkeys([".docker/config.json", ".kube/config", "a/.ssh/lab", "client_secret_1.json", "hub/token"], "a"),
    "a/lab-project.json": KEY,
    "deploy_key": "-----BEGIN OPENSSH PRIVATE KEY-----\nabc",
    "my_token_copy": "hf_" + "MadeUp" * 6 + "\n",
}
LOOKALIKES = {
    **dict.fromkeys([".env.example", "tokens.txt", "token.py", "secrets.py", "id_rsa.pub", "environment.txt"], "a"),
    "tokenizer_config.json": json.dumps({"pad_token": "<pad>", "note": "x" * 200}),
    "ca.pem": "-----BEGIN CERTIFICATE-----" + "x" * 200,
    "keys.py": KEY,
}


def test_credentials_are_left_out_of_code_and_data_and_listed(repository):
    for folder in ("code", "rows"):
        repository.write({f"{folder}/{name}": text for name, text in (CREDENTIALS | LOOKALIKES).items()})
    answer = repository.check(within="code", data="my repo/rows")
    assert set(answer["files"]) == set(LOOKALIKES)
    assert answer["summary"]["data"].startswith(f"{len(LOOKALIKES)} file(s)")
    assert set(answer["leftOut"]) == {*CREDENTIALS, *(f"DATA_DIR/{name}" for name in CREDENTIALS)}
    of_code, of_data = answer["warnings"]
    assert all(name in of_code and name in of_data for name in CREDENTIALS)
    assert "`tpustack secrets 'my repo/code/.env'`" in of_code


def test_a_job_that_would_miss_its_ignored_dotenv_is_given_the_command(repository):
    repository.write({".env": "A=1", ".gitignore": ".env", "pyproject.toml": "[tool.dotenv]"})
    (warning,) = repository.check()["warnings"]
    assert "`tpustack secrets 'my repo/.env'`" in warning
    assert repository.check(env={"A": "1"})["warnings"] == []


def test_only_a_line_with_its_own_name_brings_a_credential_back(repository):
    repository.write({"a/key.json": KEY, "b/key.json": KEY, "a/.env": "", "b/.env": ""})
    repository.write({".tpustackignore": "!a/\n!*.json\n!b/.env\r\n", ".gitignore": "!a/.env"})
    assert repository.check()["files"] == [".gitignore", ".tpustackignore", "b/.env"]


@pytest.fixture
def outside(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    for name in ("diary.txt", "token"):
        (folder / name).write_text("private")
    return folder


@pytest.mark.parametrize("in_git", [True, False])
def test_a_link_is_not_followed_out_of_the_project_or_to_an_ignored_file(repository, outside, in_git):
    repository.write(["a.py", "notes/private.txt", "sub/local.txt", "mine.txt", "id_rsa"])
    repository.write({".gitignore": "notes/\n.*ignore", "sub/.gitignore": "local.txt", ".tpustackignore": "mine.txt"})
    targets = {"far": outside, "diary": outside / "diary.txt", "n": "notes", "p": "notes/private.txt"}
    targets |= {"local": "sub/local.txt", "mine": "mine.txt", "renamed": "id_rsa", "fine.py": "a.py"}
    for name, target in targets.items():
        (repository.top / name).symlink_to(target)
    if not in_git:
        shutil.rmtree(repository.top / ".git")
    answer = repository.check()
    assert answer["files"] == ["a.py", "fine.py"]
    assert "not uploaded: diary, far, local and 3 more. To upload" in answer["warnings"][1]
    repository.write({".tpustackignore": "mine.txt\n!far\n!p"})
    assert repository.check()["files"] == ["a.py", "far/diary.txt", "fine.py", "p"]


def test_nothing_lets_a_link_out_of_a_fetched_repository(repository, outside):
    repository.write({"code/.tpustackignore": "!*\n!far", "common/a.py": ""})
    for name, target in {"far": outside, "near": "../common"}.items():
        (repository.top / "code" / name).symlink_to(target)
    repository.git("add", ".")
    repository.git("-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-m", "first")
    answer = repository.check(workdir=None, git={"url": "my repo", "subdir": "code"})
    assert "near/a.py" in answer["files"] and not any(name.startswith("far") for name in answer["files"])


def test_data_with_a_link_out_of_the_project_is_refused_until_the_link_is_named(repository, outside):
    repository.write(["rows/a.txt", "code/a.py"])
    (repository.top / "rows/more").symlink_to(outside)
    (problem,) = repository.check(within="code", data="my repo/rows")["problems"]
    assert "`!more` in" in problem["message"]
    repository.write({"rows/.tpustackignore": "!more"})
    answer = repository.check(within="code", data="my repo/rows")
    assert answer["summary"]["data"].startswith("2 file(s)") and list(answer["leftOut"]) == ["DATA_DIR/more/token"]


def test_an_empty_submodule_is_refused(repository):
    (repository.top / "third/sim").mkdir(parents=True)
    repository.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},third/sim")
    (problem,) = repository.check()["problems"]
    assert "empty: third/sim. Run `git submodule update --init" in problem["message"]
    repository.write({".tpustackignore": "third/sim"})
    assert repository.check()["ok"]


@pytest.mark.parametrize(
    ("chosen", "verdict"),
    [
        ({"run": "bash scripts/go.sh"}, "refused"),
        ({"run": "echo a\nA=1 ./scripts/go.sh --fast | tee log"}, "refused"),
        ({"run": "cd scripts && bash -eo pipefail 'go.sh'"}, "refused"),
        ({"setup": "source scripts/go.sh"}, "refused"),
        ({"run": "./tool.py"}, "refused"),
        ({"run": "bash outer.sh"}, "warned"),
        ({"setup": "dos2unix scripts/go.sh", "run": "bash scripts/go.sh"}, "warned"),
        ({"run": "python tool.py; cat scripts/go.sh; echo 'bash scripts/go.sh'"}, "passed"),
    ],
)
def test_a_script_with_windows_line_ends_is_refused_where_it_is_surely_started(repository, chosen, verdict):
    repository.write(
        {"scripts/go.sh": CRLF, "outer.sh": "bash scripts/go.sh\n", "tool.py": "#!/usr/bin/env python\r\n"}
    )
    answer = repository.check(**chosen)
    said = json.dumps([answer["problems"], answer.get("warnings")])
    assert ("refused" if not answer["ok"] else "warned" if "CRLF" in said else "passed") == verdict
    assert ("go.sh" in said or "tool.py" in said) == (verdict != "passed")


def test_check_starts_without_importing_the_other_commands():
    program = "import sys; from tpustack.cli.main import make_app; make_app('check'); print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert imported & {"tpustack.cli.check", "tpustack.cli.review", "requests", "pulumi"} == {"tpustack.cli.check"}


def test_a_job_that_installs_nothing_is_told_what_it_imports(repository):
    script = "import re\r\nimport os, numpy as np\r\nfrom lib.net import Net\r\nfrom yaml import safe_load\r\n"
    optional = "'''\\d\nimport weights first.\n'''\ntry:\n    import tqdm\nexcept ImportError:\n    pass\n"
    repository.write({"train.py": script + optional, "lib/net.py": "", "plot.py": "import matplotlib"})
    (warning,) = repository.check(run="python ./train.py")["warnings"]
    assert "imports numpy, yaml, but" in warning and "requirements.txt" in warning
    assert repository.check(run="python train.py", setup="./install")["warnings"] == []
    assert repository.check(run="pip install numpy pyyaml && python train.py")["warnings"] == []
    repository.write({"tf.py": "import tensorflow", "broken.py": "import numpy\0("})
    assert repository.check(run="python tf.py", tfVersion="2.18.0")["warnings"] == []
    assert repository.check(run="python broken.py")["warnings"] == []


def test_a_job_is_told_of_the_ignored_files_that_it_names_and_the_advice_uploads_them(repository):
    script = f"""open('data/x.npy'); open("data/absent"); save("runs"); print("data/{"a" * 190}")"""
    repository.write({".gitignore": "data/\nruns/\n*.csv", "train.py": script})
    repository.write(["data/x.npy", "data/other.npy", "runs/old", "my rows.csv"])
    run = f"python train.py --rows='./my rows.csv' data/{'a' * 300}"
    (warning,) = repository.check(run=run)["warnings"]
    assert "not uploaded: my rows.csv, data/x.npy." in warning and "`!my rows.csv`" in warning
    assert "my rows.csv" not in repository.check(run=run, data="my repo/my rows.csv")["warnings"][0]
    repository.write({".tpustackignore": "!my rows.csv"})
    assert "`!data/`" in repository.check(run=run)["warnings"][0]
    repository.write({".tpustackignore": "!my rows.csv\n!data/"})
    answer = repository.check(run=run)
    assert answer["warnings"] == [] and {"my rows.csv", "data/x.npy"} < set(answer["files"])


def test_a_job_is_never_told_to_upload_the_ignored_credentials_that_it_names(repository):
    script = "open('lab.json'); open('private/token.txt')"
    repository.write({".gitignore": "*.json\nprivate/", "train.py": script, "lab.json": KEY, "private/token.txt": "x"})
    (warning,) = repository.check(run="python train.py")["warnings"]
    assert "lab.json, private/token.txt" in warning and "`secrets`" in warning and "!" not in warning
