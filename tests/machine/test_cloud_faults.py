"""The real agent, supervisor and commands, when the cloud misbehaves."""

import json

from tests.support.project import STACK, eventually


def test_a_bad_host_is_replaced_with_default_settings_and_each_decision_is_logged(deployed):
    deployed.conditions(faults=[{"kind": "bad-host", "seconds": 0}])
    status = deployed.submit(run="echo done").ends("succeeded")
    assert status.attempts == 2
    assert "did not report" in status.history.attempts[0].reason
    lines = (deployed.root / ".tpustack/cloud/cloud.log").read_text().splitlines()
    events = [json.loads(line) for line in lines if line.startswith("{")]
    assert [each["event"] for each in events].count("create") == 2
    assert "recovering" in [each.get("state") for each in events]


def test_a_host_with_blank_metadata_does_not_take_itself_for_worker_0(deployed):
    deployed.conditions(hosts={"blank_metadata": [1]})
    deployed.submit(run="echo done", accelerator="v4-16", disk=None)
    assert deployed.until("recovering").reason.startswith("worker 1: the agent did not report")
    assert deployed.folder.worker(1, 0).claim.get() and not deployed.folder.worker(1, 1).claim.get()


def test_a_host_that_is_replaced_before_its_tpu_is_ready_costs_no_attempt(deployed):
    deployed.conditions(machines={"create": 15, "hosts_early": 15})
    deployed.submit(run="echo done")
    first = deployed.folder.worker(1, 0)
    assert "to be ready" in eventually(first.heartbeat.get).doing
    deployed.conditions(strike="reboot")
    assert deployed.ends("succeeded").attempts == 1


def test_a_failed_device_check_is_tried_on_one_more_machine_and_shows_libtpus_log(deployed):
    setup = (
        'cd $TPUSTACK_ROOT/; mkdir -p tmp/tpu_logs; echo "Could not open iommu group" > tmp/tpu_logs/tpu_driver.ERROR'
    )
    deployed.file("code/jax.py", "raise SystemExit('TPU initialization failed')")
    status = deployed.submit(run="echo done", setup=setup, workdir="code", framework="jax").ends("failed")
    assert status.attempts == 2
    assert "Could not open iommu group" in "\n".join(status.history.tail)
    assert "TPU initialization failed" in deployed.log()


def test_a_refused_delete_shows_in_status_wait_doctor_and_stop(deployed):
    deployed.conditions(machines={"deletes_refused": True})
    deployed.submit(run="echo done", hourlyPrice=8).until("succeeded")
    commands = [deployed.start("tpustack", command, "-s", STACK) for command in ("wait", "stop")]
    eventually(lambda: deployed.status.history.current.lease.delete_error)
    said = {"status": deployed.cli("status").text, "doctor": deployed.cli("doctor", status=2).text}
    for name, process in zip(("wait", "stop"), commands, strict=True):
        said[name] = "".join(process.communicate())
        assert process.returncode == 1, said[name]
    for name, text in said.items():
        assert "Permission denied" in text and "gcloud compute tpus tpu-vm delete" in text, name
        assert "$8.00 an hour" in text or name == "stop"
    assert "no machine left" not in said["stop"]
    deployed.conditions(machines={"deletes_refused": False})
    deployed.ends("succeeded")
