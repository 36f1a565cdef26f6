"""What a new user types."""

import json
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import uv

from tests.support.project import STACK, Project
from tpustack.workspace import pulumi_cli, rehearsal_process

CHECKOUT = Path(__file__).parents[2]
COUNTER = """\
step=$(cat "$MODEL_DIR/step" 2>/dev/null || echo 0); echo "from $step" >> "$MODEL_DIR/starts.log"
[ "$ATTEMPT" = 4 ] && echo "{\\"resumed_at\\": $step}" > "$MODEL_DIR/result.json" && exit 0
while true; do echo $((++step)) > "$MODEL_DIR/step.tmp"; mv "$MODEL_DIR/step.tmp" "$MODEL_DIR/step"; sleep 2; done"""


def test_the_demo_trains_mnist_from_an_installed_wheel(tmp_path):
    def run(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(uv.find_uv_bin(), "build", "--quiet", "--out-dir", tmp_path, CHECKOUT)  # the wheel is built from the sdist
    (wheel,) = tmp_path.glob("*.whl")
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {"tpustack"}
    venv = tmp_path / "a venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(
        uv.find_uv_bin(),
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--compile-bytecode",
        "--python",
        venv / "bin/python",
        wheel,
    )
    # The dependencies are borrowed. That folder's own .pth files are not read, so the checkout stays unseen.
    next(venv.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run(venv / "bin/tpustack", "init", "new project")
    with Project(tmp_path / "new project") as project:
        written = {path: path.read_bytes() for path in project.root.iterdir()}
        said = run(venv / "bin/tpustack", "demo", cwd=project.root)
        assert not project.processes()
        assert "Try next" in said
        assert {path: path.read_bytes() for path in project.root.iterdir() if path.name != ".tpustack"} == written
        shell = f'eval "$("{venv}/bin/tpustack" env)"; tpustack pull out; pulumi stack output --json'
        outputs = json.loads(run("bash", "-ec", shell, cwd=project.root))
        assert set(outputs) == {"target", "bucket", "runs", "hourlyCost", "worstCaseCost"}
        assert json.loads((project.root / "out/result.json").read_text())["test_accuracy"] > 0.8
        assert list((project.root / "out").glob("*.keras"))


def test_the_checkout_is_the_project_that_init_writes(project):
    assert (CHECKOUT / "Pulumi.yaml").read_text() == pulumi_cli.PROJECT_FILE.format(name='"tpustack"')
    for name in ("__main__.py", "Pulumi.dev.yaml"):
        assert (CHECKOUT / name).read_text() == (project.root / name).read_text()
    assert "nothing was written" in project.run("tpustack", "init", ".", status=2).err


def test_new_copies_an_example_with_its_code_and_selects_it(project):
    project.run("tpustack", "new", "mine", "--from", "jax")
    assert (project.root / "own-jax/train.py").exists()
    assert "Pulumi.mine.yaml is valid" in project.run("tpustack", "check").out
    project.run("tpustack", "new", "problem", "--from", "t2t-custom-problem")
    assert "Pulumi.problem.yaml is valid" in project.run("tpustack", "check").out
    project.file("Pulumi.dev.yaml", "config:\n  tpustack:tfVersion: 2.10 # as typed\n")
    project.run("tpustack", "new", "copy", "--from", "dev")
    assert "2.10 # as typed" in (project.root / "Pulumi.copy.yaml").read_text()
    assert "exists already" in project.run("tpustack", "new", "mine", status=2).err
    assert "Did you mean mnist?" in project.run("tpustack", "new", "other", "--from", "minst", status=2).err


def test_rehearse_takes_a_real_stack_through_every_fault_and_leaves_no_trace(deployed):
    project = deployed.submit(run='echo upstream > "$MODEL_DIR/a"')
    project.ends("succeeded")
    rehearsal_process.release(project.root)
    existing = {"bucket": {"existing": "team-bucket"}, "network": {"existing": "team"}, "disk": {"existing": "scratch"}}
    real = {"target": "gcp", "gcp:project": "my-project", "data": "gs://corpus", "resumeFrom": "a-0123456789"}
    instead = {"run": f'cat "$DATA_DIR/a"; {COUNTER}', "data": f"stack://{STACK}"}
    project.write("real", run="false", rehearsal=instead, **real, **existing)
    before = (project.root / "Pulumi.real.yaml").read_text()
    faults = [f"--fault={fault}" for fault in ("no-capacity@2s", "preempt@3s", "reboot@3s", "lose-host@3s")]
    rehearsal = project.run("tpustack", "rehearse", "real", *faults, "--json", "--out", "out", "--follow")
    (run,) = json.loads(rehearsal.out)["runs"]
    assert rehearsal.err.splitlines().count("upstream") >= 2  # a host that is lost may not have sent its log
    assert (run["state"], run["attempts"]) == ("succeeded", 4)
    assert run["result"]["resumed_at"] >= 2
    assert "Check that attempt 4 went on" in rehearsal.err and rehearsal.err.endswith("| upstream\n")
    assert (project.root / "out/starts.log").read_text().startswith("from 0\n")
    assert "upstream\n" in (project.root / "out/rehearsal.log").read_text()
    assert not project.processes()
    assert (project.root / "Pulumi.real.yaml").read_text() == before
    assert [path.name for path in (project.root / ".tpustack").rglob("*") if "rehearsal-" in path.name] == []
    assert "Did you mean preempt?" in project.cli("rehearse", "--fault", "prempt@1s", status=2).err


def test_a_rehearsal_whose_fault_never_happened_does_not_pass(project):
    project.write(disk=None, run='echo 1 > "$MODEL_DIR/saved-at-the-end"')
    said = project.cli("rehearse", "--fault", "preempt@checkpoint", status=1).out
    assert "succeeded" in said and "1 fault(s) did not happen" in " ".join(said.split())
