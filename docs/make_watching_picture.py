"""Draws the picture of "Watching runs" from a rehearsal, and prints the output that the page quotes.

No TPU is involved: a local server plays libtpu's metrics, and reports that the TPU falls idle half way.
"""

import tempfile
from pathlib import Path

from tests.support.libtpu_metrics import metrics_server
from tests.support.project import STACK, TPUSTACK, Project, eventually
from tests.support.webhooks import chat

PICTURE = Path(__file__).resolve().with_name("usage.png")
JOB = """
import json, os, time
for step in range(1, 151):
    with open(os.environ["MODEL_DIR"] + "/metrics.jsonl", "a") as file:
        print(json.dumps({"step": step, "total_steps": 400, "loss": 9 / (step + 3) ** 0.5}), file=file)
    time.sleep(0.1)
print("waiting for the next shard")
time.sleep(600)
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Project.create(Path(folder, "project")) as project:
        with chat() as server, metrics_server([93.0] * 4) as tpu:
            project.env["TPUSTACK_WEBHOOK"] = f"http://{server.address}/hook"
            project.file("code/train.py", JOB)
            job = {"run": "python train.py", "workdir": "code", "env": {"TPU_RUNTIME_METRICS_PORTS": tpu.port}}
            watching = {"idleTimeout": "20s", "notify": {"webhook": "team-chat"}}
            project.write(**job, **watching, accelerator="v5e-4", disk=None, waitFor="started")
            project.pulumi("stack", "init", STACK)
            project.up()
            stack, run_id = project.stack, project.status.id
            eventually(lambda: stack.view(run_id).metrics.get("step", 0) >= 40)
            print(project.cli("status").out, project.run(TPUSTACK, "ls").out, sep="\n")
            eventually(lambda: stack.view(run_id).metrics.get("step", 0) >= 150)
            tpu.values["tensorcore.dutycycle.percent"] = [0.0] * 4
            project.ends("stalled")
            print(*(text for _, text in server.received), sep="\n")
        print(project.cli("plot", PICTURE).out)
        project.submit(run="true", disk=None).ends("succeeded")
        print(project.cli("clean", "--yes").out)


if __name__ == "__main__":
    main()
