"""Trains MNIST on a real TPU, forces one recovery, destroys the stack and prints a report. It spends money.

make test-cloud PROJECT=my-project
python -m tests.cloud.acceptance --rehearse   # the same steps on this computer, as CI runs them
"""

import argparse
import contextlib
import json
import secrets
import shlex
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests.cloud.report import Failed
from tests.cloud.trial import CHECKPOINT, EPOCHS, Trial, say
from tpustack import doctor
from tpustack.cli.doctor import print_diagnosis
from tpustack.cli.init import PROGRAM
from tpustack.cloud.api import ApiError
from tpustack.doctor.findings import PROBLEM
from tpustack.spec.loading import load
from tpustack.spec.parsing import stackfile
from tpustack.spec.problems import BadInput
from tpustack.workspace import folders, pulumi_cli, rehearsal_process

CHECKOUT = Path(__file__).parents[2]
FIRST_EPOCHS = 10
# A TPU trains MNIST faster than it can be deleted. So a machine that has no checkpoint trains a part, and then waits.
HOLD = f"""\
[ -e "$MODEL_DIR/{CHECKPOINT}" ] || cat >hold.sh <<'END'
rm hold.sh
export PARAMS='{{"epochs": {FIRST_EPOCHS}}}'
trap '[ $? != 0 ] || sleep 3600' EXIT
END"""
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def write_project(root, asked):
    name = f"accept-{secrets.token_hex(3)}"
    config = {
        **({"tpustack:target": "local"} if asked.rehearse else {"gcp:project": asked.project}),
        "gcp:zone": asked.zone,
        "tpustack:accelerator": asked.accelerator,
        "tpustack:provisioning": asked.provisioning,
        "tpustack:slices": asked.slices,
        "tpustack:queued": asked.queued,
        **({"tpustack:api": asked.api} if asked.api else {}),
        "tpustack:workload": "mnist",
        "tpustack:params": {"epochs": EPOCHS},
        "tpustack:setup": HOLD,
        "tpustack:env": {"BASH_ENV": "hold.sh"},
        "tpustack:bucket": {"softDeleteDays": asked.soft_delete_days},
        "tpustack:secureBoot": asked.secure_boot,
        **({"tpustack:supervisorRegion": asked.supervisor_region} if asked.supervisor_region else {}),
        "tpustack:maxCost": asked.max_cost,
        "tpustack:maxDuration": "45m",
        "tpustack:maxWait": "30m",
        "tpustack:waitFor": "created",
        "tpustack:rehearsal": {"data": "sample://mnist"},
    }
    lines = "".join(f"  {key}: {json.dumps(value)}\n" for key, value in config.items())
    (root / "Pulumi.yaml").write_text(pulumi_cli.PROJECT_FILE.format(name="acceptance"))
    (root / "__main__.py").write_text(PROGRAM)
    (root / f"Pulumi.{name}.yaml").write_text(f"{pulumi_cli.EMPTY_PASSPHRASE}config:\n{lines}")
    stack = load(stackfile.read_stack(root, name))
    if stack.accelerator.kind != "tpu":
        raise BadInput(f"The test takes a TPU, such as v5e-1, and not {stack.accelerator.name}.")
    return stack


def run(stack):
    """Returns whether it passed, and whether nothing is left."""
    found = doctor.examine(stack, say)
    if any(each.state == PROBLEM and each.check != "machines" for each in found.findings):
        print_diagnosis(found)
        raise BadInput("The project is not ready, and nothing was created.")
    trial = Trial(stack)
    if not stack.local:
        say(f"Renting {stack.runs[0].candidate} in {stack.project}, for up to ${stack.worst_case_cost:.2f}.")
    say(f"Ctrl-C destroys the stack. Until then its state is in {stack.file.root}.")
    for each in SIGNALS:
        signal.signal(each, _interrupt)
    try:
        trial.carry_out()
    except (Failed, KeyboardInterrupt) as error:
        trial.report.facts["stopped"] = str(error) or "by a signal"
    finally:
        _ignore_signals()
        clean = trial.clean_up()
    with contextlib.suppress(OSError):
        print(f"\n{trial.report.text()}", flush=True)
    return trial.report.passed, clean


def _interrupt(number, frame):
    _ignore_signals()
    raise KeyboardInterrupt


def _ignore_signals():
    for each in SIGNALS:
        signal.signal(each, lambda number, frame: say("Destroying the stack. Please wait."))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--project", help="the id of the project that pays; there is no default")
    parser.add_argument("--zone", default="us-central1-a")
    parser.add_argument("--accelerator", default="v5e-1")
    parser.add_argument("--provisioning", default="spot")
    parser.add_argument("--api")
    parser.add_argument("--slices", default="1")
    parser.add_argument("--queued", default="false")
    parser.add_argument("--max-cost", default="1", help="in USD, at the on-demand price")
    parser.add_argument("--secure-boot", default="false")
    parser.add_argument("--supervisor-region")
    parser.add_argument("--soft-delete-days", default="0")
    parser.add_argument("--rehearse", action="store_true", help="run on this computer, with no project")
    parser.add_argument("--folder", type=Path, help="where to keep the stack until it is destroyed")
    asked = parser.parse_args()
    if bool(asked.project) == asked.rehearse:
        parser.error("this test spends money, so name one project: make test-cloud PROJECT=ID")
    root = Path(tempfile.mkdtemp(prefix="acceptance-", dir=asked.folder or folders.private(CHECKOUT))).resolve()
    clean = False
    try:
        passed, clean = run(write_project(root, asked))
        return 0 if passed else 1
    except (BadInput, ApiError) as error:
        say(str(error))
        return 2
    finally:
        rehearsal_process.shut_down(root)
        if clean or not (root / "up.log").exists():
            shutil.rmtree((root / ".tpustack/state").resolve(), ignore_errors=True)
            shutil.rmtree(root)
        else:
            env = shlex.quote(str(Path(sys.executable).with_name("tpustack")))
            again = f'cd {shlex.quote(str(root))} && eval "$({env} env)" && pulumi destroy && tpustack purge'
            say(f"\nSOMETHING MAY BE LEFT, AND BILLED. Run this, then delete the results bucket:\n  {again}")


if __name__ == "__main__":
    sys.exit(main())
