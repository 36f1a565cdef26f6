import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tpustack.record.plan import Slot
from tpustack.runs.ssh import Iap, as_job

PARSE = """
import json, sys
sys.path[:0] = [sys.argv[1], sys.argv[1] + "/third_party"]
from googlecloudsdk import gcloud_main
cli = gcloud_main.CreateCLI([])
for command in json.load(sys.stdin):
    found = cli.top_element._parser.parse_args(command[1:])
    print(json.dumps([found.tunnel_through_iap, found.zone, found.project, found.command, found.ssh_flag]))
"""


@pytest.mark.skipif(not shutil.which("gcloud"), reason="needs the Google Cloud CLI")
@pytest.mark.slow
def test_gclouds_own_parser_takes_our_arguments(tmp_path):
    sdk = Path(shutil.which("gcloud")).resolve().parents[1]
    script, forward = as_job("exec", "echo", "a 'b' $c"), ["-N", "-L127.0.0.1:8888:127.0.0.1:8888"]
    commands = [
        Iap(Slot(kind, "my-project", "us-central2-b", "name", "")).command(1, *rest)
        for kind in ("node", "instance")
        for rest in ((script, ["-t"]), (None, forward))
    ]
    env = {**os.environ, "CLOUDSDK_CONFIG": str(tmp_path), "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "1"}
    command = [shutil.which("python3"), "-S", "-c", PARSE, sdk / "lib"]
    parsed = subprocess.run(command, input=json.dumps(commands), env=env, capture_output=True, text=True)
    place = [True, "us-central2-b", "my-project"]
    assert (
        list(map(json.loads, parsed.stdout.splitlines())) == [[*place, script, ["-t"]], [*place, None, forward]] * 2
    ), parsed.stderr


def test_a_command_whose_connection_drops_is_not_run_again(deployed):
    deployed.submit(run="sleep 600").until("running")
    for command in ("exec", "ssh"):
        said = deployed.cli(command, "--", f"echo {command} >> ~/starts; exit 255", status=254).err
        assert "was not repeated" in said
    assert deployed.cli("ssh", "--", "cat ~/starts").out == "exec\nssh\n"
