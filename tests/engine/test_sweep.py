"""A sweep through the real engine, from `up` to `destroy`."""

import csv
import json

from tests.support.gate import Gate
from tests.support.project import STACK, eventually

JOB = """\
import json, os, pathlib, subprocess, sys
params, model = json.loads(os.environ["PARAMS"]), pathlib.Path(os.environ["MODEL_DIR"])
rate = params["rate"]
(model / "metrics.jsonl").write_text("".join(json.dumps({"step": n, "loss": rate / n}) + "\\n" for n in (1, 2)))
if rate == 2:
    subprocess.run(["bash", "-c", params["go"]])
if rate == 3 and os.environ["ATTEMPT"] == "1":
    sys.exit("unlucky")
(model / "result.json").write_text(json.dumps({"accuracy": 1 / rate, "on": os.environ["TPU_NAME"]}))
"""


def test_a_sweep_grows_while_it_runs_and_its_commands_take_many_runs(deployed):
    gate = Gate()
    deployed.file("src/job.py", JOB)
    common = {"run": "python job.py", "workdir": "src", "params": {"go": gate.wait}, "disk": None, "maxParallel": 3}

    def runs(*flags, status=0):
        listed = json.loads(deployed.cli("status", "--json", *flags, status=status).out)["runs"]
        return [(run["values"]["accelerator"], run["values"]["rate"], run["state"], run["attempts"]) for run in listed]

    deployed.write(**common, accelerator=None, sweep={"accelerator": ["v3-8"], "rate": [2]}, waitFor="started")
    deployed.up()
    (first,) = deployed.machines

    grown = {"accelerator": ["v3-8", "cpu"], "rate": [2, 3]}
    deployed.write(**common, accelerator=None, sweep=grown, waitFor="created")
    said = deployed.up()
    assert "3 of the sweep's 4 runs are new" in said
    assert "ends run" not in said
    stack = deployed.stack
    eventually(lambda: [view.status.state for view in stack.views(stack.run_ids())] == ["running", "failed"] * 2)
    assert first["operation"] in [each["operation"] for each in deployed.machines]
    assert len(stack.results.store.objects("code/")) == 2  # the agent, and the code once
    assert "could be any of 2 runs" in deployed.cli("logs", "--run", "rate=3", status=2).err
    assert "unlucky" in deployed.cli("logs", "--run", "rate=3.0, accelerator=cpu").out

    assert "2 runs are starting again" in deployed.cli("retry", "--failed").out
    deployed.cli("stop", "--run", "accelerator=cpu,rate=2")
    gate.open()
    table = deployed.cli("wait", status=1).out.strip().splitlines()
    assert " ".join(table[0].split()) == "run accelerator rate state step accuracy loss attempts time cost"
    assert table[1].split()[1:8] == ["v3-8", "2", "succeeded", "2", "0.5", "1", "1"]
    assert "4 runs: 3 succeeded, 1 stopped" in table[6]

    deployed.destroy()
    assert not deployed.machines
    assert runs("--sort", "accuracy", "--reverse", status=1) == [
        ("v3-8", 3, "succeeded", 2),
        ("cpu", 3, "succeeded", 2),
        ("v3-8", 2, "succeeded", 1),
        ("cpu", 2, "stopped", 1),
    ]
    deployed.cli("plot", "all.svg")
    assert "accelerator=cpu, rate=3" in (deployed.root / "all.svg").read_text()
    deployed.cli("pull", "out")
    assert len(list(deployed.root.glob(f"out/{STACK}-*/result.json"))) == 3
    best = next(csv.DictReader((deployed.root / "out/runs.csv").read_text().splitlines()))
    assert (best["rate"], best["state"], best["accuracy"]) == ("2", "succeeded", "0.5")
    assert json.loads((deployed.root / "out" / best["run"] / "result.json").read_text())["accuracy"] == 0.5
