"""Each of the newer kinds of machine, with real hosts, through a preemption."""

import json

import pytest

from tests.support.project import TPUSTACK, eventually

RUN = """echo "$WORKER_ID/$WORKER_COUNT $SLICE_ID/$SLICE_COUNT ${COORDINATOR_ADDRESS%:*}" >"$MODEL_DIR/host-$WORKER_ID"
    if [ "$ATTEMPT" = 1 ]; then echo saved >"$MODEL_DIR/checkpoint"; sleep 600; fi
    test -s "$MODEL_DIR/checkpoint"
"""


@pytest.mark.parametrize(
    ("settings", "hosts"),
    [
        ({"accelerator": "tpu7x-8", "provisioning": "flex-start", "disk": None}, ["0/1 0/1"]),
        ({"accelerator": "v5p-16", "api": "compute", "spot": True, "disk": None}, ["0/2 0/1", "1/2 0/1"]),
        (
            {"accelerator": "v5p-16", "slices": 2, "provisioning": "spot", "disk": None},
            ["0/4 0/2", "1/4 0/2", "2/4 1/2", "3/4 1/2"],
        ),
    ],
    ids=["instance", "group", "multislice"],
)
def test_a_run_is_reached_resumes_and_leaves_nothing(deployed, settings, hosts):
    deployed.write(run=RUN, waitFor="started", **settings)
    deployed.up()
    eventually(lambda: "checkpoint" in deployed.model())
    assert sorted(deployed.cli("exec", "--", "sleep 600 &>/dev/null & echo $WORKER_ID").out.split()) == [
        each[0] for each in hosts
    ]
    (listed,) = json.loads(deployed.start(TPUSTACK, "doctor", "--json", "-s", "exp").communicate()[0])["machines"]
    assert listed["supervised"] and listed["accelerator"] == settings["accelerator"]
    assert "1 up" in deployed.run(TPUSTACK, "ls").out
    deployed.conditions(strike="preempt")
    assert deployed.ends("succeeded").attempts == 2
    written = [text.decode().strip() for name, text in sorted(deployed.model().items()) if name.startswith("host-")]
    assert written == [f"{each} 127.0.0.1" for each in hosts]
    deployed.destroy()
    assert not deployed.cloud.api.call("GET", "", "/_rehearsal/machines")["templates"]
